//! Operators that keep what passes a test, so that their results' lengths depend on data.

use bayplan_graph::ops::{Binary, Gather, NonZero, Suppress};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::arrays::{append_axes, flatten, pick};
use super::operands::shape_of;
use super::{Lowered, Operator, operator};
use crate::node::{Node, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Compress", 2, &["axis"], compress),
    operator("NonMaxSuppression", 5, &["center_point_box"], non_max_suppression)
        .note("A box whose score is NaN or minus infinity is never selected."),
    operator("NonZero", 1, &[], non_zero)
        .note("A scalar gives no rows, as specified, where ONNX Runtime gives one."),
];

/// The row-major positions of the elements that are not zero.
pub(super) fn non_zero_positions(b: &mut Builder, x: ValueId) -> Lowered {
    let list = b.add(NonZero, &[x])?;
    items(b, list)
}

/// The items of a counted list.
fn items(b: &mut Builder, list: ValueId) -> Lowered {
    let count = pick(b, list, 0, 0)?;
    let count = b.read_length(count)?;
    b.narrow(list, 0, Size::ONE, count)
}

/// For each row-major position in `shape`, a column of indices.
fn unravel(b: &mut Builder, positions: ValueId, shape: &[Size]) -> Lowered {
    let strides: Vec<_> = (1..=shape.len()).map(|next| b.sizes().product(&shape[next..])).collect();
    let (strides, shape) = (b.size_vector(&strides)?, b.size_vector(shape)?);
    let (strides, shape) = (append_axes(b, strides, 1)?, append_axes(b, shape, 1)?);
    let steps = b.binary(Binary::Div, positions, strides)?;
    b.binary(Binary::Rem, steps, shape)
}

fn non_zero(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let positions = non_zero_positions(b, x)?;
    unravel(b, positions, &b.ty(x).shape.clone())
}

fn compress(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, condition) = (node.input(0)?, node.input(1)?);
    let [_] = shape_of(b, condition, "condition")?;
    let (x, axis) = match node.int("axis")? {
        Some(axis) => (x, resolve_axis(axis, b.ty(x).rank())?),
        None => (flatten(b, x)?, 0),
    };
    let kept = non_zero_positions(b, condition)?;
    b.add(Gather { axis }, &[x, kept])
}

fn non_max_suppression(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (boxes, scores) = (node.input(0)?, node.input(1)?);
    let mut operands = vec![boxes, scores];
    for (index, default) in [(2, 0.0), (3, 0.0), (4, f64::NEG_INFINITY)] {
        let given = node.optional(index).filter(|&limit| b.ty(limit).fixed_len() != Some(0));
        operands.push(match given {
            Some(limit) => b.reshape(limit, Vec::new())?,
            None => b.scalar(ElementType::F32, default)?,
        });
    }
    let list = b.add(Suppress { centered: node.flag("center_point_box", false)? }, &operands)?;
    let positions = items(b, list)?;
    let indices = unravel(b, positions, &b.ty(scores).shape.clone())?;
    b.transpose(indices, &[1, 0])
}
