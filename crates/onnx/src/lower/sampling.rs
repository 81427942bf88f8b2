//! Operators that read images at computed coordinates.

use bayplan_graph::ops::{Binary, Border, Concat, Gather, Interpolation, RoiAlign, Sample};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::arrays::{append_axes, binary_size, chain, float_iota, merge_axes, working_float};
use super::indexing::checked_indices;
use super::operands::{shape_of, with_shape};
use super::windows::channels_last;
use super::{Lowered, Operator, move_axis, operator};
use crate::node::{Node, required};

const ROI_ALIGN: &[&str] = &[
    "coordinate_transformation_mode",
    "mode",
    "output_height",
    "output_width",
    "sampling_ratio",
    "spatial_scale",
];

pub(super) const OPERATORS: &[Operator] = &[
    operator("AffineGrid", 2, &["align_corners"], affine_grid),
    operator("GridSample", 2, &["align_corners", "mode", "padding_mode"], grid_sample),
    operator("RoiAlign", 3, ROI_ALIGN, roi_align).note(
        "`sampling_ratio` may be at most 64, and with 0 a bin may be at most 4096 pixels wide.",
    ),
];

fn affine_grid(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let theta = node.input(0)?;
    let size = required(node.sizes(b, 1, "size")?, "size")?;
    ensure!(matches!(size.len(), 4 | 5), "`size` has {} lengths, and not 4 or 5", size.len());
    let (batch, spatial, axes) = (size[0], &size[2..], size.len() - 2);
    let expected = [batch, axes.into(), (axes + 1).into()];
    with_shape(b, theta, "theta", &expected)?;

    // A point's coordinates go from the innermost axis outwards, and end in a 1. Each of the grid's
    // is computed as a plane, whose lines fill vectors.
    let column = |b: &mut Builder, index: usize| {
        let factors = b.narrow(theta, 2, index.into(), Size::ONE)?;
        append_axes(b, factors, axes - 1)
    };
    let mut planes = column(b, axes)?;
    for (axis, &len) in spatial.iter().enumerate() {
        let inner = axes - 1 - axis;
        let centres = pixel_centres(b, len, node.flag("align_corners", false)?)?;
        let centres = b.cast(centres, b.ty(theta).element)?;
        let (centres, factors) = (append_axes(b, centres, inner)?, column(b, inner)?);
        let steps = b.binary(Binary::Mul, centres, factors)?;
        planes = b.binary(Binary::Add, planes, steps)?;
    }
    b.transpose(planes, &move_axis(axes + 2, 1, axes + 1))
}

/// Where the pixels of an axis are, if it runs from -1 to 1.
fn pixel_centres(b: &mut Builder, len: Size, align_corners: bool) -> Lowered {
    let (offset, gaps) =
        if align_corners { (0.0, b.sizes().sub(len, Size::ONE)) } else { (0.5, len) };
    let (steps, gaps) = (float_iota(b, len, ElementType::F64)?, b.sizes().max(gaps, Size::ONE));
    let doubled = chain(b, steps, &[(Binary::Add, offset), (Binary::Mul, 2.0)])?;
    let shifted = binary_size(b, Binary::Div, doubled, gaps)?;
    b.binary_scalar(Binary::Sub, shifted, 1.0)
}

fn grid_sample(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, grid) = (node.input(0)?, node.input(1)?);
    let (ty, own) = (b.ty(x).clone(), b.ty(grid).clone());
    let (rank, align_corners) = (ty.rank(), node.flag("align_corners", false)?);
    ensure!(rank >= 3 && own.rank() == rank, "the grid {own} does not fit {ty}");
    let [linear, cubic] =
        if node.opset < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
    let modes = [
        (linear, Interpolation::Linear),
        ("nearest", Interpolation::Nearest),
        (cubic, Interpolation::Cubic),
    ];
    let reflection = if align_corners { Border::Reflect } else { Border::Mirror };
    let borders = [("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", reflection)];
    let sample = Sample {
        interpolation: node.choice("mode", &modes)?,
        border: node.choice("padding_mode", &borders)?,
    };

    let points = merge_axes(b, grid, 1..rank - 1)?;
    let points = to_pixels(b, points, &ty.shape[2..], align_corners)?;
    channels_last(b, x, |b, images| {
        let samples = b.add(sample, &[images, points])?;
        b.reshape(samples, [&ty.shape[..1], &own.shape[1..rank - 1], &ty.shape[1..2]].concat())
    })
}

/// Turns a grid's points, which run from -1 to 1 and list the innermost axis first, into pixels.
fn to_pixels(b: &mut Builder, points: ValueId, image: &[Size], align_corners: bool) -> Lowered {
    let (ty, axes) = (b.ty(points).clone(), image.len());
    b.require("the counts of coordinates and axes", ty.shape[2], Relation::Equal, axes.into())?;
    let reversed = b.size_vector(&(0..axes).rev().map(Size::from).collect::<Vec<_>>())?;
    let points = b.add(Gather { axis: 2 }, &[points, reversed])?;
    let (float, lengths) = (working_float(ty.element), b.size_vector(image)?);
    let (points, lengths) = (b.cast(points, float)?, b.cast(lengths, float)?);

    let (inset, shift) = if align_corners { (1.0, 0.0) } else { (0.0, 1.0) };
    let extents = b.binary_scalar(Binary::Sub, lengths, inset)?;
    let points = b.binary_scalar(Binary::Add, points, 1.0)?;
    let doubled = b.binary(Binary::Mul, points, extents)?;
    chain(b, doubled, &[(Binary::Sub, shift), (Binary::Mul, 0.5)])
}

fn roi_align(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let count = |name, least: i64| -> Lowered<usize> {
        let count = node.int(name)?.unwrap_or(least);
        ensure!(count >= least, "`{name}` is {count}, but must be at least {least}");
        Ok(count as usize)
    };
    let align = RoiAlign {
        rows: count("output_height", 1)?,
        columns: count("output_width", 1)?,
        samples: count("sampling_ratio", 0)?,
        max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    let x = node.input(0)?;
    let [batch, _, _, _] = shape_of(b, x, "X")?;
    let (regions, owners) = (regions(b, node)?, checked_indices(b, node.input(2)?, batch)?);
    channels_last(b, x, |b, images| b.add(align, &[images, regions, owners]))
}

/// Turns pairs of corners into starts and extents in pixels.
fn regions(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    if node.opset < 16 {
        modes.reverse();
    }
    let is_shifted = node.choice("coordinate_transformation_mode", &modes)?;
    let scale = node.float("spatial_scale")?.unwrap_or(1.0);
    let corners = node.input(1)?;
    let [_, width] = shape_of(b, corners, "rois")?;
    b.require("the count of a region's numbers and 4", width, Relation::Equal, Size::Fixed(4))?;

    let corners = b.cast(corners, working_float(b.ty(corners).element))?;
    let shift = if is_shifted { 0.5 } else { 0.0 };
    let corners = chain(b, corners, &[(Binary::Mul, scale), (Binary::Sub, shift)])?;
    let two = Size::Fixed(2);
    let (starts, ends) = (b.narrow(corners, 1, Size::ZERO, two)?, b.narrow(corners, 1, two, two)?);
    let mut extents = b.binary(Binary::Sub, ends, starts)?;
    if !is_shifted {
        extents = b.binary_scalar(Binary::Max, extents, 1.0)?;
    }
    b.add(Concat { axis: 1 }, &[starts, extents])
}
