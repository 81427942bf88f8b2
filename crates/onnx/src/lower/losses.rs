//! Losses for classification.

use bayplan_graph::ops::{Binary, Gather, Reduction, Select, Unary};
use bayplan_graph::{Builder, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::arrays::{filled, flatten, merge_axes, reduce};
use super::indexing::{checked_indices, gather_elements};
use super::norms::softmax_along;
use super::operands::with_shape;
use super::{Lowered, Operator, operator, with_outputs};
use crate::node::Node;

const LOSS: &[&str] = &["ignore_index", "reduction"];

pub(super) const OPERATORS: &[Operator] = &[
    operator("NegativeLogLikelihoodLoss", 3, LOSS, |b, node| loss(b, node, scores(b, node)?)),
    with_outputs("SoftmaxCrossEntropyLoss", 3, LOSS, |b, node| {
        let log_probabilities = softmax_along(b, scores(b, node)?, 1, true)?;
        Ok(vec![loss(b, node, log_probabilities)?, log_probabilities])
    }),
];

fn scores(b: &Builder, node: &Node<'_>) -> Lowered {
    let scores = node.input(0)?;
    ensure!(b.ty(scores).rank() >= 2, "{} has no axis of classes", b.ty(scores));
    Ok(scores)
}

fn loss(b: &mut Builder, node: &Node<'_>, log_probabilities: ValueId) -> Lowered {
    let (ty, labels) = (b.ty(log_probabilities).clone(), node.input(1)?);
    let (classes, shape) = (ty.shape[1], [&ty.shape[..1], &ty.shape[2..]].concat());
    with_shape(b, labels, "labels", &shape)?;
    ensure!(b.ty(labels).element.is_integer(), "the labels {} are not integers", b.ty(labels));
    let labels = b.cast(labels, ElementType::I64)?;
    let ignored = node.int("ignore_index")?;
    let is_ignored =
        ignored.map(|label| b.binary_scalar(Binary::Equal, labels, label)).transpose()?;
    let unless_ignored = |b: &mut Builder, x: ValueId| {
        let zero = b.scalar(b.ty(x).element, 0)?;
        is_ignored.map_or(Ok(x), |is_ignored| b.add(Select, &[is_ignored, zero, x]))
    };

    let labels = unless_ignored(b, labels)?;
    let labels = checked_indices(b, labels, classes)?;
    let weights = match node.optional(2) {
        Some(weights) => {
            with_shape(b, weights, "weights", &[classes])?;
            b.add(Gather { axis: 0 }, &[weights, labels])?
        }
        None => filled(b, ty.element, &shape, 1)?,
    };
    let indices = merge_axes(b, labels, 1..1)?;
    let picked = gather_elements(b, log_probabilities, indices, 1)?;
    let picked = b.reshape(picked, shape)?;
    let weighted = b.binary(Binary::Mul, picked, weights)?;
    let losses = b.unary(Unary::Neg, weighted)?;
    let losses = unless_ignored(b, losses)?;

    let reductions =
        [("mean", Some(Reduction::Mean)), ("sum", Some(Reduction::Sum)), ("none", None)];
    match node.choice("reduction", &reductions)? {
        None => Ok(losses),
        Some(Reduction::Sum) => total(b, losses),
        Some(_) => {
            let weights = unless_ignored(b, weights)?;
            let (loss, weight) = (total(b, losses)?, total(b, weights)?);
            b.binary(Binary::Div, loss, weight)
        }
    }
}

fn total(b: &mut Builder, x: ValueId) -> Lowered {
    let all = flatten(b, x)?;
    let sum = reduce(b, Reduction::Sum, all, [0])?;
    b.reshape(sum, Vec::new())
}
