//! Takes a computed mask apart, so that its matrix need not be built.
//!
//! A comparison of positions is true on one side of a limit and false on the other. On each side,
//! the rest of the mask's arithmetic runs on numbers and on single rows, such as a padding mask. So
//! the mask is a few *pieces*, each a row that holds between some limits, and that is exact however
//! the exporter has spelled the arithmetic.

use std::collections::HashMap;

use bayplan_tensor::ElementType;

use super::positions::{FAR, Linear, integer, open_ended};
use super::{is_regrouping, regroup};
use crate::ops::{Binary, Expand, Pad, PadMode, Select, Slice, Unary};
use crate::passes::patterns::is_cheap;
use crate::passes::rewrite::Rewriter;
use crate::{Op, Size, ValueId};

/// Enough for the two sides of three unrelated limits, and some padding.
const MAX_PIECES: usize = 12;

/// The most nodes between a mask and what it is made of.
const MAX_DEPTH: usize = 48;

/// What a mask holds between some limits. The pieces of a mask cover it once.
#[derive(Clone)]
pub(super) struct Piece {
    /// The limits that a key must have reached.
    pub from: Vec<ValueId>,
    /// The limits that a key must be below.
    pub before: Vec<ValueId>,
    /// A row, a column or a number, for each entry of the batch.
    pub value: ValueId,
}

impl Piece {
    fn whole(value: ValueId) -> Self {
        Self { from: Vec::new(), before: Vec::new(), value }
    }

    /// The part of this piece that is also in `other`, unless they are on two sides of a limit.
    fn meet(&self, other: &Self) -> Option<Self> {
        let union = |a: &[ValueId], b: &[ValueId]| -> Vec<_> {
            a.iter().chain(b.iter().filter(|limit| !a.contains(limit))).copied().collect()
        };
        let (from, before) = (union(&self.from, &other.from), union(&self.before, &other.before));
        let is_empty = from.iter().any(|limit| before.contains(limit));
        (!is_empty).then_some(Self { from, before, value: self.value })
    }
}

/// Remembers its answers, so that all layers share the nodes of one mask.
#[derive(Default)]
pub(super) struct Splitter(HashMap<ValueId, Option<Vec<Piece>>>);

impl Splitter {
    /// The pieces of `mask`, if none of them needs a matrix.
    pub fn split(&mut self, cx: &mut Rewriter, mask: ValueId) -> Option<Vec<Piece>> {
        self.pieces(cx, mask, MAX_DEPTH)
    }

    fn pieces(&mut self, cx: &mut Rewriter, value: ValueId, depth: usize) -> Option<Vec<Piece>> {
        if !is_matrix(cx, value) {
            return Some(vec![Piece::whole(value)]);
        }
        if let Some(known) = self.0.get(&value) {
            return known.clone();
        }
        let found = self.derive(cx, value, depth.checked_sub(1)?).filter(|pieces| {
            pieces.len() <= MAX_PIECES && pieces.iter().all(|piece| !is_matrix(cx, piece.value))
        });
        self.0.insert(value, found.clone());
        found
    }

    fn derive(&mut self, cx: &mut Rewriter, value: ValueId, depth: usize) -> Option<Vec<Piece>> {
        let (op, operands) = cx.producer(value)?;
        let (op, operands, shape) = (op.clone(), operands.to_vec(), cx.ty(value).shape.clone());
        let last = shape.len() - 1;
        if let Op::Binary(function @ (Binary::Less | Binary::LessEqual)) = op
            && let Some(pieces) =
                compare(cx, operands[0], operands[1], function == Binary::LessEqual)
        {
            return Some(pieces);
        }
        let parts = operands.iter().map(|&operand| self.pieces(cx, operand, depth));
        let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
        match op {
            _ if op.is_element_wise() => {
                let parts = parts.into_iter().map(|pieces| split_flags(cx, pieces));
                let parts: Vec<_> = parts.collect::<Option<_>>()?;
                element_wise(cx, &op, &parts)
            }
            Op::Expand(_) => parts.pop(),
            Op::Reshape(_) if is_regrouping(cx, operands[0], value) => {
                let change = |cx: &mut Rewriter, x, _| regroup(cx, x, operands[0], value);
                map(cx, parts.pop()?, change)
            }
            Op::Slice(slice) if slice.steps[last] == 1 => {
                let whole = cx.ty(operands[0]).shape.clone();
                map(cx, parts.pop()?, |cx, x, is_limit| sliced(cx, x, is_limit, &whole, &slice))
            }
            Op::Concat(concat) if concat.axis == last => {
                let lengths = operands.iter().map(|&operand| cx.ty(operand).shape[last]).collect();
                join(cx, parts, lengths, shape[last])
            }
            Op::Pad(pad) if pad.mode == PadMode::Constant => {
                let mut others = pad.before.iter().chain(&pad.after[..last]);
                others.all(|&len| len == Size::ZERO).then_some(())?;
                let lengths = vec![cx.ty(operands[0]).shape[last], pad.after[last]];
                join(cx, parts, lengths, shape[last])
            }
            _ => None,
        }
    }
}

/// Whether `value` may vary along both the queries and the keys.
pub(super) fn is_matrix(cx: &Rewriter, value: ValueId) -> bool {
    cx.ty(value).shape.last_chunk::<2>().is_some_and(|lengths| !lengths.contains(&Size::ONE))
}

fn varies_along_keys(cx: &Rewriter, value: ValueId) -> bool {
    cx.ty(value).shape.last().is_some_and(|&len| len != Size::ONE)
}

/// The truth of a constant with one element.
pub(super) fn truth(cx: &Rewriter, value: ValueId) -> Option<bool> {
    cx.as_scalar(value).map(|scalar| scalar.is_true())
}

/// The pieces of `a < b` or `a <= b`, if that compares positions or their distance.
fn compare(cx: &mut Rewriter, a: ValueId, b: ValueId, or_equal: bool) -> Option<Vec<Piece>> {
    let both_signs = |cx: &mut Rewriter, x| {
        let inner = cx.unary_operand(x, Unary::Abs).and_then(|inner| Linear::of(cx, inner));
        match inner {
            Some(inner) => Some(vec![inner, inner.times(cx, -1)?]),
            None => Some(vec![Linear::of(cx, x)?]),
        }
    };
    let (lows, highs) = (both_signs(cx, a)?, both_signs(cx, b)?);
    let mut sides = |low: Linear, high: Linear| {
        let (limit, holds_before) = low.limit(cx, high, or_equal)?;
        two_sides(cx, limit, holds_before)
    };
    let (function, parts) = match (&lows[..], &highs[..]) {
        (&[low], &[high]) => return sides(low, high),
        (&[low, negated], &[high]) => (Binary::And, [sides(low, high)?, sides(negated, high)?]),
        (&[low], &[high, negated]) => (Binary::Or, [sides(low, high)?, sides(low, negated)?]),
        _ => return None,
    };
    element_wise(cx, &function.into(), &parts)
}

/// A condition that is `holds_before` below `limit`, and the opposite from there on.
fn two_sides(cx: &mut Rewriter, limit: ValueId, holds_before: bool) -> Option<Vec<Piece>> {
    let mut constant = |truth: bool| cx.scalar(ElementType::Bool, i64::from(truth)).ok();
    let before = Piece { before: vec![limit], ..Piece::whole(constant(holds_before)?) };
    Some(vec![before, Piece { from: vec![limit], ..Piece::whole(constant(!holds_before)?) }])
}

/// Turns a flag for each query, such as whether it is padding, into a limit of all keys or none. It
/// can then be combined with a row.
fn split_flags(cx: &mut Rewriter, pieces: Vec<Piece>) -> Option<Vec<Piece>> {
    let [Piece { value, .. }] = pieces[..] else { return Some(pieces) };
    let ty = cx.ty(value);
    let is_column = matches!(ty.shape[..], [.., rows, Size::ONE] if rows != Size::ONE);
    if ty.element != ElementType::Bool || !is_column {
        return Some(pieces);
    }
    let (all, none) = (integer(cx, FAR)?, integer(cx, 0)?);
    let limit = cx.add(Select, &[value, all, none]).ok()?;
    two_sides(cx, limit, true)
}

/// Applies `op` wherever a piece of each operand meets one of each other.
fn element_wise(cx: &mut Rewriter, op: &Op, operands: &[Vec<Piece>]) -> Option<Vec<Piece>> {
    let mut open: Vec<_> = operands[0].iter().map(|it| (it.clone(), vec![it.value])).collect();
    let mut done = Vec::new();
    while let Some((region, values)) = open.pop() {
        let first = truth(cx, values[0]);
        // A constant first operand can make the others irrelevant, which saves pieces.
        let others = match (op, first) {
            (Op::Binary(Binary::And), Some(false)) | (Op::Binary(Binary::Or), Some(true)) => {
                done.push(region);
                continue;
            }
            (Op::Binary(Binary::And | Binary::Or), Some(_)) | (Op::Select(_), Some(true)) => {
                Some(&operands[1])
            }
            (Op::Select(_), Some(false)) => Some(&operands[2]),
            _ => None,
        };
        if let Some(others) = others {
            done.extend(others.iter().filter_map(|other| other.meet(&region)));
        } else if let Some(next) = operands.get(values.len()) {
            let with = |it: &Piece| Some((region.meet(it)?, [&values[..], &[it.value]].concat()));
            open.extend(next.iter().filter_map(with));
        } else {
            done.push(Piece { value: applied(cx, op, values)?, ..region });
        }
    }
    Some(done)
}

/// `op` of `values`. With a slice and numbers it comes before the slice, so that layers which each cut
/// one row to their own keys share it.
fn applied(cx: &mut Rewriter, op: &Op, mut values: Vec<ValueId>) -> Option<ValueId> {
    let rows = Vec::from_iter((0..values.len()).filter(|&at| cx.as_scalar(values[at]).is_none()));
    if let [at] = rows[..]
        && let Some((Op::Slice(slice), &[whole])) = cx.producer(values[at])
        && is_cheap(op)
        && !is_matrix(cx, whole)
        && values.iter().all(|&value| cx.ty(value).rank() <= slice.shape.len())
    {
        let slice = slice.clone();
        values[at] = whole;
        let result = cx.add(op.clone(), &values).ok()?;
        return cx.add(slice, &[result]).ok();
    }
    cx.add(op.clone(), &values).ok()
}

/// Changes each limit and value once. `change` is told whether it is given a limit.
fn map(
    cx: &mut Rewriter,
    mut pieces: Vec<Piece>,
    change: impl Fn(&mut Rewriter, ValueId, bool) -> Option<ValueId>,
) -> Option<Vec<Piece>> {
    let mut changed = HashMap::new();
    for Piece { from, before, value } in &mut pieces {
        let limits = from.iter_mut().chain(before).map(|limit| (limit, true));
        for (x, is_limit) in limits.chain([(value, false)]) {
            let known = changed.get(&(*x, is_limit)).copied();
            let new = known.or_else(|| change(cx, *x, is_limit))?;
            changed.insert((*x, is_limit), new);
            *x = new;
        }
    }
    Some(pieces)
}

/// What becomes of a limit or a value of a mask of shape `whole`, when `slice` is taken of the mask.
fn sliced(
    cx: &mut Rewriter,
    x: ValueId,
    is_limit: bool,
    whole: &[Size],
    slice: &Slice,
) -> Option<ValueId> {
    let (mut shape, last) = (cx.ty(x).shape.clone(), whole.len() - 1);
    let (mut own, skipped) = (Slice::whole(&shape), whole.len().checked_sub(shape.len())?);
    for (axis, len) in shape.iter_mut().enumerate().filter(|(_, len)| **len != Size::ONE) {
        let outer = axis + skipped;
        (*len, own.shape[axis]) = (whole[outer], slice.shape[outer]);
        (own.starts[axis], own.steps[axis]) = (slice.starts[outer], slice.steps[outer]);
    }
    let mut part = x;
    if shape.iter().any(|&len| len != Size::ONE) {
        // A free length may turn out to be 1, and to be broadcast.
        let is_whole = own == Slice::whole(&shape);
        part = expanded(cx, x, shape)?;
        if !is_whole {
            part = cx.add(own, &[part]).ok()?;
        }
    }
    if !is_limit {
        return Some(part);
    }
    let start = cx.size_scalar(slice.starts[last]).ok()?;
    let limit = cx.binary(Binary::Sub, part, start).ok()?;
    open_ended(cx, limit, slice.shape[last])
}

/// Puts masks of these `lengths` side by side along the keys, and cuts the whole to `total`.
fn join(
    cx: &mut Rewriter,
    parts: Vec<Vec<Piece>>,
    lengths: Vec<Size>,
    total: Size,
) -> Option<Vec<Piece>> {
    let (mut joined, mut start, mut border, count) = (Vec::new(), Size::ZERO, None, parts.len());
    for (index, (pieces, len)) in parts.into_iter().zip(lengths).enumerate() {
        let end = cx.sizes().add(start, len);
        let mut moved = map(cx, pieces, |cx, x, is_limit| {
            if is_limit {
                let start = cx.size_scalar(start).ok()?;
                let limit = cx.binary(Binary::Add, x, start).ok()?;
                return open_ended(cx, limit, total);
            }
            if varies_along_keys(cx, x) { padded(cx, x, [start, len, total]) } else { Some(x) }
        })?;
        let next = cx.size_scalar(end).ok()?;
        let next = open_ended(cx, next, total).filter(|_| index + 1 < count);
        for piece in &mut moved {
            piece.from.extend(border);
            piece.before.extend(next);
        }
        joined.extend(moved);
        (start, border) = (end, next);
    }
    Some(joined)
}

/// A row of `total` keys, of which `len` from `start` on are those of `row`.
fn padded(cx: &mut Rewriter, row: ValueId, [start, len, total]: [Size; 3]) -> Option<ValueId> {
    let (mut ty, last) = (cx.ty(row).clone(), cx.ty(row).rank() - 1);
    ty.shape[last] = len;
    let (mut before, mut after) = (vec![Size::ZERO; last + 1], vec![Size::ZERO; last + 1]);
    let end = cx.sizes().add(start, len);
    (before[last], after[last]) = (start, cx.sizes().sub(total, end));
    let (row, zero) = (expanded(cx, row, ty.shape)?, cx.scalar(ty.element, 0_i64).ok()?);
    cx.add(Pad { mode: PadMode::Constant, before, after }, &[row, zero]).ok()
}

/// `x` with exactly this shape, to which it is known to broadcast.
pub(super) fn expanded(cx: &mut Rewriter, x: ValueId, shape: Vec<Size>) -> Option<ValueId> {
    if cx.ty(x).shape == shape {
        return Some(x);
    }
    let wide = cx.add(Expand { shape: shape.clone() }, &[x]).ok()?;
    cx.reshape(wide, shape).ok()
}
