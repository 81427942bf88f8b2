//! Has arithmetic on `f16` and `bf16` done in `f32`, as ONNX Runtime does on a CPU.
//!
//! Values stay wide from one node to the next. They are rounded at an output, in a carried cache,
//! where the model casts to a half type, and before a *decision*: a node that tests, compares, rounds,
//! sorts or indexes. There the extra digits and range would give another answer, and not just a
//! closer one.
//!
//! A wide value that stands for one of the model's `f16` tensors is marked, so that a GPU can store it
//! in half the memory.

use std::collections::HashMap;
use std::sync::Arc;

use bayplan_tensor::ElementType;

use super::rewrite::{Candidate, Rewriter, rewrite};
use crate::ops::{Binary, Scatter, Unary, Update, UpdateCache};
use crate::{Graph, Op, ValueId};

pub fn widen_half_floats(graph: Graph) -> Graph {
    widen(graph, false)
}

fn widen(graph: Graph, is_body: bool) -> Graph {
    let graph = graph.map_bodies(&mut |body| widen(body, true));
    let wants_rounded = wants_rounded_operands(&graph, is_body);
    let is_held = held_by_the_model(&graph);
    // For each half value, the `f32` that stands for it.
    let mut widened: HashMap<ValueId, ValueId> = HashMap::new();
    let mut casts: HashMap<ValueId, ValueId> = HashMap::new();
    rewrite(graph, |cx, node| {
        let stand_in = |operand| widened.get(operand).filter(|_| !wants_rounded[node.position]);
        let wants_width = |operand| {
            stand_in(operand).is_some()
                || (!only_moves(node.op) && is_half(cx.ty(*operand).element))
        };
        let keeps_type = matches!(
            node.op,
            Op::BitCast(_) | Op::UpdateCache(UpdateCache { is_carried: true, .. })
        );
        let wide = if ends_quantised_product(cx, node) {
            node.operands[0]
        } else if keeps_type || !node.operands.iter().any(wants_width) {
            return None;
        } else {
            let operands = node.operands.iter().map(|operand| match stand_in(operand) {
                Some(&wide) => Some(wide),
                None if is_half(cx.ty(*operand).element) => {
                    // Patterns that read a value twice, such as a norm's, must find it the same.
                    let known = casts.get(operand).filter(|_| cx.as_constant(*operand).is_none());
                    let cast =
                        known.copied().or_else(|| cx.cast(*operand, ElementType::F32).ok())?;
                    casts.insert(*operand, cast);
                    Some(cast)
                }
                None => Some(*operand),
            });
            let operands: Vec<_> = operands.collect::<Option<_>>()?;
            cx.add(node.op.clone(), &operands).ok()?
        };
        let result = cx.cast(wide, node.ty.element).ok()?;
        if node.ty.element == ElementType::F16 && is_held[node.position] && result != wide {
            cx.mark_as_half(wide);
        }
        if result != wide {
            widened.insert(result, wide);
        }
        Some(result)
    })
}

/// Whether `node` is the cast with which a product of quantised weights, whose lowering is in `f32`,
/// gives its half type. It is no cast of the model's, and would keep the product from being fused.
fn ends_quantised_product(cx: &Rewriter, node: &Candidate<'_>) -> bool {
    let (Op::Cast(_), &[result]) = (node.op, node.operands) else { return false };
    let product = cx.before_rearranging(result);
    let Some((Op::MatMul(_), &[_, weights])) = cx.producer(product) else { return false };
    is_half(node.ty.element)
        && cx.as_constant(cx.before_rearranging(weights)).is_some_and(|it| it.encoded().is_some())
        && Arc::ptr_eq(&cx.node(product).origin, cx.origin())
}

/// For each value, whether it passes from one of the model's operators to another, or is an output.
/// The nodes that one operator is lowered to share their origin.
fn held_by_the_model(graph: &Graph) -> Vec<bool> {
    let mut is_held = vec![false; graph.nodes().len()];
    graph.outputs().iter().for_each(|(_, output)| is_held[output.0] = true);
    for (_, node) in graph.nodes() {
        for &operand in node.operands() {
            is_held[operand.0] |= !Arc::ptr_eq(&graph.node(operand).origin, &node.origin);
        }
    }
    is_held
}

fn is_half(element: ElementType) -> bool {
    matches!(element, ElementType::F16 | ElementType::BF16)
}

/// What only moves elements stays narrow if it can, so an embedding table keeps its size.
fn only_moves(op: &Op) -> bool {
    matches!(
        op,
        Op::Cast(_)
            | Op::Concat(_)
            | Op::Expand(_)
            | Op::Gather(_)
            | Op::Pad(_)
            | Op::Reshape(_)
            | Op::Scatter(Scatter { update: Update::Replace, .. })
            | Op::Slice(_)
            | Op::Transpose(_)
            | Op::UpdateCache(_)
    )
}

/// For each node, whether its half operands must have their declared type's values. That holds for
/// a decision, and for a cast to a wider float that leads to one.
fn wants_rounded_operands(graph: &Graph, is_body: bool) -> Vec<bool> {
    let mut leads_to_decision = vec![false; graph.nodes().len()];
    // A body cannot see what is decided with its outputs.
    for (_, output) in graph.outputs() {
        leads_to_decision[output.0] = is_body;
    }
    let mut wants_rounded = vec![false; graph.nodes().len()];
    for (value, node) in graph.nodes().rev() {
        let Some((op, operands)) = graph.producer(value) else { continue };
        let element = node.ty.element;
        if is_decision(op, operands, element) || (leads_to_decision[value.0] && !is_half(element)) {
            wants_rounded[value.0] = true;
            operands.iter().for_each(|operand| leads_to_decision[operand.0] = true);
        }
        // A cast from one half type to the other keeps the losses of both.
        wants_rounded[value.0] |= matches!(op, Op::Cast(_)) && is_half(element);
    }
    wants_rounded
}

fn is_decision(op: &Op, operands: &[ValueId], result: ElementType) -> bool {
    match op {
        Op::Unary(function) => {
            matches!(function, Unary::Ceil | Unary::Floor | Unary::Round | Unary::Sign)
        }
        Op::Binary(Binary::Mod | Binary::Rem) | Op::RoiAlign(_) | Op::Sample(_) => true,
        // This tests for NaN, which rounding neither makes nor removes.
        Op::Binary(Binary::Equal) if operands[0] == operands[1] => false,
        _ => !result.is_float(),
    }
}
