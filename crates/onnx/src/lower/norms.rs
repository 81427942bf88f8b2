//! Normalisations and softmax. The primitives work on the last axis, so the rest is moved there.

use bayplan_graph::ops::{Binary, Normalize, Softmax, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Constant, Op, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::{Lowered, Operator, check_stash_type, move_axis, operator};
use crate::node::{Node, required};

/// In standard deviations, times the gain.
const MAX_FOLDED_MEAN: f64 = 64.0;

const LAYER: &[&str] = &["axis", "epsilon", "stash_type"];

pub(super) const OPERATORS: &[Operator] = &[
    // `momentum` matters only in training, and `spatial` shows in the parameters' shapes.
    operator(
        "BatchNormalization",
        5,
        &["epsilon", "momentum", "spatial", "training_mode"],
        batch_norm,
    ),
    operator("GroupNormalization", 3, &["epsilon", "num_groups", "stash_type"], group_norm),
    operator("InstanceNormalization", 3, &["epsilon"], instance_norm),
    operator("LayerNormalization", 3, LAYER, |b, node| layer_norm(b, node, true)),
    operator("LogSoftmax", 1, &["axis"], |b, node| softmax(b, node, true)),
    operator("RMSNormalization", 2, LAYER, |b, node| layer_norm(b, node, false)),
    operator("Softmax", 1, &["axis"], |b, node| softmax(b, node, false)),
];

fn softmax(b: &mut Builder, node: &Node<'_>, log: bool) -> Lowered {
    let x = node.input(0)?;
    let rank = b.ty(x).rank();
    if node.opset < 13 {
        return over_trailing_axes(b, x, node.axis(1, rank)?, Softmax { log });
    }
    let axis = node.axis(-1, rank)?;
    let rows = b.transpose(x, &move_axis(rank, axis, rank - 1))?;
    let rows = b.add(Softmax { log }, &[rows])?;
    b.transpose(rows, &move_axis(rank, rank - 1, axis))
}

fn layer_norm(b: &mut Builder, node: &Node<'_>, center: bool) -> Lowered {
    let x = node.input(0)?;
    let axis = node.axis(-1, b.ty(x).rank())?;
    let normal = over_trailing_axes(b, x, axis, normalize(node, center)?)?;
    let scale = node.input(1)?;
    let normal = b.cast(normal, b.ty(scale).element)?;
    let scaled = b.binary(Binary::Mul, normal, scale)?;
    node.optional(2).map_or(Ok(scaled), |bias| b.binary(Binary::Add, scaled, bias))
}

fn instance_norm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = with_channels(b, node)?;
    let normal = over_trailing_axes(b, x, 2, normalize(node, true)?)?;
    scale_channels(b, normal, node.input(1)?, node.input(2)?)
}

fn group_norm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = with_channels(b, node)?;
    let shape = b.ty(x).shape.clone();
    let groups = required(node.int("num_groups")?, "num_groups")?;
    ensure!(groups > 0, "`num_groups` is {groups}, but must be positive");
    let each = b.sizes().floor_div(shape[1], Size::Fixed(groups));
    let grouped = b.reshape(x, [&[shape[0], Size::Fixed(groups), each], &shape[2..]].concat())?;
    let normal = over_trailing_axes(b, grouped, 2, normalize(node, true)?)?;
    // Before opset 21 the scale and bias are per group, and from then on per channel.
    let normal = if node.opset < 21 { normal } else { b.reshape(normal, shape.clone())? };
    let scaled = scale_channels(b, normal, node.input(1)?, node.input(2)?)?;
    b.reshape(scaled, shape)
}

/// One scale and one shift for each channel, which a pass folds into the product before it.
fn batch_norm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let is_training = node.flag("training_mode", false)?
        || node.proto.output[1..].iter().any(|name| !name.is_empty());
    ensure!(!is_training, "training mode is not supported");
    let x = with_channels(b, node)?;
    let mut wide = |index| b.cast(node.input(index)?, ElementType::F64);
    let (gain, bias, mean, variance) = (wide(1)?, wide(2)?, wide(3)?, wide(4)?);

    let variance = b.binary_scalar(Binary::Add, variance, epsilon(node)?)?;
    let deviation = b.unary(Unary::Sqrt, variance)?;
    let scale = b.binary(Binary::Div, gain, deviation)?;
    let offset = b.binary(Binary::Mul, mean, scale)?;
    let element = b.ty(x).element;

    // Folding the mean into the shift saves a step, but a large one would cancel `x`'s precision.
    let is_small =
        |offset: &Constant| offset.scalars().all(|value| value.to_f64().abs() <= MAX_FOLDED_MEAN);
    let (x, shift) = if b.as_constant(offset).is_some_and(is_small) {
        (x, b.binary(Binary::Sub, bias, offset)?)
    } else {
        let mean = b.cast(mean, element)?;
        (per_channel(b, Binary::Sub, x, mean)?, bias)
    };
    let (scale, shift) = (b.cast(scale, element)?, b.cast(shift, element)?);
    scale_channels(b, x, scale, shift)
}

fn epsilon(node: &Node<'_>) -> Lowered<f64> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

fn normalize(node: &Node<'_>, center: bool) -> Lowered<Normalize> {
    check_stash_type(node)?;
    Ok(Normalize { center, epsilon: epsilon(node)?, ..Normalize::default() })
}

/// The first input, which must have a batch axis and a channel axis.
fn with_channels(b: &Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    ensure!(b.ty(x).rank() >= 2, "{} has no channel axis", b.ty(x));
    Ok(x)
}

fn scale_channels(b: &mut Builder, x: ValueId, scale: ValueId, shift: ValueId) -> Lowered {
    let scaled = per_channel(b, Binary::Mul, x, scale)?;
    per_channel(b, Binary::Add, scaled, shift)
}

/// Applies `function` to `x` and a parameter whose axes are those of `x` from axis 1 on.
fn per_channel(b: &mut Builder, function: Binary, x: ValueId, parameter: ValueId) -> Lowered {
    let (ty, mut own) = (b.ty(x).clone(), b.ty(parameter).shape.clone());
    ensure!((1..ty.rank()).contains(&own.len()), "{} does not fit {ty}", b.ty(parameter));
    b.require(
        "the channels of the input and of a parameter",
        ty.shape[1],
        Relation::Equal,
        own[0],
    )?;
    own.resize(ty.rank() - 1, Size::ONE);
    let parameter = b.reshape(parameter, own)?;
    b.binary(function, x, parameter)
}

/// Applies an operator on rows to the axes from `first` on, taken as one.
fn over_trailing_axes(b: &mut Builder, x: ValueId, first: usize, op: impl Into<Op>) -> Lowered {
    let shape = b.ty(x).shape.clone();
    let row = b.sizes().product(&shape[first..]);
    let rows = b.reshape(x, [&shape[..first], &[row]].concat())?;
    let rows = b.add(op, &[rows])?;
    b.reshape(rows, shape)
}
