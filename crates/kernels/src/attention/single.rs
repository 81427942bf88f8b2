//! One query at a time, as in decoding, where the time goes into reading the keys and values.

use fearless_simd::prelude::*;

use super::{Attention, Head, Matrix};
use crate::functions::exp_of_negative;
use crate::prefetch::prefetch_range;
use crate::vector::{self, WIDE, Wide, load, splat};

/// The processor does not foresee rows that lie apart, as those of a cache that grows in place do.
const ROWS_AHEAD: usize = 16;

impl Attention {
    /// The elements of a query, a key and a value must be next to each other.
    #[inline(always)]
    pub(super) fn attend_once<S: Simd>(
        &self,
        simd: S,
        head: &Head<'_>,
        query: usize,
        scores: &mut [f32],
        output: &mut [f32],
    ) {
        let own = &head.queries.from(query, 0).data[..self.depth];
        for (key, score) in scores.iter_mut().enumerate() {
            fetch_ahead(head.keys, key, 0, self.depth);
            *score = match head.hidden {
                Some(hidden) if hidden.get(query, key) != 0 => self.fill,
                _ => self.scale * dot(simd, own, &head.keys.from(key, 0).data[..self.depth]),
            } + head.mask.map_or(0.0, |mask| mask.get(query, key));
        }
        let max = vector::max(simd, scores);
        vector::map(
            simd,
            crate::Operand::Output,
            scores,
            #[inline(always)]
            |score| exp_of_negative(simd, score - max),
        );
        let total = vector::sum(
            simd,
            scores,
            #[inline(always)]
            |weight| weight,
        );

        if self.clears && total.is_nan() {
            return output.fill(0.0);
        }
        let share = total.recip() as f32;
        let done = weigh::<S, 4>(simd, head, scores, share, 0, output);
        let done = weigh::<S, 1>(simd, head, scores, share, done, output);
        for (column, element) in output.iter_mut().enumerate().skip(done) {
            let terms =
                scores.iter().enumerate().map(|(key, it)| it * head.values.get(key, column));
            *element = terms.sum::<f32>() * share;
        }
    }
}

#[inline(always)]
fn fetch_ahead(matrix: Matrix<'_, f32>, row: usize, column: usize, len: usize) {
    let start = (row + ROWS_AHEAD) * matrix.strides[0] + column;
    prefetch_range(matrix.data, start..start + len);
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<WIDE>(), b.as_chunks::<WIDE>());
    let mut sum = splat(simd, 0.0);
    for (&a, &b) in a.iter().zip(b) {
        sum = Wide::load_array(simd, a).mul_add(Wide::load_array(simd, b), sum);
    }
    a_rest.iter().zip(b_rest).fold(sum.reduce_sum(), |sum, (a, b)| sum + a * b)
}

/// Sums the weighted values from `column` on, `N` vectors at a time. Returns where it stopped.
#[inline(always)]
fn weigh<S: Simd, const N: usize>(
    simd: S,
    head: &Head<'_>,
    weights: &[f32],
    share: f32,
    mut column: usize,
    output: &mut [f32],
) -> usize {
    while column + N * WIDE <= output.len() {
        let mut sums = [splat(simd, 0.0); N];
        for (key, &weight) in weights.iter().enumerate() {
            fetch_ahead(head.values, key, column, N * WIDE);
            let value = &head.values.from(key, column).data[..N * WIDE];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load::<S, Wide<S>>(simd, value, index * WIDE).mul_add(weight, *sum);
            }
        }
        for sum in sums {
            (sum * share).store_slice(&mut output[column..][..WIDE]);
            column += WIDE;
        }
    }
    column
}
