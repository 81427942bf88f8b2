//! Operators that make tensors from attributes and shapes.

use bayplan_graph::ops::{Binary, Expand, Iota, Select, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::{Inputs, Lowered, Operator, check_stash_type, operator, with_items};
use crate::item::Item;
use crate::node::{Node, only, required};

const CONSTANT: &[&str] = &[
    "sparse_value",
    "value",
    "value_float",
    "value_floats",
    "value_int",
    "value_ints",
    "value_string",
    "value_strings",
];

pub(super) const OPERATORS: &[Operator] = &[
    with_items("Constant", 0, CONSTANT, |_| false, constant),
    with_items("ConstantOfShape", 1, &["value"], |_| false, constant_of_shape),
    operator("Range", 3, &["stash_type"], range),
    operator("Shape", 1, &["start", "end"], shape),
    operator("Size", 1, &[], size),
];

fn constant(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    ensure!(node.proto.attribute.len() == 1, "a constant must have exactly one value");
    Ok(vec![required(node.literal(&node.proto.attribute[0].name)?, "value")?.item(b)?])
}

fn constant_of_shape(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let shape = required(node.sizes(b, 0, "shape")?, "shape")?;
    let value = match node.literal("value")? {
        Some(value) => value.item(b)?.unpacked(b)?,
        None => Item::Tensor(b.scalar(ElementType::F32, 0.0)?),
    };
    let filled = value.map_numbers(|value| {
        let value = b.reshape(value, Vec::new())?;
        b.add(Expand { shape }, &[value])
    });
    Ok(vec![filled?])
}

fn range(b: &mut Builder, node: &Node<'_>) -> Lowered {
    check_stash_type(node)?;
    let start = b.reshape(node.input(0)?, Vec::new())?;
    let delta = b.reshape(node.input(2)?, Vec::new())?;
    let element = b.ty(start).element;
    let len =
        if element.is_float() { float_range_len(b, node)? } else { integer_range_len(b, node)? };

    let wide = if element.is_float() { ElementType::F64 } else { ElementType::I64 };
    let (start, delta) = (b.cast(start, wide)?, b.cast(delta, wide)?);
    let values = progression(b, start, delta, len)?;
    b.cast(values, element)
}

/// `len` numbers that go from `start` in steps of `step`.
pub(super) fn progression(b: &mut Builder, start: ValueId, step: ValueId, len: Size) -> Lowered {
    let counts = b.add(Iota { len }, &[])?;
    let counts = b.cast(counts, b.ty(step).element)?;
    let offsets = b.binary(Binary::Mul, counts, step)?;
    b.binary(Binary::Add, offsets, start)
}

/// How many numbers lie from `start` on, in steps of `step`, before `end` is reached.
pub(super) fn steps_between(b: &mut Builder, start: Size, end: Size, step: Size) -> Lowered<Size> {
    let sizes = b.sizes();
    let is_backward = sizes.less(step, Size::ZERO);
    let sign = sizes.select(is_backward, Size::Fixed(-1), Size::ONE);
    let gap = sizes.sub(end, start);
    let (distance, stride) = (sizes.mul(sign, gap), sizes.mul(sign, step));
    b.require("the size of a step", stride, Relation::AtLeast, Size::ONE)?;
    let count = b.sizes().ceil_div(distance, stride);
    Ok(b.sizes().max(count, Size::ZERO))
}

fn integer_range_len(b: &mut Builder, node: &Node<'_>) -> Lowered<Size> {
    let start = only(node.sizes(b, 0, "start")?, "start")?;
    let limit = only(node.sizes(b, 1, "limit")?, "limit")?;
    let delta = only(node.sizes(b, 2, "delta")?, "delta")?;
    steps_between(b, start, limit, delta)
}

fn float_range_len(b: &mut Builder, node: &Node<'_>) -> Lowered<Size> {
    let mut wide = |index| b.cast(node.input(index)?, ElementType::F64);
    let (start, limit, delta) = (wide(0)?, wide(1)?, wide(2)?);
    let distance = b.binary(Binary::Sub, limit, start)?;
    let steps = b.binary(Binary::Div, distance, delta)?;
    let steps = b.unary(Unary::Ceil, steps)?;
    let len = b.binary_scalar(Binary::Max, steps, 0.0)?;
    // An endless range, or one of NaN, gets a length that is refused.
    let is_finite = b.binary_scalar(Binary::Less, len, i64::MAX as f64)?;
    let refused = b.scalar(ElementType::F64, -1.0)?;
    let len = b.add(Select, &[is_finite, len, refused])?;
    let len = b.cast(len, ElementType::I64)?;
    b.read_length(len)
}

fn shape(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = &b.ty(node.input(0)?).shape;
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(rank));
    let values = shape.get(clamp(start)..clamp(end)).unwrap_or_default().to_vec();
    b.size_vector(&values)
}

fn size(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = b.ty(node.input(0)?).shape.clone();
    let count = b.sizes().product(&shape);
    b.size_scalar(count)
}
