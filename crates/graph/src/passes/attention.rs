//! Finds attention: a product, masks, a softmax and another product.

use bayplan_tensor::ElementType;

use super::epilogues::scale;
use super::patterns::both_orders;
use super::rewrite::{Candidate, Rewriter, rewrite};
use crate::ops::{Attention, Binary, Epilogue, Expand, MatMul, Softmax, Unary};
use crate::{Graph, Op, Size, ValueId};

/// The most nodes between the first product and the softmax.
const MAX_STEPS: usize = 8;

pub fn fuse_attention(graph: Graph) -> Graph {
    if !graph.nodes().any(|(value, _)| matches!(graph.producer(value), Some((Op::Softmax(_), _)))) {
        return graph;
    }
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::MatMul(product), _) if node.ty.element == ElementType::F32 => fuse(cx, product, node),
        (Op::Reshape(reshape), &[x]) => cx.reshape(x, reshape.shape.clone()).ok(),
        (Op::Transpose(transpose), &[x]) => {
            let (Op::Attention(mut attention), operands) = cx.sole_producer(x)? else {
                return None;
            };
            let mut axes = transpose.axes.clone();
            (axes.len() > 2 && !attention.tokens_first).then(|| attention.tokens_first = true)?;
            attention.reorder(&mut axes);
            axes.is_sorted().then(|| cx.add_in_place_of(x, attention, &operands))?
        }
        _ => None,
    })
}

/// Scores that are not computed yet.
struct Scores {
    attention: Attention,
    queries: ValueId,
    keys: ValueId,
    /// The operands after the values.
    masks: Vec<ValueId>,
}

fn fuse(cx: &mut Rewriter, product: &MatMul, node: &Candidate<'_>) -> Option<ValueId> {
    let is_plain = product.lhs_axes.is_empty() && product.epilogue == Epilogue::default();
    let &[weights, values] = node.operands else { return None };
    let cleared = match cx.sole_producer(weights).filter(|_| is_plain)? {
        (Op::Reshape(_), operands) if is_regrouping(cx, operands[0], weights) => operands[0],
        _ => weights,
    };
    let softmax = with_nans(cx, cleared).unwrap_or(cleared);
    let (Op::Softmax(Softmax { log: false }), &[logits]) = cx.producer(softmax)? else {
        return None;
    };
    (cx.readers(cleared) <= 1).then_some(())?;
    let Scores { mut attention, queries, keys, masks } = scores(cx, logits, MAX_STEPS)?;
    attention.clears = softmax != cleared;
    let mut values = transposed(cx, values, &product.rhs_axes)?;
    if cleared != weights {
        (batch(&cx.ty(weights).shape) == batch(&node.ty.shape)).then_some(())?;
        values = regroup(cx, values, weights, softmax)?;
    }
    let operands = [&[queries, keys, values], &masks[..]].concat();
    let result = cx.add_in_place_of(softmax, attention, &operands)?;
    cx.reshape(result, node.ty.shape.clone()).ok()
}

/// `x`, if `value` is that with zeros for its NaNs and nothing else reads it.
fn with_nans(cx: &Rewriter, value: ValueId) -> Option<ValueId> {
    let (Op::Select(_), &[is_nan, zero, x]) = cx.producer(value)? else { return None };
    let compared = cx.binary_operands(cx.unary_operand(is_nan, Unary::Not)?, Binary::Equal)?;
    let is_guard = compared == [x, x] && cx.number(zero)? == 0.0 && cx.ty(x) == cx.ty(value);
    (is_guard && cx.readers(x) == 3).then_some(x)
}

fn scores(cx: &mut Rewriter, value: ValueId, steps: usize) -> Option<Scores> {
    let ((op, operands), steps) = (cx.sole_producer(value)?, steps.checked_sub(1)?);
    let unmasked = |cx: &mut Rewriter, x| scores(cx, x, steps).filter(|it| it.masks.is_empty());
    if let Some((x, factor)) = cx.scaling(&op, &operands) {
        let mut found = unmasked(cx, x).filter(|_| cx.ty(x) == cx.ty(value))?;
        found.attention.scale = scale(found.attention.scale, factor)?;
        return Some(found);
    }
    match (op, &operands[..]) {
        (Op::MatMul(product), &[lhs, rhs]) if product.epilogue.then.is_none() => Some(Scores {
            attention: Attention { scale: product.epilogue.scale, ..Attention::default() },
            queries: transposed(cx, lhs, &product.lhs_axes)?,
            keys: transposed(cx, rhs, &product.rhs_axes)?,
            masks: Vec::new(),
        }),
        (Op::Reshape(_), &[x]) if is_regrouping(cx, x, value) => {
            let mut found = scores(cx, x, steps)?;
            let factors = [&mut found.queries, &mut found.keys];
            for operand in factors.into_iter().chain(&mut found.masks) {
                *operand = regroup(cx, *operand, x, value)?;
            }
            Some(found)
        }
        (Op::Binary(Binary::Add), &[a, b]) => {
            both_orders([a, b]).into_iter().find_map(|(x, mask)| {
                let mut found = scores(cx, x, steps).filter(|found| !found.attention.mask)?;
                found.attention.mask = true;
                found.masks.push(mask);
                Some(found)
            })
        }
        (Op::Select(_), &[condition, yes, no]) => {
            let (x, fill) = if cx.number(yes).is_some() { (no, yes) } else { (yes, no) };
            let mut found = unmasked(cx, x).filter(|_| cx.ty(fill).rank() <= cx.ty(x).rank())?;
            (found.attention.hides, found.attention.fill) = (true, cx.number(fill)?);
            let hidden = if x == no { Ok(condition) } else { cx.unary(Unary::Not, condition) };
            found.masks.push(hidden.ok()?);
            Some(found)
        }
        _ => None,
    }
}

fn transposed(cx: &mut Rewriter, x: ValueId, axes: &[usize]) -> Option<ValueId> {
    if axes.is_empty() { Some(x) } else { cx.transpose(x, axes).ok() }
}

fn batch(shape: &[Size]) -> &[Size] {
    &shape[..shape.len().saturating_sub(2)]
}

/// Whether the two hold the same matrices, if one is a reshape of the other.
fn is_regrouping(graph: &Graph, a: ValueId, b: ValueId) -> bool {
    let [a, b] = [a, b].map(|value| graph.ty(value).shape.last_chunk::<2>());
    a.is_some() && a == b
}

/// `operand` broadcasts against `from`. This gives the one that does the same against `to`, a
/// regrouping of `from`.
fn regroup(cx: &mut Rewriter, operand: ValueId, from: ValueId, to: ValueId) -> Option<ValueId> {
    let own = cx.ty(operand).shape.clone();
    if own.len() <= 2 {
        return Some(operand);
    }
    let [from, to] = [from, to].map(|it| [batch(&cx.ty(it).shape), &own[own.len() - 2..]].concat());
    let whole =
        if own == from { operand } else { cx.add(Expand { shape: from }, &[operand]).ok()? };
    cx.reshape(whole, to).ok()
}
