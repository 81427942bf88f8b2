//! Replaces the mask matrices that attention reads by limits and rows.

use super::pieces::{Piece, Splitter, expanded, is_matrix, truth};
use super::positions::among_keys;
use crate::ops::{Attention, KeySpan, ScoreChange, ScoreStep};
use crate::passes::rewrite::{Candidate, Rewriter, rewrite};
use crate::{Graph, Op, ValueId};

pub fn describe_masks(graph: Graph) -> Graph {
    let has_steps = |op: &Op| matches!(op, Op::Attention(it) if !it.steps.is_empty());
    if !graph.nodes().any(|(value, _)| graph.producer(value).is_some_and(|it| has_steps(it.0))) {
        return graph;
    }
    let mut splitter = Splitter::default();
    rewrite(graph, |cx, node| match node.op {
        Op::Attention(attention) => describe(cx, &mut splitter, attention, node),
        _ => None,
    })
}

/// An attention's mask, with its operands.
#[derive(Clone)]
struct Description {
    limits: Vec<ValueId>,
    steps: Vec<ScoreStep>,
    operands: Vec<ValueId>,
}

impl Description {
    /// The description with a copy of `step` for each piece that changes any score.
    fn with_pieces(mut self, cx: &Rewriter, step: ScoreStep, pieces: &[Piece]) -> Option<Self> {
        for piece in pieces {
            let is_idle = match step.change {
                ScoreChange::Replace { when, .. } => truth(cx, piece.value) == Some(!when),
                _ => cx.number(piece.value) == Some(0.0),
            };
            if !is_idle {
                let from = step.span.from | self.bits(&piece.from)?;
                let span = KeySpan { from, before: step.span.before | self.bits(&piece.before)? };
                self.steps.push(ScoreStep { span, ..step });
                self.operands.push(piece.value);
            }
        }
        Some(self)
    }

    /// A bit for each of `limits`, which are added if they are new.
    fn bits(&mut self, limits: &[ValueId]) -> Option<u8> {
        limits.iter().try_fold(0, |bits, limit| {
            if !self.limits.contains(limit) {
                self.limits.push(*limit);
            }
            let number = self.limits.iter().position(|known| known == limit)?;
            (number < Attention::MAX_LIMITS).then(|| bits | 1 << number)
        })
    }
}

fn describe(
    cx: &mut Rewriter,
    splitter: &mut Splitter,
    attention: &Attention,
    node: &Candidate<'_>,
) -> Option<ValueId> {
    let limits = node.operands[attention.limit_positions()].to_vec();
    let mut mask = Description { limits, steps: Vec::new(), operands: Vec::new() };
    let mut is_changed = false;
    for (index, (step, position)) in attention.steps_with_positions().enumerate() {
        let operand = position.map(|at| node.operands[at]);
        let pieces = operand.filter(|&it| is_matrix(cx, it)).and_then(|it| splitter.split(cx, it));
        let steps_left = attention.steps.len() - index - 1;
        let split = pieces.and_then(|pieces| mask.clone().with_pieces(cx, step, &pieces));
        if let Some(split) = split.filter(|it| it.steps.len() + steps_left <= Attention::MAX_STEPS)
        {
            (mask, is_changed) = (split, true);
        } else {
            mask.steps.push(step);
            mask.operands.extend(operand);
        }
    }
    is_changed.then_some(())?;

    for limit in &mut mask.limits {
        *limit = among_keys(cx, *limit, node.operands).unwrap_or(*limit);
    }
    let sinks = Vec::from_iter(attention.sinks_position().map(|at| node.operands[at]));
    let mut operands = [&node.operands[..3], &mask.limits, &mask.operands, &sinks].concat();
    let attention = Attention { limits: mask.limits.len(), steps: mask.steps, ..attention.clone() };
    let result = cx.add(attention.clone(), &operands).ok()?;
    if cx.ty(result) == node.ty {
        return Some(result);
    }
    // The matrix may have broadcast the scores, which the queries now do in its place.
    let mut shape = node.ty.shape.clone();
    attention.reorder(&mut shape);
    *shape.last_mut()? = *cx.ty(operands[0]).shape.last()?;
    operands[0] = expanded(cx, operands[0], shape)?;
    let result = cx.add(attention, &operands).ok()?;
    cx.reshape(result, node.ty.shape.clone()).ok()
}
