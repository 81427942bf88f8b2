//! Makes the codes of a layer's result from its sums.

use fearless_simd::prelude::*;

use crate::vector::{Native, lanes};

/// A code is `round((sum + bias) * factor + offset) + zero`, within `range`. Each list has one
/// element for all columns, or one for each. All numbers are finite.
#[derive(Clone, Copy, Debug)]
pub struct Requantise<'a> {
    pub biases: &'a [i32],
    pub factors: &'a [f32],
    pub offsets: &'a [f32],
    pub zero: f32,
    pub range: [f32; 2],
}

/// Adding this rounds to an integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// The numbers with which steps are rounded to codes, worked out once.
#[derive(Clone, Copy)]
pub(crate) struct Coder {
    range: [f32; 2],
    shift: i32,
    lowered: i8,
}

impl Requantise<'_> {
    #[inline(always)]
    pub(crate) fn coder(&self) -> Coder {
        let ([low, high], zero) = (self.range, self.zero);
        // Saturating is the quick way to narrow, so `u8` goes through the range of `i8`.
        let lowered = if high > 127.0 { 128 } else { 0 };
        let shift = zero as i32 - lowered - ROUNDER.to_bits() as i32;
        Coder { range: [low - zero, high - zero], shift, lowered: lowered as i8 }
    }
}

impl Coder {
    /// Stores the codes of two vectors of `steps`, which have had their factors and offsets, or as
    /// many as fit.
    #[inline(always)]
    pub fn store<S: Simd>(self, simd: S, steps: [Native<S>; 2], codes: &mut [u8]) {
        let Self { range: [low, high], shift, lowered } = self;
        let near = (steps[0].max(low).min(high) + ROUNDER).bitcast::<S::i32s>();
        let far = (steps[1].max(low).min(high) + ROUNDER).bitcast::<S::i32s>();
        let pairs = (near + shift).saturating_narrow(far + shift);
        let bytes = pairs.saturating_narrow(pairs) ^ lowered;
        let bytes: &[u8] = &bytemuck::cast_slice(bytes.as_slice())[..2 * lanes(simd)];
        match codes.get_mut(..2 * lanes(simd)) {
            Some(whole) => whole.copy_from_slice(bytes),
            None => codes.copy_from_slice(&bytes[..codes.len()]),
        }
    }
}

/// The two vectors from `column` on, where `values` has one element for all columns or for each.
#[inline(always)]
pub(crate) fn per_column<S: Simd, V: SimdBase<S, Element: Default>, T: Copy>(
    simd: S,
    values: &[T],
    column: usize,
    convert: impl Fn(T) -> V::Element,
) -> [V; 2] {
    if let &[value] = values {
        return [V::splat(simd, convert(value)); 2];
    }
    let mut lanes = [V::Element::default(); 32];
    let lanes = &mut lanes[..2 * V::LEN];
    match values.get(column..column + 2 * V::LEN) {
        // A length that the compiler knows makes this a few moves.
        Some(whole) => lanes.iter_mut().zip(whole).for_each(|(lane, &it)| *lane = convert(it)),
        None => lanes.iter_mut().zip(&values[column..]).for_each(|(lane, &it)| *lane = convert(it)),
    }
    [V::from_slice(simd, &lanes[..V::LEN]), V::from_slice(simd, &lanes[V::LEN..])]
}
