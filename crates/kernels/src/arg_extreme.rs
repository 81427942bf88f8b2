//! Finds the greatest or least element along the middle axis of `[outer, len, inner]`.

use std::hint::select_unpredictable;

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use crate::Cpu;
use crate::element::Element;
use crate::isa::{autovectorize, vectorize};
use crate::threads::CHUNK;
use crate::vector::{self, WIDE, Wide, load};

/// NaN neither beats nor is beaten, so it is found only where it comes first.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub least: bool,
    /// Whether a tie goes to the last index.
    pub last: bool,
    /// At least 1.
    pub len: usize,
    pub inner: usize,
}

impl Search {
    pub fn run(self, cpu: &Cpu, input: &[f32], output: &mut [i64]) {
        let Self { len, inner, .. } = self;
        if inner == 1 && len < WIDE {
            return cpu.threads.for_each_chunk(output, CHUNK, |start, chunk| {
                let rows = &input[start * len..];
                // With a length that is known here, the vectors go across the rows.
                autovectorize!(
                    cpu.isa,
                    match len {
                        2 => self.in_short_rows(rows, 2, chunk),
                        3 => self.in_short_rows(rows, 3, chunk),
                        4 => self.in_short_rows(rows, 4, chunk),
                        _ => self.in_short_rows(rows, len, chunk),
                    }
                );
            });
        }
        let chunk_len = (4 * CHUNK).div_ceil(len).next_multiple_of(inner.clamp(1, WIDE));
        cpu.threads.for_each_chunk(output, chunk_len, |mut position, mut rest| {
            while !rest.is_empty() {
                let (outer, column) = (position / inner, position % inner);
                let width = WIDE.min(inner - column).min(rest.len());
                let (found, after) = rest.split_at_mut(width);
                let values = &input[outer * len * inner..][column..len * inner];
                if width == WIDE && u32::try_from(len).is_ok() {
                    vectorize!(cpu.isa, |simd| self.in_columns(simd, values, found));
                } else if inner == 1 && len >= WIDE {
                    found[0] = vectorize!(cpu.isa, |simd| self.in_row(simd, values)) as i64;
                } else {
                    for (column, found) in found.iter_mut().enumerate() {
                        *found = self.in_column(&values[column..]) as i64;
                    }
                }
                (position, rest) = (position + width, after);
            }
        });
    }

    /// The same for any type. It finds the extreme value, and then where it is.
    pub fn run_plain<T: Element>(self, cpu: &Cpu, input: &[T], output: &mut [i64]) {
        let Self { len, inner, least, last } = self;
        cpu.threads.for_each_chunk(output, (4 * CHUNK).div_ceil(len), |start, chunk| {
            let (mut plane, mut column) = (start / inner * len * inner, start % inner);
            autovectorize!(
                cpu.isa,
                for found in chunk {
                    let values = &input[plane..][column..len * inner];
                    let greater = |best, next| if next > best { next } else { best };
                    let lesser = |best, next| if next < best { next } else { best };
                    let extreme = match (inner, least) {
                        (1, false) => values.iter().copied().fold(values[0], greater),
                        (1, true) => values.iter().copied().fold(values[0], lesser),
                        (_, false) => {
                            values.iter().step_by(inner).copied().fold(values[0], greater)
                        }
                        (_, true) => values.iter().step_by(inner).copied().fold(values[0], lesser),
                    };
                    let (mut indices, is_it) =
                        (0..len, |index: &usize| values[index * inner] == extreme);
                    *found = if last { indices.rfind(is_it) } else { indices.find(is_it) }
                        .unwrap_or(0) as i64;
                    (plane, column) = if column + 1 < inner {
                        (plane, column + 1)
                    } else {
                        (plane + len * inner, 0)
                    };
                }
            );
        });
    }

    /// The factor that makes the wanted element the greatest.
    #[inline(always)]
    fn sign(self) -> f32 {
        if self.least { -1.0 } else { 1.0 }
    }

    #[inline(always)]
    fn in_short_rows(self, rows: &[f32], len: usize, found: &mut [i64]) {
        for (found, row) in found.iter_mut().zip(rows.chunks_exact(len)) {
            let mut best = (row[0] * self.sign(), 0);
            for (index, x) in (1_i32..).zip(&row[1..]) {
                let next = x * self.sign();
                let wins = (next > best.0) | (self.last & (next == best.0));
                best = (best.0.max(next), select_unpredictable(wins, index, best.1));
            }
            *found = if row[0].is_nan() { 0 } else { best.1.into() };
        }
    }

    fn in_column(self, values: &[f32]) -> usize {
        let candidates = values.iter().step_by(self.inner).map(|x| x * self.sign()).enumerate();
        let best = candidates.reduce(|best, next| {
            if next.1 > best.1 || (self.last && next.1 == best.1) { next } else { best }
        });
        best.map_or(0, |(index, _)| index)
    }

    #[inline(always)]
    fn in_columns<S: Simd>(self, simd: S, values: &[f32], found: &mut [i64]) {
        let mut best = load::<S, Wide<S>>(simd, values, 0) * self.sign();
        let mut indices = u32x16::splat(simd, 0);
        for index in 1..self.len {
            let next = load::<S, Wide<S>>(simd, values, index * self.inner) * self.sign();
            let wins = if self.last { next.simd_ge(best) } else { next.simd_gt(best) };
            best = wins.select(next, best);
            indices = wins.select(u32x16::splat(simd, index as u32), indices);
        }
        found.iter_mut().zip(indices.to_array()).for_each(|(found, index)| *found = index.into());
    }

    /// Finds the extreme value, and then where it is.
    #[inline(always)]
    fn in_row<S: Simd>(self, simd: S, row: &[f32]) -> usize {
        if row[0].is_nan() {
            return 0;
        }
        let greatest = vector::fold(
            simd,
            row,
            f32::NEG_INFINITY,
            #[inline(always)]
            |x| (x * self.sign()).max_precise(f32::NEG_INFINITY),
            #[inline(always)]
            |a, b| a.max(b),
        );
        let extreme = greatest.reduce_max() * self.sign();
        let last_start = row.len() - WIDE;
        for passed in (0..row.len()).step_by(WIDE).map(|passed| passed.min(last_start)) {
            let start = if self.last { last_start - passed } else { passed };
            let hits = load::<S, Wide<S>>(simd, row, start).simd_eq(extreme).to_bitmask();
            if hits != 0 {
                return start
                    + if self.last { hits.ilog2() } else { hits.trailing_zeros() } as usize;
            }
        }
        unreachable!("the extreme is one of the row's elements")
    }
}
