//! Checks and small steps that the lowerings of compound operators share.

use bayplan_graph::ops::{Binary, Iota, Pad, PadMode};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use crate::lower::arrays::{binary_size, filled};
use crate::lower::{Lowered, find};
use crate::node::{Node, required};

/// The shape of `x`, which must have `N` axes.
pub(crate) fn shape_of<const N: usize>(b: &Builder, x: ValueId, name: &str) -> Lowered<[Size; N]> {
    let ty = b.ty(x);
    ty.shape[..].try_into().map_err(|_| invalid!("`{name}` is {ty}, but must have rank {N}"))
}

/// Requires that `x` has this shape, and gives it these very sizes.
pub(crate) fn with_shape(b: &mut Builder, x: ValueId, name: &str, shape: &[Size]) -> Lowered {
    let (ty, rank) = (b.ty(x).clone(), shape.len());
    ensure!(ty.rank() == rank, "`{name}` is {ty}, but must have rank {rank}");
    for (&found, &expected) in ty.shape.iter().zip(shape) {
        b.require("an input's length and the one expected", found, Relation::Equal, expected)
            .map_err(|cause| invalid!("`{name}` is {ty}: {cause}"))?;
    }
    b.reshape(x, shape.to_vec())
}

/// Requires that `x` broadcasts to `shape` without widening it.
pub(crate) fn require_broadcast(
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
pub(crate) fn row_len(b: &Builder, x: ValueId) -> Lowered<Size> {
    b.ty(x).shape.last().copied().ok_or_else(|| invalid!("{} has no axes", b.ty(x)))
}

/// Adds a vector, if there is one, to each row of `x`.
pub(crate) fn add_bias(b: &mut Builder, x: ValueId, bias: Option<ValueId>) -> Lowered {
    let Some(bias) = bias else { return Ok(x) };
    let bias = with_shape(b, bias, "bias", &[row_len(b, x)?])?;
    b.binary(Binary::Add, x, bias)
}

/// An attribute that must be given, and be at least 1.
pub(crate) fn positive(node: &Node<'_>, name: &str) -> Lowered<Size> {
    let value = required(node.int(name)?, name)?;
    ensure!(value > 0, "`{name}` is {value}, but must be positive");
    Ok(Size::Fixed(value))
}

/// Refuses each of these attributes that is not 0.
pub(crate) fn refuse_flags(node: &Node<'_>, names: &[&str]) -> Lowered<()> {
    names.iter().try_for_each(|name| {
        ensure!(!node.flag(name, false)?, "`{name}` is only supported as 0");
        Ok(())
    })
}

/// Refuses each of these optional inputs that is given.
pub(crate) fn refuse_inputs(node: &Node<'_>, inputs: &[(usize, &str)]) -> Lowered<()> {
    inputs.iter().try_for_each(|&(index, name)| {
        ensure!(node.optional(index).is_none(), "the input `{name}` is not supported");
        Ok(())
    })
}

/// What the operator `name` makes of `inputs`, with the attributes of `node`.
pub(crate) fn lower_as(
    b: &mut Builder,
    node: &Node<'_>,
    name: &str,
    inputs: &[ValueId],
) -> Lowered {
    let inputs = inputs.iter().copied().map(Some).collect();
    Ok(find(name)?.lower(b, &Node { inputs, ..*node })?[0])
}

/// Half floats as `f32`, so that the numbers they are combined with are not rounded to a half type.
pub(crate) fn widen(b: &mut Builder, x: ValueId) -> Lowered {
    match b.ty(x).element {
        ElementType::F16 | ElementType::BF16 => b.cast(x, ElementType::F32),
        _ => Ok(x),
    }
}

/// Integers of any type as `i64`.
pub(crate) fn indices(b: &mut Builder, x: ValueId, name: &str) -> Lowered {
    ensure!(b.ty(x).element.is_integer(), "`{name}` is {}, but must hold integers", b.ty(x));
    b.cast(x, ElementType::I64)
}

pub(crate) fn zeros(b: &mut Builder, element: ElementType, shape: &[Size]) -> Lowered {
    filled(b, element, shape, 0)
}

/// The multiples of `step` from 0 on, as many as fill `shape`.
pub(crate) fn multiples(b: &mut Builder, step: Size, shape: &[Size]) -> Lowered {
    let len = b.sizes().product(shape);
    let mut numbers = b.add(Iota { len }, &[])?;
    if step != Size::ONE {
        numbers = binary_size(b, Binary::Mul, numbers, step)?;
    }
    b.reshape(numbers, shape.to_vec())
}

/// Extends `axis` of `x` to `len` elements with `filler`.
pub(crate) fn extend(b: &mut Builder, x: ValueId, axis: usize, len: Size, filler: f64) -> Lowered {
    let ty = b.ty(x).clone();
    if ty.shape[axis] == len {
        return Ok(x);
    }
    b.require("the length that an axis is padded to", len, Relation::AtLeast, ty.shape[axis])?;
    let (before, mut after) = (vec![Size::ZERO; ty.rank()], vec![Size::ZERO; ty.rank()]);
    after[axis] = b.sizes().sub(len, ty.shape[axis]);
    let filler = b.scalar(ty.element, filler)?;
    b.add(Pad { mode: PadMode::Constant, before, after }, &[x, filler])
}
