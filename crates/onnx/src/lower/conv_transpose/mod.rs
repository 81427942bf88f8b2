//! ConvTranspose, as plain convolutions whose channels are then spread over pixels.
//!
//! With a stride of `s`, result pixel `q s + r` sums input pixel `q - j` times tap `j s + r`. So each
//! phase `r` is a convolution with every `s`th tap. Phases with the same number of taps run as one.
//! Padding the others with zero taps would spread a NaN to pixels that it does not reach.

mod phases;

use bayplan_graph::ops::{Concat, Conv, Expand, Slice, Window};
use bayplan_graph::size::{Relation, Sizes};
use bayplan_graph::{Builder, Size, ValueId, ensure};

use self::phases::{Phases, Run};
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
        .with_filters(1)
        .note("It may have at most four spatial axes.")];

/// Only a stride and a dilation together make more than three runs of phases along an axis.
const MAX_CONVOLUTIONS: usize = 4096;

/// One spatial axis.
struct Axis {
    stride: usize,
    phases: Phases,
    /// The strides at the start of the full result that are not computed.
    skipped: Size,
    /// The strides that are computed past the input's length, and how many are computed in all.
    extra: Size,
    computed: Size,
    /// The part of what is computed that is kept.
    start: Size,
    len: Size,
}

impl Axis {
    /// `start` and `len` are the part of the full result that is kept.
    fn new(
        sizes: &mut Sizes,
        phases: Phases,
        stride: usize,
        input: Size,
        [start, len]: [Size; 2],
    ) -> Self {
        // A convolution cannot pad by less than nothing, which limits what it can leave out.
        let most_skipped = phases.reached().map(|run| phases.last_shift(run)).min().unwrap_or(0);
        let least_extra = phases.reached().map(|run| run.shift).max().unwrap_or(0);
        let unused = sizes.floor_div(start, stride.into());
        let skipped = sizes.min(unused, most_skipped.into());
        let end = sizes.add(start, len);
        let needed = sizes.ceil_div(end, stride.into());
        let missing = sizes.sub(needed, input);
        let extra = sizes.max(missing, least_extra.into());
        let (last, skipped_pixels) = (sizes.add(input, extra), sizes.mul(skipped, stride.into()));
        let (computed, start) = (sizes.sub(last, skipped), sizes.sub(start, skipped_pixels));
        Self { stride, phases, skipped, extra, computed, start, len }
    }
}

/// What all of a node's convolutions share.
struct Operands<'a> {
    /// With its channels last.
    x: ValueId,
    /// As [`split_taps`] gives them.
    weights: ValueId,
    bias: Option<ValueId>,
    groups: usize,
    axes: &'a [Axis],
}

fn conv_transpose(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let (shape, groups) = (weight_shape(b, node, weights)?, groups(node, "group")?);
    ensure!(shape[0] % groups == 0, "{} channels do not make {groups} groups", shape[0]);
    let axes = axes(b, node, &declared_window(node, &shape[2..])?, &shape[2..])?;
    let count = axes.iter().fold(1, |count: usize, it| count.saturating_mul(it.phases.runs.len()));
    ensure!(
        count <= MAX_CONVOLUTIONS,
        "its strides and dilations make {count} kinds of pixel, and the limit is {MAX_CONVOLUTIONS}"
    );
    let weights = split_taps(b, weights, groups, &axes)?;
    let filters = b.sizes().mul(groups.into(), shape[1].into());
    let bias = bias(b, node, 2, filters)?;

    channels_last(b, x, |b, x| {
        let phased = Operands { x, weights, bias, groups, axes: &axes }.join(b, &[])?;
        let y = (1..=axes.len() + 1).try_fold(phased, |y, at| merge_axes(b, y, at..at + 2))?;
        let mut slice = Slice::whole(&b.ty(y).shape);
        for (at, axis) in (1..).zip(&axes) {
            (slice.starts[at], slice.shape[at]) = (axis.start, axis.len);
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
        let phases = Phases::new(kernel[index], stride, window.dilations[index]);
        axes.push(Axis::new(b.sizes(), phases, stride, input, [start, len]));
    }
    Ok(axes)
}

/// Turns `[inputs, filters per group, kernel...]` into `[groups, inputs per group, filters per
/// group]` and two axes for each of the kernel's: a phase's taps, and their first tap.
fn split_taps(b: &mut Builder, mut weights: ValueId, groups: usize, axes: &[Axis]) -> Lowered {
    let shape = b.ty(weights).shape.clone();
    let mut split = vec![groups.into(), b.sizes().floor_div(shape[0], groups.into()), shape[1]];
    for (at, axis) in (2..).zip(axes) {
        let period = axis.phases.period.into();
        let taps = b.sizes().ceil_div(shape[at], period);
        let len = b.sizes().mul(taps, period);
        // No run reads the zeros that this adds.
        weights = fit_axis(b, weights, at, len)?;
        split.extend([taps, period]);
    }
    b.reshape(weights, split)
}

impl Operands<'_> {
    /// The pixels in the `chosen` runs of the first axes, and in all phases of the others. Their
    /// axes are the batch, the strides and phases of each spatial axis, the groups and the filters.
    fn join(&self, b: &mut Builder, chosen: &[Run]) -> Lowered {
        if chosen.last().is_some_and(|run| run.taps == 0) {
            return self.unreached(b, chosen);
        }
        let Some(axis) = self.axes.get(chosen.len()) else { return self.convolve(b, chosen) };
        let parts = axis.phases.runs.iter().map(|&run| self.join(b, &[chosen, &[run]].concat()));
        match parts.collect::<Lowered<Vec<_>>>()?[..] {
            [only] => Ok(only),
            ref parts => b.add(Concat { axis: 2 * chosen.len() + 2 }, parts),
        }
    }

    /// The groups, and the filters of each.
    fn filters(&self, b: &Builder) -> [Size; 2] {
        [self.groups.into(), b.ty(self.weights).shape[2]]
    }

    fn unreached(&self, b: &mut Builder, chosen: &[Run]) -> Lowered {
        let mut shape = vec![b.ty(self.x).shape[0]];
        for (index, axis) in self.axes.iter().enumerate() {
            let phases = chosen.get(index).map_or(axis.stride, |run| run.phases);
            shape.extend([axis.computed, phases.into()]);
        }
        shape.extend(self.filters(b));
        let value = match self.bias {
            Some(bias) => b.reshape(bias, self.filters(b).to_vec())?,
            None => b.scalar(b.ty(self.x).element, 0)?,
        };
        b.add(Expand { shape }, &[value])
    }

    fn convolve(&self, b: &mut Builder, runs: &[Run]) -> Lowered {
        // The convolution's channels are the groups, then the phases, then a group's filters.
        let (count, [groups, each]) = (runs.len(), self.filters(b));
        let phases = runs.iter().map(|run| Size::from(run.phases));
        let channels: Vec<_> = [groups].into_iter().chain(phases).chain([each]).collect();
        let bias = self.bias.map(|bias| phase_bias(b, bias, &channels)).transpose()?;
        let (window, weights) = (self.window(b.sizes(), runs), self.weights_of(b, runs)?);
        let conv = Conv { window, groups: self.groups, ..Conv::default() };
        let sums = biased_conv(b, conv, self.x, weights, bias)?;

        let split = b.reshape(sums, [&b.ty(sums).shape[..=count], &channels].concat())?;
        let pairs = (1..=count).flat_map(|axis| [axis, count + 1 + axis]);
        let order: Vec<_> =
            [0].into_iter().chain(pairs).chain([count + 1, 2 * count + 2]).collect();
        b.transpose(split, &order)
    }

    fn window(&self, sizes: &mut Sizes, runs: &[Run]) -> Window {
        let mut window = Window::default();
        for (axis, &run) in self.axes.iter().zip(runs) {
            window.strides.push(1);
            window.dilations.push(axis.phases.dilation);
            window.before.push(sizes.sub(axis.phases.last_shift(run).into(), axis.skipped));
            window.after.push(sizes.sub(axis.extra, run.shift.into()));
        }
        window
    }

    /// The taps of `runs`, reversed.
    fn weights_of(&self, b: &mut Builder, runs: &[Run]) -> Lowered {
        let mut slice = Slice::whole(&b.ty(self.weights).shape);
        let tap_axes = (3..slice.shape.len()).step_by(2);
        for (at, run) in tap_axes.clone().zip(runs) {
            (slice.starts[at], slice.steps[at]) = ((run.taps - 1).into(), -1);
            slice.starts[at + 1] = run.first_tap.into();
            (slice.shape[at], slice.shape[at + 1]) = (run.taps.into(), run.phases.into());
        }
        let phase_axes = tap_axes.clone().map(|at| at + 1);
        let order: Vec<_> =
            [0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes).collect();
        let weights = b.add(slice, &[self.weights])?;
        let weights = b.transpose(weights, &order)?;
        merge_axes(b, weights, 0..runs.len() + 2)
    }
}

fn phase_bias(b: &mut Builder, bias: ValueId, channels: &[Size]) -> Lowered {
    let mut shape = channels.to_vec();
    shape[1..channels.len() - 1].fill(Size::ONE);
    let bias = b.reshape(bias, shape)?;
    let repeated = b.add(Expand { shape: channels.to_vec() }, &[bias])?;
    flatten(b, repeated)
}
