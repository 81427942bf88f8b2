//! Sixteen queries at a time, one in each lane.
//!
//! With the scores transposed like this, the softmax never works across lanes, and neither keys nor
//! values need packing. Keys are taken in blocks. Whenever one raises a query's highest score, what
//! was summed before is scaled down to match.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use super::reach::are_tame;
use super::tile::{Lanes, multiply};
use super::{Attention, Head, Matrix};
use crate::Isa;
use crate::functions::exp2_of_negative;
use crate::isa::vectorize;
use crate::threads::Block;
use crate::transpose::transpose;
use crate::vector::{WIDE, Wide, splat};

/// A block's values and scores stay in the L1 cache.
const BLOCK_KEYS: usize = 72;

/// One panel of queries on its way through the keys.
struct Panel<'a> {
    head: Head<'a>,
    len: usize,
    /// The keys from this on would add nothing.
    reach: usize,
    queries: &'a mut [Lanes],
    sums: &'a mut [Lanes],
    scores: &'a mut [Lanes],
    masks: &'a mut [Lanes],
}

impl Attention {
    /// The floats for a panel's queries, sums, scores and masks, and for the keys and the values.
    pub(super) fn panel_scratch(&self) -> [usize; 6] {
        let Self { keys, depth, width, .. } = *self;
        let [a, b, c] = [depth, width, BLOCK_KEYS].map(|rows| rows * WIDE);
        [a, b, c, c, (keys * depth).next_multiple_of(WIDE), keys * width]
    }

    pub(super) fn attend_in_panels<'a>(
        &self,
        isa: Isa,
        mut head: Head<'a>,
        mut scratch: &'a mut [f32],
        block: &mut Block<'_, f32>,
    ) {
        let [queries, sums, scores, masks, keys, values] =
            self.panel_scratch().map(|len| scratch.split_off_mut(..len).expect("there is room"));
        let [queries, sums, scores, masks] =
            [queries, sums, scores, masks].map(|floats| floats.as_chunks_mut().0);
        head.keys = self.gather(head.keys, self.depth, keys);
        head.values = self.gather(head.values, self.width, values);

        let mut is_tame = None;
        for first in block.rows.clone().step_by(WIDE) {
            let len = WIDE.min(block.rows.end - first);
            let head = Head {
                hidden: head.hidden.map(|hidden| hidden.from(first, 0)),
                mask: head.mask.map(|mask| mask.from(first, 0)),
                ..head
            };
            pack_floats(isa, head.queries.from(first, 0), len, queries);
            let mut reach = self.reach(&head, len);
            if reach < self.keys
                && !(*is_tame.get_or_insert_with(|| vectorize!(isa, |_simd| self.is_tame(&head)))
                    && vectorize!(isa, |_simd| are_tame(queries.as_flattened())))
            {
                reach = self.keys;
            }
            let mut panel = Panel { head, len, reach, queries, sums, scores, masks };
            vectorize!(isa, |simd| self.attend_panel(isa, simd, &mut panel));

            let mut square = [[0.0; WIDE]; WIDE];
            for (left, columns) in (0..).step_by(WIDE).zip(sums.chunks(WIDE)) {
                let to = (bytemuck::cast_slice_mut(&mut square), WIDE);
                transpose(isa, [WIDE, columns.len()], (bytemuck::cast_slice(columns), WIDE), to);
                for (index, row) in square[..len].iter().enumerate() {
                    let output = &mut block.row(first - block.rows.start + index)[left..];
                    match output.first_chunk_mut() {
                        Some(whole) => *whole = *row,
                        None => output.copy_from_slice(&row[..columns.len()]),
                    }
                }
            }
        }
    }

    /// `matrix` with the elements of each row next to each other. If several panels read it, so are
    /// its rows, which would otherwise compete for a few sets of the cache.
    fn gather<'a>(
        &self,
        matrix: Matrix<'a, f32>,
        columns: usize,
        room: &'a mut [f32],
    ) -> Matrix<'a, f32> {
        let [down, across] = matrix.strides;
        if columns == 0 || (across == 1 && (down == columns || self.queries <= WIDE)) {
            return matrix;
        }
        for (row, to) in room.chunks_exact_mut(columns).take(self.keys).enumerate() {
            match across {
                1 => to.copy_from_slice(&matrix.from(row, 0).data[..columns]),
                _ => (0..columns).for_each(|column| to[column] = matrix.get(row, column)),
            }
        }
        Matrix { data: room, strides: [columns, 1] }
    }

    /// Leaves the panel's results in its sums.
    #[inline(always)]
    fn attend_panel<S: Simd>(&self, isa: Isa, simd: S, panel: &mut Panel<'_>) {
        // Not minus infinity, or a first block that is all masked out would give NaN.
        let (mut highest, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
        panel.sums.fill([0.0; WIDE]);
        let blocks = self.keys.div_ceil(BLOCK_KEYS);
        let block_len = self.keys.div_ceil(blocks).next_multiple_of(6);
        for first in (0..panel.reach).step_by(block_len) {
            let len = block_len.min(panel.reach - first);
            self.score(isa, simd, first, len, panel);
            let (scores, before) = (&mut panel.scores[..len], highest);
            for &score in &*scores {
                highest = highest.max(Wide::load_array(simd, score));
            }
            let decay = exp2_of_negative(simd, (before - highest) * LOG2_E);
            let mut added = splat(simd, 0.0);
            for score in &mut *scores {
                let weight =
                    exp2_of_negative(simd, (Wide::load_array(simd, *score) - highest) * LOG2_E);
                (*score, added) = (*weight, added + weight);
            }
            total = total.mul_add(decay, added);
            multiply(
                simd,
                gathered(panel.head.values, first).transposed(),
                scores,
                panel.sums,
                #[inline(always)]
                |row, sum| *row = *Wide::load_array(simd, *row).mul_add(decay, sum),
            );
        }
        let share = splat(simd, 1.0) / total;
        for row in &mut *panel.sums {
            let mean = Wide::load_array(simd, *row) * share;
            *row =
                *if self.clears { total.simd_gt(0.0).select(mean, splat(simd, 0.0)) } else { mean };
        }
    }

    /// Sets the panel's scores for `len` keys from `first` on.
    #[inline(always)]
    fn score<S: Simd>(&self, isa: Isa, simd: S, first: usize, len: usize, panel: &mut Panel<'_>) {
        let (scores, masks) = (&mut panel.scores[..len], &mut panel.masks[..len]);
        multiply(
            simd,
            gathered(panel.head.keys, first),
            panel.queries,
            scores,
            #[inline(always)]
            |row, sum| *row = *(sum * self.scale),
        );
        if let Some(hidden) = panel.head.hidden {
            pack(hidden.from(0, first), panel.len, masks);
            for (score, &flag) in scores.iter_mut().zip(&*masks) {
                let is_seen = Wide::load_array(simd, flag).simd_eq(0.0);
                *score = *is_seen.select(Wide::load_array(simd, *score), splat(simd, self.fill));
            }
        }
        if let Some(mask) = panel.head.mask {
            pack_floats(isa, mask.from(0, first), panel.len, masks);
            for (score, &mask) in scores.iter_mut().zip(&*masks) {
                *score = *(Wide::load_array(simd, *score) + Wide::load_array(simd, mask));
            }
        }
    }
}

/// The rows from `first` on of a gathered matrix, with a stride that the compiler knows.
#[inline(always)]
fn gathered(matrix: Matrix<'_, f32>, first: usize) -> Matrix<'_, f32> {
    Matrix { data: matrix.from(first, 0).data, strides: [matrix.strides[0], 1] }
}

/// Puts each of the first `rows` rows into a lane of `panel`.
#[inline(always)]
fn pack<T: Copy + Into<f32>>(matrix: Matrix<'_, T>, rows: usize, panel: &mut [Lanes]) {
    for (column, lanes) in panel.iter_mut().enumerate() {
        *lanes = [matrix.get(0, column).into(); WIDE];
        if matrix.strides[0] != 0 {
            (1..rows).for_each(|row| lanes[row] = matrix.get(row, column).into());
        }
    }
}

#[inline(always)]
fn pack_floats(isa: Isa, matrix: Matrix<'_, f32>, rows: usize, panel: &mut [Lanes]) {
    let ([stride @ (1..), 1], 1..) = (matrix.strides, panel.len()) else {
        return pack(matrix, rows, panel);
    };
    if rows < WIDE {
        panel.fill([0.0; WIDE]);
    }
    let (extent, from) = ([panel.len(), rows], (bytemuck::cast_slice(matrix.data), stride));
    transpose(isa, extent, from, (bytemuck::cast_slice_mut(panel), WIDE));
}
