//! Operators that make tensors from attributes and shapes.

use bayplan_graph::ops::{Binary, Expand, Iota, SizeList};
use bayplan_graph::{Builder, Size, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::{Lowered, Operator, check_stash_type, operator};
use crate::node::{Node, only, required};

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "Constant",
        0,
        &["value", "value_float", "value_floats", "value_int", "value_ints"],
        constant,
    ),
    operator("ConstantOfShape", 1, &["value"], constant_of_shape),
    operator("Range", 3, &["stash_type"], range),
    operator("Shape", 1, &["start", "end"], shape),
    operator("Size", 1, &[], size),
];

fn constant(b: &mut Builder, node: &Node<'_>) -> Lowered {
    ensure!(node.proto.attribute.len() == 1, "a constant must have exactly one value");
    if let Some(value) = node.float("value_float")? {
        b.scalar(ElementType::F32, value)
    } else if let Some(value) = node.int("value_int")? {
        b.scalar(ElementType::I64, value)
    } else if let Some(values) = node.floats("value_floats")? {
        Ok(b.constant(Tensor::new(&[values.len()], values)?))
    } else if let Some(values) = node.ints("value_ints")? {
        Ok(b.constant(Tensor::new(&[values.len()], values)?))
    } else {
        Ok(b.constant(required(node.tensor("value")?, "value")?))
    }
}

fn constant_of_shape(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = required(node.sizes(b, 0, "shape")?, "shape")?;
    let value = match node.tensor("value")? {
        Some(value) => b.constant(value),
        None => b.scalar(ElementType::F32, 0.0)?,
    };
    let value = b.reshape(value, Vec::new())?;
    b.add(Expand { shape }, &[value])
}

fn range(b: &mut Builder, node: &Node<'_>) -> Lowered {
    check_stash_type(node)?;
    let start = b.reshape(node.input(0)?, Vec::new())?;
    let delta = b.reshape(node.input(2)?, Vec::new())?;
    let element = b.ty(start).element;
    let len =
        if element.is_float() { float_range_len(b, node)? } else { integer_range_len(b, node)? };

    let wide = if element.is_float() { ElementType::F64 } else { ElementType::I64 };
    let steps = b.add(Iota { len }, &[])?;
    let (steps, start, delta) = (b.cast(steps, wide)?, b.cast(start, wide)?, b.cast(delta, wide)?);
    let offsets = b.binary(Binary::Mul, steps, delta)?;
    let values = b.binary(Binary::Add, offsets, start)?;
    b.cast(values, element)
}

fn integer_range_len(b: &mut Builder, node: &Node<'_>) -> Lowered<Size> {
    let start = only(node.sizes(b, 0, "start")?, "start")?;
    let limit = only(node.sizes(b, 1, "limit")?, "limit")?;
    let delta = only(node.fixed(b, 2, "delta")?, "delta")?;
    ensure!(delta != 0, "`delta` is 0");
    let sizes = b.sizes();
    let distance = if delta > 0 { sizes.sub(limit, start) } else { sizes.sub(start, limit) };
    let len = sizes.ceil_div(distance, Size::Fixed(delta.saturating_abs()));
    Ok(sizes.max(len, Size::ZERO))
}

fn float_range_len(b: &Builder, node: &Node<'_>) -> Lowered<Size> {
    let number = |index| -> Lowered<f64> {
        let value = b.as_scalar(node.input(index)?).map(|value| value.to_f64());
        value.ok_or_else(|| invalid!("a range of floats is supported only between constants"))
    };
    let len = ((number(1)? - number(0)?) / number(2)?).ceil();
    ensure!(len.is_finite(), "the range has no finite length");
    Ok(Size::Fixed(len.max(0.0) as i64))
}

fn shape(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = &b.ty(node.input(0)?).shape;
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(rank));
    let values = shape.get(clamp(start)..clamp(end)).unwrap_or_default().to_vec();
    b.add(SizeList { shape: vec![values.len()], values, ..SizeList::default() }, &[])
}

fn size(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = b.ty(node.input(0)?).shape.clone();
    let values = vec![b.sizes().product(&shape)];
    b.add(SizeList { values, ..SizeList::default() }, &[])
}
