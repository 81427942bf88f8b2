//! Checks of a node's inputs and attributes that many lowerings share.

use bayplan_graph::ops::Binary;
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::{Lowered, find};
use crate::item::Item;
use crate::node::{Node, required};

/// The shape of `x`, which must have `N` axes.
pub(super) fn shape_of<const N: usize>(b: &Builder, x: ValueId, name: &str) -> Lowered<[Size; N]> {
    let ty = b.ty(x);
    ty.shape[..].try_into().map_err(|_| invalid!("`{name}` is {ty}, but must have rank {N}"))
}

/// Requires that `x` has this shape, and gives it these very sizes.
pub(super) fn with_shape(b: &mut Builder, x: ValueId, name: &str, shape: &[Size]) -> Lowered {
    let (ty, rank) = (b.ty(x).clone(), shape.len());
    ensure!(ty.rank() == rank, "`{name}` is {ty}, but must have rank {rank}");
    for (&found, &expected) in ty.shape.iter().zip(shape) {
        b.require("an input's length and the one expected", found, Relation::Equal, expected)
            .map_err(|cause| invalid!("`{name}` is {ty}: {cause}"))?;
    }
    b.reshape(x, shape.to_vec())
}

/// Requires that `x` broadcasts to `shape` without widening it.
pub(super) fn require_broadcast(
    b: &mut Builder,
    x: ValueId,
    name: &str,
    shape: &[Size],
) -> Lowered<()> {
    let (ty, rank) = (b.ty(x).clone(), shape.len());
    ensure!(ty.rank() <= rank, "`{name}` is {ty}, but can have at most {rank} axes");
    ty.shape.iter().rev().zip(shape.iter().rev()).try_for_each(|(&from, &to)| {
        b.require("the length of a broadcast axis", from, Relation::BroadcastsTo, to)
            .map_err(|cause| invalid!("`{name}` is {ty}: {cause}"))
    })
}

/// The length of the last axis of `x`.
pub(super) fn row_len(b: &Builder, x: ValueId) -> Lowered<Size> {
    b.ty(x).shape.last().copied().ok_or_else(|| invalid!("{} has no axes", b.ty(x)))
}

/// Adds a vector, if there is one, to each row of `x`.
pub(super) fn add_bias(b: &mut Builder, x: ValueId, bias: Option<ValueId>) -> Lowered {
    let Some(bias) = bias else { return Ok(x) };
    let bias = with_shape(b, bias, "bias", &[row_len(b, x)?])?;
    b.binary(Binary::Add, x, bias)
}

/// An attribute that must be given, and be at least 1.
pub(super) fn positive(node: &Node<'_>, name: &str) -> Lowered<Size> {
    let value = required(node.int(name)?, name)?;
    ensure!(value > 0, "`{name}` is {value}, but must be positive");
    Ok(Size::Fixed(value))
}

/// Refuses each of these attributes that is not 0.
pub(super) fn refuse_flags(node: &Node<'_>, names: &[&str]) -> Lowered<()> {
    names.iter().try_for_each(|name| {
        ensure!(!node.flag(name, false)?, "`{name}` is only supported as 0");
        Ok(())
    })
}

/// Refuses each of these optional inputs that is given.
pub(super) fn refuse_inputs(node: &Node<'_>, inputs: &[(usize, &str)]) -> Lowered<()> {
    inputs.iter().try_for_each(|&(index, name)| {
        ensure!(node.optional(index).is_none(), "the input `{name}` is not supported");
        Ok(())
    })
}

/// What the operator `name` makes of `inputs`, with the attributes of `node`.
pub(super) fn lower_as(
    b: &mut Builder,
    node: &Node<'_>,
    name: &str,
    inputs: &[ValueId],
) -> Lowered {
    let items: Vec<_> = inputs.iter().map(|&input| Some(Item::Tensor(input))).collect();
    let inputs = inputs.iter().copied().map(Some).collect();
    find(name)?.lower(b, &Node { inputs, ..*node }, &items)?[0].tensor()
}

/// Integers of any type as `i64`.
pub(super) fn indices(b: &mut Builder, x: ValueId, name: &str) -> Lowered {
    ensure!(b.ty(x).element.is_integer(), "`{name}` is {}, but must hold integers", b.ty(x));
    b.cast(x, ElementType::I64)
}
