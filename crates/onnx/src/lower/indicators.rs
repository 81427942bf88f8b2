//! Operators that mark one place along an axis.

use bayplan_graph::ops::{ArgExtreme, Binary, Select};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::arrays::{binary_size, iota, merge_axes, pick};
use super::operands::{shape_of, with_shape};
use super::{Lowered, Operator, operator};
use crate::node::Node;
use crate::types::element_type;

pub(super) const OPERATORS: &[Operator] = &[
    operator("EyeLike", 1, &["dtype", "k"], eye_like),
    operator("Hardmax", 1, &["axis"], hardmax),
    operator("OneHot", 3, &["axis"], one_hot),
];

/// Widens an axis of length 1 to `len`, and is true at the index that stood there.
fn mark(b: &mut Builder, indices: ValueId, axis: usize, len: Size) -> Lowered {
    let places = iota(b, len, b.ty(indices).rank() - 1 - axis)?;
    b.binary(Binary::Equal, indices, places)
}

fn eye_like(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let [rows, columns] = shape_of(b, x, "input")?;
    let element = node.int("dtype")?.map_or(Ok(b.ty(x).element), element_type)?;
    let rows = iota(b, rows, 1)?;
    let indices = b.binary_scalar(Binary::Add, rows, node.int("k")?.unwrap_or(0))?;
    let marks = mark(b, indices, 1, columns)?;
    b.cast(marks, element)
}

fn hardmax(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut x = node.input(0)?;
    let ty = b.ty(x).clone();
    let axis = node.axis(if node.opset < 13 { 1 } else { -1 }, ty.rank())?;
    if node.opset < 13 {
        x = merge_axes(b, x, axis..ty.rank())?;
    }
    let best = b.add(ArgExtreme { axis, ..ArgExtreme::default() }, &[x])?;
    let marks = mark(b, best, axis, b.ty(x).shape[axis])?;
    let marks = b.cast(marks, ty.element)?;
    b.reshape(marks, ty.shape)
}

fn one_hot(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let indices = b.cast(node.input(0)?, ElementType::I64)?;
    let depth = b.cast(node.input(1)?, ElementType::I64)?;
    let (depth, values) = (b.read_length(depth)?, node.input(2)?);
    with_shape(b, values, "values", &[Size::Fixed(2)])?;
    let axis = node.axis(-1, b.ty(indices).rank() + 1)?;

    let is_negative = b.binary_scalar(Binary::Less, indices, 0)?;
    let from_end = binary_size(b, Binary::Add, indices, depth)?;
    let indices = b.add(Select, &[is_negative, from_end, indices])?;
    let indices = merge_axes(b, indices, axis..axis)?;
    let marks = mark(b, indices, axis, depth)?;
    let (off, on) = (pick(b, values, 0, 0)?, pick(b, values, 0, 1)?);
    b.add(Select, &[marks, on, off])
}
