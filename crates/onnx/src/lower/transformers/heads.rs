//! Scaled dot-product attention, which every attention operator lowers to.
//!
//! Queries, keys and values are `[batch, heads, tokens, head size]` here.

use bayplan_graph::ops::{Binary, Concat, Expand, MatMul, Reduction, Select, Softmax, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use crate::lower::Lowered;
use crate::lower::arrays::{number, reduce, widen};
use crate::lower::operands::{require_broadcast, shape_of, with_shape};

/// Turns `[batch, tokens, heads * head size]` into `[batch, heads, tokens, head size]`.
pub(crate) fn split_heads(b: &mut Builder, x: ValueId, name: &str, heads: Size) -> Lowered {
    let [batch, tokens, hidden] = shape_of(b, x, name)?;
    let head_size = b.sizes().floor_div(hidden, heads);
    let whole = b.sizes().mul(heads, head_size);
    b.require("the hidden size and that of the heads", hidden, Relation::Equal, whole)?;
    let x = b.reshape(x, vec![batch, tokens, heads, head_size])?;
    b.transpose(x, &[0, 2, 1, 3])
}

/// Undoes [`split_heads`].
pub(crate) fn merge_heads(b: &mut Builder, x: ValueId) -> Lowered {
    let [batch, heads, tokens, head_size] = shape_of(b, x, "heads")?;
    let (x, hidden) = (b.transpose(x, &[0, 2, 1, 3])?, b.sizes().mul(heads, head_size));
    b.reshape(x, vec![batch, tokens, hidden])
}

/// The keys and values that queries attend to.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub key: ValueId,
    pub value: ValueId,
}

impl Memory {
    /// A cache's two inputs, which must both be given or both be absent.
    pub fn past(key: Option<ValueId>, value: Option<ValueId>) -> Lowered<Option<Self>> {
        ensure!(key.is_some() == value.is_some(), "`past_key` and `past_value` go together");
        Ok(key.zip(value).map(|(key, value)| Self { key, value }))
    }

    pub fn tokens(self, b: &Builder) -> Lowered<Size> {
        shape_of(b, self.key, "key").map(|[_, _, tokens, _]| tokens)
    }

    /// These tokens appended to `past`, and how many tokens that has.
    pub fn after(self, b: &mut Builder, past: Option<Self>) -> Lowered<(Self, Size)> {
        let Some(past) = past else { return Ok((self, Size::ZERO)) };
        let len = past.tokens(b)?;
        let mut append = |old, new, name| {
            let [batch, heads, _, head_size] = shape_of(b, new, name)?;
            let old = with_shape(b, old, name, &[batch, heads, len, head_size])?;
            b.add(Concat { axis: 2 }, &[old, new])
        };
        let key = append(past.key, self.key, "past_key")?;
        Ok((Self { key, value: append(past.value, self.value, "past_value")? }, len))
    }
}

#[derive(Default)]
pub(crate) struct Attention {
    /// The default is one over the root of the head size.
    pub scale: Option<f64>,
    /// If positive, scores are squeezed to within this of zero, before the masks.
    pub softcap: f64,
    /// Added to the scores. A query whose every key they make minus infinity gives zeros.
    pub masks: Vec<ValueId>,
    /// For each head, a further score that takes part in the softmax and has no value.
    pub sinks: Option<ValueId>,
    /// The type that the softmax reads and writes, if not that of the scores.
    pub softmax_element: Option<ElementType>,
}

/// The result and the stages before it, in at least `f32`. What nothing reads is never computed.
pub(crate) struct Attended {
    pub scaled: ValueId,
    pub capped: ValueId,
    pub masked: ValueId,
    pub weights: ValueId,
    pub output: ValueId,
}

impl Attention {
    /// Several query heads may share each head of `memory`.
    pub fn attend(&self, b: &mut Builder, query: ValueId, memory: Memory) -> Lowered<Attended> {
        let [batch, heads, queries, head_size] = shape_of(b, query, "query")?;
        let [_, shared_heads, keys, _] = shape_of(b, memory.key, "key")?;
        let [.., value_size] = shape_of::<4>(b, memory.value, "value")?;
        let key = with_shape(b, memory.key, "key", &[batch, shared_heads, keys, head_size])?;
        let value = with_shape(b, memory.value, "value", &[batch, shared_heads, keys, value_size])?;
        ensure!(b.ty(query).element.is_float(), "expected floats, found {}", b.ty(query));
        let (query, key, value) = (widen(b, query)?, widen(b, key)?, widen(b, value)?);

        // Heads that share their keys get an axis of their own, along which the keys broadcast.
        b.require("the number of key heads", shared_heads, Relation::AtLeast, Size::ONE)?;
        let group = b.sizes().floor_div(heads, shared_heads);
        let grouped = b.sizes().mul(group, shared_heads);
        b.require("the query heads and those in whole groups", heads, Relation::Equal, grouped)?;

        let query = b.reshape(query, vec![batch, shared_heads, group, queries, head_size])?;
        let key = b.reshape(key, vec![batch, shared_heads, Size::ONE, keys, head_size])?;
        let value = b.reshape(value, vec![batch, shared_heads, Size::ONE, keys, value_size])?;
        let key = b.transpose(key, &[0, 1, 2, 4, 3])?;
        let products = b.add(MatMul::default(), &[query, key])?;
        let scaled = self.apply_scale(b, products, head_size)?;
        let scaled = b.reshape(scaled, vec![batch, heads, queries, keys])?;
        let capped = self.cap(b, scaled)?;
        let mask = self.total_mask(b, capped)?;
        let masked = mask.map_or(Ok(capped), |mask| b.binary(Binary::Add, capped, mask))?;
        let weights = self.softmax(b, masked)?;

        let stacked = b.reshape(weights, vec![batch, shared_heads, group, queries, keys])?;
        let stacked = b.cast(stacked, b.ty(value).element)?;
        let output = b.add(MatMul::default(), &[stacked, value])?;
        let output = b.reshape(output, vec![batch, heads, queries, value_size])?;
        let (weights, output) = (clear_blind(b, weights, mask)?, clear_blind(b, output, mask)?);
        Ok(Attended { scaled, capped, masked, weights, output })
    }

    fn apply_scale(&self, b: &mut Builder, products: ValueId, head_size: Size) -> Lowered {
        if let Some(scale) = self.scale {
            return b.binary_scalar(Binary::Mul, products, scale);
        }
        let size = number(b, head_size, b.ty(products).element)?;
        let root = b.unary(Unary::Sqrt, size)?;
        let scale = b.unary(Unary::Reciprocal, root)?;
        b.binary(Binary::Mul, products, scale)
    }

    fn cap(&self, b: &mut Builder, scores: ValueId) -> Lowered {
        ensure!(self.softcap >= 0.0, "`softcap` is {}, but cannot be negative", self.softcap);
        if self.softcap == 0.0 {
            return Ok(scores);
        }
        let relative = b.binary_scalar(Binary::Div, scores, self.softcap)?;
        let squeezed = b.unary(Unary::Tanh, relative)?;
        b.binary_scalar(Binary::Mul, squeezed, self.softcap)
    }

    /// The masks are summed first, since they are usually much smaller than the scores.
    fn total_mask(&self, b: &mut Builder, scores: ValueId) -> Lowered<Option<ValueId>> {
        let ty = b.ty(scores).clone();
        self.masks.iter().try_fold(None, |total, &mask| {
            require_broadcast(b, mask, "mask", &ty.shape)?;
            let mask = b.cast(mask, ty.element)?;
            total.map_or(Ok(mask), |total| b.binary(Binary::Add, total, mask)).map(Some)
        })
    }

    fn softmax(&self, b: &mut Builder, mut scores: ValueId) -> Lowered {
        let [batch, heads, queries, keys] = shape_of(b, scores, "scores")?;
        let element = b.ty(scores).element;
        if let Some(sinks) = self.sinks {
            let sinks = b.cast(sinks, element)?;
            let sinks = b.reshape(sinks, vec![heads, Size::ONE, Size::ONE])?;
            let sinks =
                b.add(Expand { shape: vec![batch, heads, queries, Size::ONE] }, &[sinks])?;
            scores = b.add(Concat { axis: 3 }, &[scores, sinks])?;
        }
        let scores = b.cast(scores, self.softmax_element.unwrap_or(element))?;
        let weights = b.add(Softmax { log: false }, &[scores])?;
        let weights = b.cast(weights, element)?;
        b.narrow(weights, 3, Size::ZERO, keys)
    }
}

/// Zeroes the rows of `x` whose query sees no key, where the softmax has given NaN.
fn clear_blind(b: &mut Builder, x: ValueId, mask: Option<ValueId>) -> Lowered {
    let Some(mask) = mask else { return Ok(x) };
    let best = reduce(b, Reduction::Max, mask, b.ty(mask).rank().checked_sub(1))?;
    let is_blind = b.binary_scalar(Binary::Equal, best, f64::NEG_INFINITY)?;
    let (shape, zero) = (b.ty(x).shape.clone(), b.scalar(b.ty(x).element, 0.0)?);
    let cleared = b.add(Select, &[is_blind, zero, x])?;
    b.reshape(cleared, shape)
}
