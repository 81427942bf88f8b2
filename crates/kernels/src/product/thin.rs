//! Strips of so few columns that a panel's vectors would be mostly empty. Here the vectors lie along
//! the depth instead, and their lanes are added at the end.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::blocking::{BLOCK_DEPTH, DepthBlock, Shape};
use super::tile::Strip;
use crate::quantised_tile::with_constant;
use crate::vector::{Native, lanes, load_unchecked};

const MAX_COLUMNS: usize = 4;
/// With less depth, adding the lanes takes longer than they save.
const LEAST_DEPTH: usize = 32;
const ROWS: usize = 3;

impl Shape {
    pub(super) fn is_thin(&self, (_, depth): &DepthBlock) -> bool {
        self.columns <= MAX_COLUMNS && depth.len() >= LEAST_DEPTH
    }
}

impl Strip {
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the shape must be thin.
    pub(super) unsafe fn run_thin<S: Simd>(self, simd: S) {
        let run =
            with_constant!(self.columns, [1, 2, 3, 4], |COLUMNS| Self::run_columns::<S, COLUMNS>
                as unsafe fn(Self, S));
        // SAFETY: the caller vouches for the strip.
        unsafe { run(self, simd) };
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the strip must have `COLUMNS`.
    unsafe fn run_columns<S: Simd, const COLUMNS: usize>(mut self, simd: S) {
        let mut weights = [[0.0; BLOCK_DEPTH]; COLUMNS];
        for k in 0..self.segments.len() * self.depth.len() {
            for (column, weights) in weights.iter_mut().enumerate() {
                // SAFETY: the panel's block has a row for each step of each segment.
                weights[k] = unsafe { *self.panel.add(k * self.panel_step + column) };
            }
        }
        // SAFETY: a bias has the strip's columns.
        let bias =
            self.bias.map_or([-0.0; COLUMNS], |it| unsafe { it.cast::<[f32; COLUMNS]>().read() });
        simd.vectorize(
            #[inline(always)]
            || {
                for top in (0..self.rows).step_by(ROWS) {
                    // A last tile that is short takes its last row again.
                    let rows = std::array::from_fn(|row| (top + row).min(self.rows - 1));
                    // SAFETY: those are rows of the strip, for which the caller vouches.
                    let totals = unsafe { self.dot_products(simd, rows, &weights) };
                    for totals in totals.into_iter().take(self.rows - top) {
                        // SAFETY: the output has moved on to that row.
                        unsafe { self.store_few(totals, bias) };
                        self.skip_rows(1);
                    }
                }
            },
        );
    }

    /// # Safety
    ///
    /// The table must be valid, and have the `rows`.
    #[inline(always)]
    unsafe fn dot_products<S: Simd, const COLUMNS: usize>(
        &self,
        simd: S,
        rows: [usize; ROWS],
        weights: &[[f32; BLOCK_DEPTH]; COLUMNS],
    ) -> [[f32; COLUMNS]; ROWS] {
        let mut sums = [[Native::<S>::splat(simd, 0.0); COLUMNS]; ROWS];
        let (len, mut totals) = (self.depth.len(), [[0.0; COLUMNS]; ROWS]);
        let whole = len - len % lanes(simd);
        for (segment, first) in self.segments.clone().zip((0..).step_by(len)) {
            // SAFETY: the table has this segment for each row, and it reaches to the depth's end.
            // `weights` has all of the block's steps.
            unsafe {
                let rows = rows.map(|row| self.segment(row, segment).add(self.depth.start));
                for k in (0..whole).step_by(lanes(simd)) {
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let values = load_unchecked(simd, row.add(k));
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            let weights = load_unchecked(simd, weights.as_ptr().add(first + k));
                            *sum = values.mul_add(weights, *sum);
                        }
                    }
                }
            }
        }
        // Apart from the loop above, whose sums then stay in registers.
        for (segment, first) in
            self.segments.clone().zip((0..).step_by(len)).filter(|_| whole < len)
        {
            for (totals, row) in totals.iter_mut().zip(rows) {
                // SAFETY: as above.
                let values = unsafe {
                    std::slice::from_raw_parts(
                        self.segment(row, segment).add(self.depth.start),
                        len,
                    )
                };
                for (total, weights) in totals.iter_mut().zip(weights) {
                    *total += (whole..len).map(|k| values[k] * weights[first + k]).sum::<f32>();
                }
            }
        }
        for (totals, sums) in totals.iter_mut().zip(sums) {
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += sum.reduce_sum();
            }
        }
        totals
    }

    /// Finishes the strip's first row.
    ///
    /// # Safety
    ///
    /// The output and the addend must be valid for that row.
    #[inline(always)]
    unsafe fn store_few<const COLUMNS: usize>(&self, totals: [f32; COLUMNS], bias: [f32; COLUMNS]) {
        // SAFETY: the caller vouches for the row.
        let read = |it: *const f32| unsafe { it.cast::<[f32; COLUMNS]>().read() };
        let addend = self.addend.map_or([-0.0; COLUMNS], read);
        let [low, high] = self.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let results: [f32; COLUMNS] = std::array::from_fn(|column| {
            let total = totals[column] * self.scale + bias[column] + addend[column];
            let raised = if total < low { low } else { total };
            if raised > high { high } else { raised }
        });
        // SAFETY: as above.
        unsafe { self.output.cast::<[f32; COLUMNS]>().write(results) };
    }
}
