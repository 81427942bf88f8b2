//! Operators that work on a table of every tap of every window.

use bayplan_graph::ops::{Binary, Concat, Conv, Expand, Sample, Scatter, Update, Window};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::MAX_RANK;

use super::arrays::{binary_size, filled, flatten, iota, merge_axes, working_float};
use super::convolutions::{bias, biased_conv, groups, weight_shape};
use super::operands::{shape_of, with_shape};
use super::windows::{declared_window, padded, reach, spatial_lengths};
use super::{Lowered, Operator, move_axis, operator};
use crate::node::{Node, required};

const DEFORM: &[&str] = &["dilations", "group", "kernel_shape", "offset_group", "pads", "strides"];

pub(super) const OPERATORS: &[Operator] = &[
    operator("Col2Im", 3, &["dilations", "pads", "strides"], col2im),
    operator("DeformConv", 5, DEFORM, deform_conv).with_filters(1),
];

/// The windows over an image. Each list has an item for each spatial axis.
struct Patches {
    window: Window,
    kernel: Vec<Size>,
    padded: Vec<Size>,
    counts: Vec<Size>,
}

impl Patches {
    fn new(b: &mut Builder, node: &Node<'_>, image: &[Size], kernel: Vec<Size>) -> Lowered<Self> {
        let axes = kernel.len();
        ensure!(image.len() == axes, "an image of {} axes does not fit {axes}", image.len());
        ensure!((1..=MAX_RANK / 2).contains(&axes), "{axes} spatial axes are not supported");
        let window = declared_window(node, &vec![1; axes])?;
        let (mut lengths, mut counts) = (Vec::new(), Vec::new());
        for (axis, (&len, &taps)) in image.iter().zip(&kernel).enumerate() {
            let sizes = b.sizes();
            let (len, span) =
                (padded(sizes, &window, axis, len), reach(sizes, &window, axis, taps, Size::ONE));
            let room = sizes.sub(len, span);
            let steps = sizes.floor_div(room, window.strides[axis].into());
            lengths.push(len);
            counts.push(sizes.add(steps, Size::ONE));
            b.require("the length of a kernel", taps, Relation::AtLeast, Size::ONE)?;
            b.require("the padded length of a spatial axis", len, Relation::AtLeast, span)?;
        }
        Ok(Self { window, kernel, padded: lengths, counts })
    }

    /// Each tap's index along `axis` of the padded image, broadcasting to `[kernel..., counts...]`.
    fn indices(&self, b: &mut Builder, axis: usize) -> Lowered {
        let inner = self.kernel.len() - 1 - axis;
        let taps = iota(b, self.kernel[axis], inner + self.counts.len())?;
        let taps = binary_size(b, Binary::Mul, taps, self.window.dilations[axis].into())?;
        let starts = iota(b, self.counts[axis], inner)?;
        let starts = binary_size(b, Binary::Mul, starts, self.window.strides[axis].into())?;
        b.binary(Binary::Add, taps, starts)
    }

    /// Each tap's place in the image itself, as `[taps, spatial axes, windows]`.
    fn coordinates(&self, b: &mut Builder) -> Lowered {
        let axes = self.kernel.len();
        let each_axis = (0..axes).map(|axis| {
            let indices = self.indices(b, axis)?;
            let indices = binary_size(b, Binary::Sub, indices, self.window.before[axis])?;
            let shape = [&self.kernel[..], &self.counts].concat();
            let all = b.add(Expand { shape }, &[indices])?;
            let (taps, windows) =
                (b.sizes().product(&self.kernel), b.sizes().product(&self.counts));
            b.reshape(all, vec![taps, Size::ONE, windows])
        });
        let each_axis: Vec<_> = each_axis.collect::<Lowered<_>>()?;
        b.add(Concat { axis: 1 }, &each_axis)
    }
}

fn col2im(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let image = required(node.sizes(b, 1, "image_shape")?, "image_shape")?;
    let kernel = required(node.sizes(b, 2, "block_shape")?, "block_shape")?;
    let patches = Patches::new(b, node, &image, kernel)?;
    let [batch, depth, windows] = shape_of(b, x, "input")?;
    let sizes = b.sizes();
    let [taps, expected, area] =
        [&patches.kernel, &patches.counts, &patches.padded].map(|list| sizes.product(list));
    let (channels, entries) = (sizes.floor_div(depth, taps), sizes.mul(taps, windows));
    b.require("the counts of columns and of blocks", windows, Relation::Equal, expected)?;

    let mut positions = b.scalar(ElementType::I64, 0)?;
    for (axis, &len) in patches.padded.iter().enumerate() {
        let (outer, indices) =
            (binary_size(b, Binary::Mul, positions, len)?, patches.indices(b, axis)?);
        positions = b.binary(Binary::Add, outer, indices)?;
    }
    let positions = flatten(b, positions)?;
    let columns = b.reshape(x, vec![batch, channels, entries])?;
    let zeros = filled(b, b.ty(x).element, &[batch, channels, area], 0)?;
    let sums = b.add(Scatter { axis: 2, update: Update::Add }, &[zeros, positions, columns])?;
    let sums = b.reshape(sums, [&[batch, channels], &patches.padded[..]].concat())?;
    let mut kept = patches.window.before.iter().zip(image).enumerate();
    kept.try_fold(sums, |y, (axis, (&start, len))| b.narrow(y, axis + 2, start, len))
}

/// Samples the image under each moved tap, and gives the samples to a convolution of one tap.
fn deform_conv(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let shape = weight_shape(b, node, weights)?;
    let image = spatial_lengths(b, node, shape.len() - 2)?;
    let patches = Patches::new(b, node, &image, b.ty(weights).shape[2..].to_vec())?;
    let samples = deformed_samples(b, node, &patches)?;

    let weights = merge_axes(b, weights, 1..shape.len())?;
    let weights = merge_axes(b, weights, 2..2)?;
    let (steps, pads) = (vec![1], vec![Size::ZERO]);
    let window =
        Window { strides: steps.clone(), dilations: steps, before: pads.clone(), after: pads };
    let conv = Conv { window, groups: groups(node, "group")?, ..Conv::default() };
    let bias = bias(b, node, 3, shape[0].into())?;
    let y = biased_conv(b, conv, samples, weights, bias)?;
    let y = b.reshape(y, [&b.ty(x).shape[..1], &patches.counts, &[shape[0].into()]].concat())?;
    b.transpose(y, &move_axis(shape.len(), shape.len() - 1, 1))
}

/// `[batch, windows, channels * taps]`, with the mask applied.
fn deformed_samples(b: &mut Builder, node: &Node<'_>, patches: &Patches) -> Lowered {
    let (x, groups) = (node.input(0)?, Size::from(groups(node, "offset_group")?));
    let (ty, axes) = (b.ty(x).clone(), Size::from(patches.kernel.len()));
    let (batch, sizes) = (ty.shape[0], b.sizes());
    let (taps, windows) = (sizes.product(&patches.kernel), sizes.product(&patches.counts));
    // Each group of offsets has an image of its own, with its share of the channels.
    let (image_count, channels) = (sizes.mul(batch, groups), sizes.floor_div(ty.shape[1], groups));
    let per_tap = |b: &mut Builder, name, value: ValueId, width: Size| {
        let depth = b.sizes().product(&[groups, taps, width]);
        with_shape(b, value, name, &[&[batch, depth], &patches.counts[..]].concat())?;
        b.reshape(value, vec![image_count, taps, width, windows])
    };

    let offsets = per_tap(b, "offset", node.input(2)?, axes)?;
    let float = working_float(ty.element);
    let regular = patches.coordinates(b)?;
    let (regular, offsets) = (b.cast(regular, float)?, b.cast(offsets, float)?);
    let points = b.binary(Binary::Add, regular, offsets)?;
    let points = b.transpose(points, &[0, 3, 1, 2])?;
    let points = merge_axes(b, points, 1..3)?;

    let images = b.reshape(x, [&[image_count, channels], &ty.shape[2..]].concat())?;
    let images = b.transpose(images, &move_axis(ty.rank(), 1, ty.rank() - 1))?;
    let samples = b.add(Sample::default(), &[images, points])?;
    let mut samples = b.reshape(samples, vec![image_count, windows, taps, channels])?;
    if let Some(mask) = node.optional(4) {
        let mask = per_tap(b, "mask", mask, Size::ONE)?;
        let mask = b.transpose(mask, &[0, 3, 1, 2])?;
        samples = b.binary(Binary::Mul, samples, mask)?;
    }
    let samples = b.reshape(samples, vec![batch, groups, windows, taps, channels])?;
    let samples = b.transpose(samples, &[0, 2, 1, 4, 3])?;
    merge_axes(b, samples, 2..5)
}
