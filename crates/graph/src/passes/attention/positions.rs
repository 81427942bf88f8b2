//! Recognises integers that count along the keys, from which exporters compute causal masks.

use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::ReadScalars;

use crate::ops::{Binary, Select, Unary};
use crate::passes::patterns::both_orders;
use crate::passes::rewrite::Rewriter;
use crate::{Op, Size, ValueId};

/// The most nodes behind one side of a comparison.
const MAX_DEPTH: usize = 10;

/// A position beyond any tensor's last key. A few of these can be summed without overflow.
pub(super) const FAR: i64 = 1 << 60;

/// A value that equals `base + slope * key`, where `key` counts along the last axis.
#[derive(Clone, Copy)]
pub(super) struct Linear {
    /// A column, with an element for each query or one for all.
    base: ValueId,
    slope: i64,
    /// How far `key` counts. If that turns out to be 1, it is 0 for every key.
    len: Size,
}

impl Linear {
    pub fn of(cx: &mut Rewriter, value: ValueId) -> Option<Self> {
        Self::within(cx, value, MAX_DEPTH)
    }

    fn within(cx: &mut Rewriter, value: ValueId, depth: usize) -> Option<Self> {
        let (ty, depth) = (cx.ty(value).clone(), depth.checked_sub(1)?);
        matches!(ty.element, ElementType::I32 | ElementType::I64).then_some(())?;
        let Some(&len) = ty.shape.last().filter(|&&len| len != Size::ONE) else {
            return Some(Self {
                base: cx.cast(value, ElementType::I64).ok()?,
                slope: 0,
                len: Size::ONE,
            });
        };
        let Some((op, operands)) = cx.producer(value) else {
            return is_row(&ty.shape).then(|| Self::of_constant(cx, value, len))?;
        };
        let (op, operands) = (op.clone(), operands.to_vec());
        let operand = |cx: &mut Rewriter, at: usize| Self::within(cx, operands[at], depth);
        match op {
            Op::Iota(_) => Some(Self { base: integer(cx, 0)?, slope: 1, len }),
            Op::Cast(_) | Op::Expand(_) => operand(cx, 0),
            Op::Unary(Unary::Neg) => operand(cx, 0)?.times(cx, -1),
            Op::Binary(function @ (Binary::Add | Binary::Sub)) => {
                let (a, b) = (operand(cx, 0)?, operand(cx, 1)?);
                a.combine(cx, function, b)
            }
            Op::Binary(Binary::Mul) => {
                let mut orders = both_orders([operands[0], operands[1]]).into_iter();
                let (x, factor) = orders.find_map(|(x, other)| Some((x, cx.as_scalar(other)?)))?;
                Self::within(cx, x, depth)?.times(cx, factor.to_int().try_into().ok()?)
            }
            Op::Reshape(_) if is_row(&ty.shape) && is_row(&cx.ty(operands[0]).shape) => {
                let row = operand(cx, 0)?;
                Some(Self { base: cx.reshape(row.base, Vec::new()).ok()?, ..row })
            }
            Op::Slice(slice) if is_row(&ty.shape) && is_row(&cx.ty(operands[0]).shape) => {
                let whole = cx.ty(operands[0]).shape.last().copied();
                let row = operand(cx, 0).filter(|row| Some(row.len) == whole)?;
                let (&start, &step) = slice.starts.last().zip(slice.steps.last())?;
                let skipped = cx.sizes().mul(start, Size::Fixed(row.slope));
                let skipped = cx.size_scalar(skipped).ok()?;
                let base = cx.binary(Binary::Add, row.base, skipped).ok()?;
                Some(Self { base, slope: row.slope.checked_mul(step)?, len })
            }
            _ => None,
        }
    }

    /// A short range of a fixed length has been folded into a constant.
    fn of_constant(cx: &mut Rewriter, row: ValueId, len: Size) -> Option<Self> {
        let constant = cx.as_constant(row)?.aligned().ok()?;
        let view = constant.view().ok().filter(|view| view.len() > 1)?;
        let at = |index: usize| view.get(index).to_int();
        let (first, slope) = (at(0), at(1) - at(0));
        (1..view.len()).all(|index| at(index) - at(index - 1) == slope).then_some(())?;
        Some(Self {
            base: integer(cx, first.try_into().ok()?)?,
            slope: slope.try_into().ok()?,
            len,
        })
    }

    pub fn times(self, cx: &mut Rewriter, factor: i64) -> Option<Self> {
        if factor == 1 {
            return Some(self);
        }
        let base = cx.binary_scalar(Binary::Mul, self.base, factor).ok()?;
        Some(Self { base, slope: self.slope.checked_mul(factor)?, ..self })
    }

    /// The sum or the difference, if at most one of the two counts along the keys.
    fn combine(self, cx: &mut Rewriter, function: Binary, other: Self) -> Option<Self> {
        let (slope, len) = match (self.slope, other.slope) {
            (slope, 0) => (slope, self.len),
            (0, slope) if function == Binary::Add => (slope, other.len),
            (0, slope) => (slope.checked_neg()?, other.len),
            _ => return None,
        };
        Some(Self { base: cx.binary(function, self.base, other.base).ok()?, slope, len })
    }

    /// The limit at which `self < other`, or `self <= other`, changes its truth, and whether it holds
    /// for the keys before that limit.
    pub fn limit(self, cx: &mut Rewriter, other: Self, or_equal: bool) -> Option<(ValueId, bool)> {
        // Models use the largest integer for "no limit", which must not wrap.
        let mut bounded = |it: Self| {
            let base = cx.binary_scalar(Binary::Min, it.base, FAR).ok()?;
            Some(Self { base: cx.binary_scalar(Binary::Max, base, -FAR).ok()?, ..it })
        };
        let (low, high) = (bounded(self)?, bounded(other)?);
        let (gap, holds_before) = match low.slope.checked_sub(high.slope)? {
            1 => (high.combine(cx, Binary::Sub, low)?, true),
            -1 => (low.combine(cx, Binary::Sub, high)?, false),
            _ => return None,
        };
        let limit = cx.binary_scalar(Binary::Add, gap.base, i64::from(or_equal == holds_before));
        Some((open_ended(cx, limit.ok()?, gap.len)?, holds_before))
    }
}

/// `limit`, moved to [`FAR`] where it lies beyond all of `len` keys. It then stays right if `len`
/// turns out to be 1, and the one key is broadcast to many.
pub(super) fn open_ended(cx: &mut Rewriter, limit: ValueId, len: Size) -> Option<ValueId> {
    if len.fixed().is_some_and(|len| len > 1) {
        return Some(limit);
    }
    let (len, far) = (cx.size_scalar(len).ok()?, integer(cx, FAR)?);
    let is_inside = cx.binary(Binary::Less, limit, len).ok()?;
    cx.add(Select, &[is_inside, limit, far]).ok()
}

/// A limit that parts the keys of an attention with these `operands` as `limit` does, and does not
/// depend on their number. Each layer cuts the mask to its own cache, and can then share its limits.
pub(super) fn among_keys(
    cx: &mut Rewriter,
    limit: ValueId,
    operands: &[ValueId],
) -> Option<ValueId> {
    let (Op::Select(_), &[is_inside, plain, far]) = cx.producer(limit)? else { return None };
    let [compared, len] = cx.binary_operands(is_inside, Binary::Less)?;
    let (Op::SizeList(list), _) = cx.producer(len)? else { return None };
    let &[len] = &list.values[..] else { return None };
    let is_open_ended = compared == plain
        && cx.ty(plain) == cx.ty(limit)
        && cx.as_scalar(far)?.to_int() == FAR.into();
    is_open_ended.then_some(())?;
    let from_end = |operand: ValueId, back| cx.ty(operand).shape.iter().nth_back(back).copied();
    let (values, keys) = (from_end(operands[2], 1)?, from_end(operands[1], 0)?);
    // A longer mask could broadcast a single key.
    let is_alike =
        |&mask: &ValueId| from_end(mask, 0).is_none_or(|it| it == len || it == Size::ONE);
    let keys = operands[3..].iter().all(is_alike).then_some(keys);
    match keys.into_iter().chain([values]).try_fold(len, |len, it| cx.sizes().uncapped(len, it)) {
        None => Some(plain),
        Some(wider) => (wider != len).then(|| open_ended(cx, plain, wider))?,
    }
}

pub(super) fn integer(cx: &mut Rewriter, value: i64) -> Option<ValueId> {
    cx.scalar(ElementType::I64, value).ok()
}

fn is_row(shape: &[Size]) -> bool {
    shape.iter().rev().skip(1).all(|&len| len == Size::ONE)
}
