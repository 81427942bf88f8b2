//! ConvTranspose, as a plain convolution whose channels are then spread over pixels.
//!
//! With a stride of `s`, pixel `q s + r` of the result sums input pixel `q - j` times tap `j s + r`.
//! So each phase `r` is a convolution with every `s`th tap, and all phases run as one.

use bayplan_graph::ops::{Conv, Expand, Slice, Window};
use bayplan_graph::size::{Relation, Sizes};
use bayplan_graph::{Builder, Size, ValueId, ensure};

use super::arrays::{fit_axis, flatten, merge_axes};
use super::convolutions::{bias, biased_conv, groups, weight_shape};
use super::windows::{auto_pad, channels_last, declared_window, padded, reach, spatial_lengths};
use super::{Lowered, Operator, operator};
use crate::node::Node;

const ATTRIBUTES: &[&str] = &[
    "auto_pad",
    "dilations",
    "group",
    "kernel_shape",
    "output_padding",
    "output_shape",
    "pads",
    "strides",
];

pub(super) const OPERATORS: &[Operator] =
    &[operator("ConvTranspose", 3, ATTRIBUTES, conv_transpose)
        .note("It may have at most four spatial axes.")];

/// One spatial axis.
struct Axis {
    stride: usize,
    /// The taps of each phase, and their dilation.
    taps: usize,
    dilation: usize,
    input: Size,
    /// The part of the full result that is kept.
    start: Size,
    len: Size,
}

fn conv_transpose(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let (shape, groups) = (weight_shape(b, node, weights)?, groups(node, "group")?);
    ensure!(shape[0] % groups == 0, "{} channels do not make {groups} groups", shape[0]);
    let declared = declared_window(node, &shape[2..])?;
    let axes = axes(b, node, &declared, &shape[2..])?;
    let weights = phase_weights(b, weights, groups, &declared, &axes)?;

    // The convolution's channels are the groups, then the phases, then a group's filters.
    let (group_count, each) = (Size::from(groups), Size::from(shape[1]));
    let phases = axes.iter().map(|axis| Size::from(axis.stride));
    let channels: Vec<_> = [group_count].into_iter().chain(phases).chain([each]).collect();
    let filters = b.sizes().mul(group_count, each);
    let bias = bias(b, node, 2, filters)?.map(|bias| phase_bias(b, bias, &channels)).transpose()?;
    let (window, starts) = phase_window(b.sizes(), &axes);

    channels_last(b, x, |b, x| {
        let sums = biased_conv(b, Conv { window, groups, ..Conv::default() }, x, weights, bias)?;
        let y = interleave_phases(b, sums, &channels)?;
        let mut slice = Slice::whole(&b.ty(y).shape);
        for (index, (axis, start)) in axes.iter().zip(starts).enumerate() {
            (slice.starts[index + 1], slice.shape[index + 1]) = (start, axis.len);
        }
        b.add(slice, &[y])
    })
}

fn axes(b: &mut Builder, node: &Node<'_>, window: &Window, kernel: &[usize]) -> Lowered<Vec<Axis>> {
    let (count, mode) = (kernel.len(), auto_pad(node)?);
    let inputs = spatial_lengths(b, node, count)?;
    let extra = node.counts("output_padding")?.unwrap_or_else(|| vec![0; count]);
    ensure!(extra.len() == count, "`output_padding` does not fit {count} spatial axes");
    // Some exporters list the batch and the channels too.
    let wanted = node.counts("output_shape")?;
    let wanted = wanted.as_deref().map(|all| if all.len() == count + 2 { &all[2..] } else { all });
    ensure!(
        wanted.is_none_or(|own| own.len() == count),
        "`output_shape` does not fit {count} axes"
    );

    let mut axes = Vec::new();
    for (index, input) in inputs.into_iter().enumerate() {
        let (sizes, stride) = (b.sizes(), window.strides[index]);
        let reach = reach(sizes, window, index, kernel[index].into(), input);
        let full = sizes.add(reach, extra[index].into());
        let same = mode.is_same().then(|| sizes.mul(input, stride.into()));
        let (start, len) = match wanted.map(|wanted| wanted[index].into()).or(same) {
            Some(len) => {
                let excess = sizes.sub(full, len);
                (mode.share(sizes, excess).0, len)
            }
            None => {
                let padding = padded(sizes, window, index, Size::ZERO);
                (window.before[index], sizes.sub(full, padding))
            }
        };
        b.require("a length of the result", len, Relation::AtLeast, Size::ONE)?;
        let (taps, dilation) = match stride {
            1 => (kernel[index], window.dilations[index]),
            _ => (window.span(index, kernel[index]).div_ceil(stride), 1),
        };
        axes.push(Axis { stride, taps, dilation, input, start, len });
    }
    Ok(axes)
}

/// Turns `[inputs, filters per group, kernel...]` into the weights of the convolution.
fn phase_weights(
    b: &mut Builder,
    mut weights: ValueId,
    groups: usize,
    declared: &Window,
    axes: &[Axis],
) -> Lowered {
    let shape = b.ty(weights).shape.clone();
    let depth = b.sizes().floor_div(shape[0], groups.into());
    let mut split = vec![groups.into(), depth, shape[1]];
    for (index, axis) in axes.iter().enumerate() {
        let at = index + 2;
        if axis.dilation != declared.dilations[index] {
            // Zeros between the taps stand for the dilation.
            weights = merge_axes(b, weights, at + 1..at + 1)?;
            weights = fit_axis(b, weights, at + 1, declared.dilations[index].into())?;
            weights = merge_axes(b, weights, at..at + 2)?;
        }
        weights = fit_axis(b, weights, at, (axis.taps * axis.stride).into())?;
        split.extend([axis.taps, axis.stride].map(Size::from));
    }

    let tap_axes = (3..split.len()).step_by(2);
    let mut flip = Slice::whole(&split);
    for (at, axis) in tap_axes.clone().zip(axes) {
        (flip.starts[at], flip.steps[at]) = ((axis.taps - 1).into(), -1);
    }
    let phase_axes = tap_axes.clone().map(|at| at + 1);
    let order: Vec<_> = [0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes).collect();
    let weights = b.reshape(weights, split)?;
    let weights = b.add(flip, &[weights])?;
    let weights = b.transpose(weights, &order)?;
    merge_axes(b, weights, 0..axes.len() + 2)
}

fn phase_bias(b: &mut Builder, bias: ValueId, channels: &[Size]) -> Lowered {
    let mut shape = channels.to_vec();
    shape[1..channels.len() - 1].fill(Size::ONE);
    let bias = b.reshape(bias, shape)?;
    let repeated = b.add(Expand { shape: channels.to_vec() }, &[bias])?;
    flatten(b, repeated)
}

/// The window that covers what is kept, and where in its interleaved result that starts.
fn phase_window(sizes: &mut Sizes, axes: &[Axis]) -> (Window, Vec<Size>) {
    let (mut window, mut starts) = (Window::default(), Vec::new());
    for axis in axes {
        let (stride, overlap) = (axis.stride.into(), ((axis.taps - 1) * axis.dilation).into());
        let unused = sizes.floor_div(axis.start, stride);
        let skipped = sizes.min(unused, overlap);
        let end = sizes.add(axis.start, axis.len);
        let needed = sizes.ceil_div(end, stride);
        let missing = sizes.sub(needed, axis.input);
        window.strides.push(1);
        window.dilations.push(axis.dilation);
        window.before.push(sizes.sub(overlap, skipped));
        window.after.push(sizes.max(missing, Size::ZERO));
        let skipped_pixels = sizes.mul(skipped, stride);
        starts.push(sizes.sub(axis.start, skipped_pixels));
    }
    (window, starts)
}

/// Moves each phase from among the channels to just inside its spatial axis.
fn interleave_phases(b: &mut Builder, sums: ValueId, channels: &[Size]) -> Lowered {
    let count = channels.len() - 2;
    let split = b.reshape(sums, [&b.ty(sums).shape[..=count], channels].concat())?;
    let pairs = (1..=count).flat_map(|axis| [axis, count + 1 + axis]);
    let order: Vec<_> = [0].into_iter().chain(pairs).chain([count + 1, 2 * count + 2]).collect();
    let paired = b.transpose(split, &order)?;
    (1..=count + 1).try_fold(paired, |y, axis| merge_axes(b, y, axis..axis + 2))
}
