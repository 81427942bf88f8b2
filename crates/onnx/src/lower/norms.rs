//! Normalisations and softmax. The primitives work on the last axis, so the rest is moved there.

use bayplan_graph::ops::{Binary, Normalize, Softmax, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Constant, Op, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::arrays::{append_axes, flatten};
use super::operands::require_broadcast;
use super::operands::with_shape;
use super::statistics::Moments;
use super::{Lowered, Operator, check_stash_type, move_axis, operator, with_outputs};
use crate::node::{Node, required};

/// In standard deviations, times the gain.
const MAX_FOLDED_MEAN: f64 = 64.0;

const LAYER: &[&str] = &["axis", "epsilon", "stash_type"];

pub(super) const OPERATORS: &[Operator] = &[
    // `spatial` shows in the parameters' shapes.
    with_outputs(
        "BatchNormalization",
        5,
        &["epsilon", "momentum", "spatial", "training_mode"],
        batch_norm,
    ),
    operator("GroupNormalization", 3, &["epsilon", "num_groups", "stash_type"], group_norm),
    operator("InstanceNormalization", 3, &["epsilon"], instance_norm),
    with_outputs("LayerNormalization", 3, LAYER, layer_norm_with_statistics),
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
    softmax_along(b, x, node.axis(-1, rank)?, log)
}

pub(super) fn softmax_along(b: &mut Builder, x: ValueId, axis: usize, log: bool) -> Lowered {
    let rank = b.ty(x).rank();
    let rows = b.transpose(x, &move_axis(rank, axis, rank - 1))?;
    let rows = b.add(Softmax { log }, &[rows])?;
    b.transpose(rows, &move_axis(rank, rank - 1, axis))
}

fn layer_norm(b: &mut Builder, node: &Node<'_>, center: bool) -> Lowered {
    let x = node.input(0)?;
    let axis = node.axis(-1, b.ty(x).rank())?;
    let normal = over_trailing_axes(b, x, axis, normalize(node, center)?)?;
    let scale = node.input(1)?;
    let shape = b.ty(x).shape.clone();
    for (name, parameter) in [("Scale", Some(scale)), ("B", node.optional(2))] {
        parameter.map(|it| require_broadcast(b, it, name, &shape)).transpose()?;
    }
    let normal = b.cast(normal, b.ty(scale).element)?;
    let scaled = b.binary(Binary::Mul, normal, scale)?;
    node.optional(2).map_or(Ok(scaled), |bias| b.binary(Binary::Add, scaled, bias))
}

fn layer_norm_with_statistics(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let mut outputs = vec![layer_norm(b, node, true)?];
    if node.has_output(1) || node.has_output(2) {
        let x = b.cast(node.input(0)?, ElementType::F32)?;
        let rank = b.ty(x).rank();
        let axes: Vec<_> = (node.axis(-1, rank)?..rank).collect();
        let Moments { mean, variance, .. } = Moments::of(b, x, &axes)?;
        let variance = b.binary_scalar(Binary::Add, variance, epsilon(node)?)?;
        let deviation = b.unary(Unary::Sqrt, variance)?;
        outputs.extend([mean, b.unary(Unary::Reciprocal, deviation)?]);
    }
    Ok(outputs)
}

fn instance_norm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = with_channels(b, node.input(0)?)?;
    let normal = over_trailing_axes(b, x, 2, normalize(node, true)?)?;
    scale_channels(b, normal, node.input(1)?, node.input(2)?)
}

fn group_norm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = with_channels(b, node.input(0)?)?;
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

fn batch_norm(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let shape = b.ty(node.input(0)?).shape.clone();
    // A vector is a batch with one channel.
    let x = append_axes(b, node.input(0)?, usize::from(shape.len() == 1))?;
    let (x, stored) = (with_channels(b, x)?, [node.input(3)?, node.input(4)?]);
    let has_statistics = (1..node.proto.output.len()).any(|index| node.has_output(index));
    // Before opset 14, those outputs are what asks for training.
    if !node.flag("training_mode", has_statistics && node.opset < 14)? {
        ensure!(!has_statistics, "outputs of statistics need `training_mode`");
        let y = apply_statistics(b, node, x, stored)?;
        return Ok(vec![b.reshape(y, shape)?]);
    }

    let others: Vec<_> = (0..b.ty(x).rank()).filter(|&axis| axis != 1).collect();
    let Moments { mean, variance, .. } = Moments::of(b, x, &others)?;
    let measured = [flatten(b, mean)?, flatten(b, variance)?];
    let y = apply_statistics(b, node, x, measured)?;
    let momentum = node.float("momentum")?.unwrap_or(0.9);
    let mut outputs = vec![b.reshape(y, shape)?];
    for (old, new) in stored.into_iter().zip(measured) {
        with_shape(b, old, "input_mean` or `input_var", &[b.ty(x).shape[1]])?;
        let new = b.cast(new, b.ty(old).element)?;
        let kept = b.binary_scalar(Binary::Mul, old, momentum)?;
        let added = b.binary_scalar(Binary::Mul, new, 1.0 - momentum)?;
        outputs.push(b.binary(Binary::Add, kept, added)?);
    }
    outputs.extend(measured.into_iter().filter(|_| node.opset < 14));
    Ok(outputs)
}

/// One scale and one shift for each channel, which a pass folds into the product before it.
fn apply_statistics(
    b: &mut Builder,
    node: &Node<'_>,
    x: ValueId,
    [mean, variance]: [ValueId; 2],
) -> Lowered {
    let mut wide = |value| b.cast(value, ElementType::F64);
    let (gain, bias) = (wide(node.input(1)?)?, wide(node.input(2)?)?);
    let (mean, variance) = (wide(mean)?, wide(variance)?);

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

/// Checks that `x` has a batch axis and a channel axis.
fn with_channels(b: &Builder, x: ValueId) -> Lowered {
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
