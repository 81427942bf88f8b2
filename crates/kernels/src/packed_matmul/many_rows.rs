//! For many rows: expands a block of one panel to floats, and runs every tile of rows past it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Format, PackedWeights, with_bits};
use crate::isa::vectorize;
use crate::prefetch::{prefetch_one, prefetch_range};
use crate::quantised_tile::{TILE_ROWS, evenly, store_up_to, task_width, tiles, with_height};
use crate::threads::Block;
use crate::transpose::transpose;
use crate::vector::{Native, lanes, load};
use crate::{Cpu, Isa};

const BAND_ROWS: usize = 144;

/// So much of a panel stays in the L1 cache as floats.
const DEPTH: usize = 256;

/// How many floats ahead the rows are fetched.
const FETCH_DISTANCE: usize = 512;

/// The width of the widest panel.
const MAX_WIDTH: usize = 32;

/// The most words and blocks that a column has in that depth.
const MAX_WORDS: usize = DEPTH / 4;
const MAX_BLOCKS: usize = DEPTH / 16;

/// How many rows are copied and multiplied at a time.
pub(super) fn band_rows(rows: usize) -> usize {
    evenly(rows, BAND_ROWS)
}

pub(super) fn multiply(
    cpu: &Cpu,
    weights: &PackedWeights<'_>,
    lhs: &[f32],
    scratch: &mut [f32],
    output: &mut [f32],
) {
    let Format { depth, columns, .. } = weights.format;
    let height = band_rows(output.len() / columns);
    for (lhs, output) in lhs.chunks(height * depth).zip(output.chunks_mut(height * columns)) {
        let (rows, interleaved) = (lhs.len() / depth, &mut scratch[..lhs.len()]);
        interleave(cpu, lhs, depth, interleaved);
        let extent = [rows, task_width(cpu, [rows, depth, columns], rows)];
        cpu.threads.for_each_block(output, [rows, columns], extent, |mut block| {
            vectorize!(cpu.isa, |simd| run_block(simd, cpu.isa, weights, interleaved, &mut block));
        });
    }
}

/// Puts the elements in the order in which tiles read them. Deep rows do not fit the L2 cache, and
/// one stream is what the processor fetches best.
fn interleave(cpu: &Cpu, lhs: &[f32], depth: usize, interleaved: &mut [f32]) {
    let rows = lhs.len() / depth;
    cpu.threads.for_each_chunk(interleaved, rows * DEPTH, |start, block| {
        let len = block.len() / rows;
        for tile in tiles(rows, TILE_ROWS) {
            let steps = &mut block[tile.start * len..tile.end * len];
            for (place, row) in tile.clone().enumerate() {
                let values = &lhs[row * depth + start / rows..][..len];
                steps
                    .chunks_exact_mut(tile.len())
                    .zip(values)
                    .for_each(|(step, &x)| step[place] = x);
            }
        }
    });
}

#[inline(always)]
fn run_block<S: Simd>(
    simd: S,
    isa: Isa,
    weights: &PackedWeights<'_>,
    lhs: &[f32],
    block: &mut Block<'_, f32>,
) {
    let (format, width) = (weights.format, 2 * lanes(simd));
    let zero = [Native::<S>::splat(simd, 0.0); 2];
    let (mut sums, mut expanded, mut staged) = ([zero; BAND_ROWS], [zero; DEPTH], Staged::EMPTY);
    let (sums, tiles) = (&mut sums[..block.rows.len()], tiles(block.rows.len(), TILE_ROWS));

    for left in (0..block.columns.len()).step_by(width) {
        let first = block.columns.start + left;
        let columns = first..block.columns.end.min(first + width);
        sums.fill(zero);
        for start in (0..format.depth).step_by(DEPTH) {
            let depth = start..format.depth.min(start + DEPTH);
            with_bits!(format, |BITS| {
                staged.read::<BITS>(isa, weights, columns.clone(), depth.clone());
                staged.expand::<S, BITS>(simd, format, depth.len(), &mut expanded);
            });
            for tile in tiles.clone() {
                let lhs = &lhs[start * sums.len() + tile.start * depth.len()..];
                with_height!(tile.len(), |ROWS| {
                    accumulate::<S, ROWS>(simd, &mut sums[tile], lhs, &expanded[..depth.len()]);
                });
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (output, &sum) in block.row(row)[left..].chunks_mut(lanes(simd)).zip(sums) {
                store_up_to(simd, sum, output);
            }
        }
    }
}

#[inline(always)]
fn accumulate<S: Simd, const ROWS: usize>(
    simd: S,
    totals: &mut [[Native<S>; 2]],
    lhs: &[f32],
    weights: &[[Native<S>; 2]],
) {
    let mut sums: [_; ROWS] = *totals.first_chunk().expect("the tile is that tall");
    for (step, &[near, far]) in lhs.as_chunks::<ROWS>().0.iter().zip(weights) {
        prefetch_one(step, FETCH_DISTANCE);
        for (sums, &value) in sums.iter_mut().zip(step) {
            let value = Native::<S>::splat(simd, value);
            *sums = [value.mul_add(near, sums[0]), value.mul_add(far, sums[1])];
        }
    }
    totals.copy_from_slice(&sums);
}

/// A block of a panel, turned so that each column is a lane. Lanes past the last column are stale.
struct Staged {
    words: [[u32; MAX_WIDTH]; MAX_WORDS],
    scales: [[f32; MAX_WIDTH]; MAX_BLOCKS],
    zeros: [[f32; MAX_WIDTH]; MAX_BLOCKS],
}

impl Staged {
    const EMPTY: Self = Self {
        words: [[0; MAX_WIDTH]; MAX_WORDS],
        scales: [[0.0; MAX_WIDTH]; MAX_BLOCKS],
        zeros: [[0.0; MAX_WIDTH]; MAX_BLOCKS],
    };

    #[inline(always)]
    fn read<const BITS: usize>(
        &mut self,
        isa: Isa,
        weights: &PackedWeights<'_>,
        columns: Range<usize>,
        depth: Range<usize>,
    ) {
        let (format, (stored, _)) = (weights.format, weights.codes.as_chunks());
        let (per_column, per_word) = (format.blocks(), 32 / BITS);
        let (stride, words) =
            (per_column * format.words_per_block(), depth.len().div_ceil(per_word));
        let stored = &stored[columns.start * stride + depth.start / per_word..];
        let staged = bytemuck::cast_slice_mut(self.words.as_flattened_mut());
        transpose(isa, [words, columns.len()], (stored, stride), (staged, MAX_WIDTH));

        let blocks = depth.start / format.block_size..depth.end.div_ceil(format.block_size);
        for (lane, column) in columns.enumerate() {
            prefetch_range(stored, lane * stride + words..lane * stride + 2 * words);
            let scales = &weights.scales[column * per_column..];
            prefetch_one(scales, blocks.end + MAX_BLOCKS);
            for (index, block) in blocks.clone().enumerate() {
                self.scales[index][lane] = scales[block];
                self.zeros[index][lane] = weights.zero::<BITS>(per_column, column, block);
            }
        }
    }

    /// Writes `len` rows of weights, and may go on to the end of their last word.
    #[inline(always)]
    fn expand<S: Simd, const BITS: usize>(
        &self,
        simd: S,
        format: Format,
        len: usize,
        expanded: &mut [[Native<S>; 2]; DEPTH],
    ) {
        let (per_word, block_shift) = (32 / BITS, format.words_per_block().trailing_zeros());
        let words = self.words.iter().zip(expanded.chunks_exact_mut(per_word));
        for (index, (words, rows)) in words.take(len.div_ceil(per_word)).enumerate() {
            for half in 0..2 {
                let (at, block) = (half * lanes(simd), index >> block_shift);
                let words = S::u32s::from_slice(simd, &words[at..at + lanes(simd)]);
                let scale: Native<S> = load(simd, &self.scales[block], at);
                let zero: Native<S> = load(simd, &self.zeros[block], at);
                for (code, row) in rows.iter_mut().enumerate() {
                    let code = (words >> (code * BITS) as u32) & ((1 << BITS) - 1);
                    row[half] = (code.cast_signed().to_float::<Native<S>>() - zero) * scale;
                }
            }
        }
    }
}
