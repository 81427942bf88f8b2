//! Operators that ONNX has dropped or that nothing exports any more, but that old files have.

use bayplan_graph::ops::{Binary, Gather, Reduction, Select, Unary};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::{append_axes, chain, filled, float_iota, number, pick, reduce};
use super::named_activations::Activation;
use super::operands::{lower_as, shape_of, with_shape};
use super::scans::for_each_row;
use super::{Lowered, Operator, operator};
use crate::node::{Node, required};
use crate::types::element_type;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Affine", 1, &["alpha", "beta"], activation),
    operator(
        "ConstantFill",
        1,
        &["dtype", "extra_shape", "input_as_shape", "shape", "value"],
        fill,
    ),
    operator("Crop", 1, &["border", "scale"], crop),
    operator("DynamicSlice", 4, &[], |b, node| lower_as(b, node, "Slice", &node.all_inputs()?)),
    operator("ImageScaler", 1, &["bias", "scale"], scale_image),
    operator("MaxRoiPool", 2, &["pooled_shape", "spatial_scale"], max_roi_pool),
    operator("ParametricSoftplus", 1, &["alpha", "beta"], activation),
    operator("Scale", 1, &["scale"], scale),
    operator("ScaledTanh", 1, &["alpha", "beta"], activation),
];

fn activation(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let number =
        |name: &str, _| Ok(node.float(name)?.unwrap_or(if name == "alpha" { 1.0 } else { 0.0 }));
    Activation::named(&node.proto.op_type, number)?.apply(b, node.input(0)?)
}

fn scale(b: &mut Builder, node: &Node<'_>) -> Lowered {
    b.binary_scalar(Binary::Mul, node.input(0)?, node.float("scale")?.unwrap_or(1.0))
}

fn scale_image(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let scaled = scale(b, node)?;
    let Some(bias) = node.floats("bias")? else { return Ok(scaled) };
    let bias = b.constant(Tensor::new(&[bias.len(), 1, 1], bias)?);
    let bias = b.cast(bias, b.ty(scaled).element)?;
    b.binary(Binary::Add, scaled, bias)
}

fn fill(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut shape = match node.optional(0) {
        Some(x) if !node.flag("input_as_shape", false)? => b.ty(x).shape.clone(),
        _ => node.sizes(b, 0, "shape")?.unwrap_or_default(),
    };
    shape.extend(node.ints("extra_shape")?.unwrap_or_default().iter().copied().map(Size::Fixed));
    filled(
        b,
        element_type(node.int("dtype")?.unwrap_or(1))?,
        &shape,
        node.float("value")?.unwrap_or(0.0),
    )
}

fn crop(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (mut x, border) = (node.input(0)?, required(node.counts("border")?, "border")?);
    let ([_, _, height, width], scale) =
        (shape_of(b, x, "input")?, node.counts("scale")?.unwrap_or_default());
    let [left, top, right, bottom] = border[..] else {
        return Err(invalid!("`border` must have 4 numbers"));
    };
    for (axis, len, start, margin) in [(2, height, top, bottom), (3, width, left, right)] {
        let rest = b.sizes().sub(len, start.into());
        let kept =
            scale.get(axis - 2).map_or_else(|| b.sizes().sub(rest, margin.into()), |&it| it.into());
        x = b.narrow(x, axis, start.into(), kept)?;
    }
    Ok(x)
}

/// Each region's bins are masks, first over the image's columns and then over its rows.
fn max_roi_pool(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (images, regions) = (node.input(0)?, node.input(1)?);
    let ([_, _, _, _], [count, _]) = (shape_of(b, images, "X")?, shape_of(b, regions, "rois")?);
    let bins = required(node.counts("pooled_shape")?, "pooled_shape")?;
    ensure!(bins.len() == 2 && !bins.contains(&0), "`pooled_shape` must be two positive numbers");
    let (regions, factor) = (
        with_shape(b, regions, "rois", &[count, Size::Fixed(5)])?,
        node.float("spatial_scale")?.unwrap_or(1.0),
    );
    let pooled = for_each_row(b, &[], &[regions], |b, _, rows| {
        let (images, image) = (b.capture(images, 1), pick(b, rows[0], 0, 0)?);
        let image = b.cast(image, ElementType::I64)?;
        let mut x = b.add(Gather { axis: 0 }, &[images, image])?;
        let corners = round_half_away(b, rows[0], factor)?;
        for (first, count) in [(1, bins[1]), (2, bins[0])] {
            let ends = [pick(b, corners, 0, first)?, pick(b, corners, 0, first + 2)?];
            x = pool_lines(b, x, ends, count)?;
        }
        let (is_empty, zero) = (
            b.binary_scalar(Binary::Equal, x, f64::NEG_INFINITY)?,
            b.scalar(b.ty(x).element, 0.0)?,
        );
        Ok(vec![b.add(Select, &[is_empty, zero, x])?])
    })?;
    Ok(pooled[0])
}

fn round_half_away(b: &mut Builder, x: ValueId, factor: f64) -> Lowered {
    let x = b.cast(x, ElementType::F32)?;
    let (size, sign) = (b.unary(Unary::Abs, x)?, b.unary(Unary::Sign, x)?);
    let raised = chain(b, size, &[(Binary::Mul, factor), (Binary::Add, 0.5)])?;
    let whole = b.unary(Unary::Floor, raised)?;
    b.binary(Binary::Mul, whole, sign)
}

/// Makes `[channels, count, lines]` of `[channels, lines, len]`, by the largest in each of `count`
/// bins between the two ends.
fn pool_lines(b: &mut Builder, x: ValueId, [first, last]: [ValueId; 2], count: usize) -> Lowered {
    let ([channels, lines, len], floats) = (shape_of(b, x, "X")?, ElementType::F32);
    let gap = b.binary(Binary::Sub, last, first)?;
    let (extent, bins) = (
        chain(b, gap, &[(Binary::Add, 1.0), (Binary::Max, 1.0)])?,
        number(b, count.into(), floats)?,
    );
    let (step, bins, places) = (
        b.binary(Binary::Div, extent, bins)?,
        float_iota(b, count.into(), floats)?,
        float_iota(b, len, floats)?,
    );
    let (bins, places) = (append_axes(b, bins, 2)?, b.binary(Binary::Sub, places, first)?);
    let [start, end] = [(0.0, Unary::Floor), (1.0, Unary::Ceil)].map(|(shift, rounding)| {
        let edges = b.binary_scalar(Binary::Add, bins, shift)?;
        let edges = b.binary(Binary::Mul, edges, step)?;
        b.unary(rounding, edges)
    });
    let (has_begun, goes_on) =
        (b.binary(Binary::LessEqual, start?, places)?, b.binary(Binary::Less, places, end?)?);
    let (is_inside, outside) =
        (b.binary(Binary::And, has_begun, goes_on)?, b.scalar(b.ty(x).element, f64::NEG_INFINITY)?);
    let x = b.reshape(x, vec![channels, Size::ONE, lines, len])?;
    let masked = b.add(Select, &[is_inside, x, outside])?;
    let largest = reduce(b, Reduction::Max, masked, [3])?;
    b.reshape(largest, vec![channels, count.into(), lines])
}
