//! For many rows: expands a block of one panel to floats, and runs every tile of rows past it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Format, PackedWeights, with_bits};
use crate::isa::vectorize;
use crate::quantised_tile::{
    accumulate, evenly, prefetch, store_up_to, task_width, tiles, with_height,
};
use crate::threads::Block;
use crate::transpose::transpose;
use crate::vector::{Native, lanes, load};
use crate::{Cpu, Isa};

const BLOCK_ROWS: usize = 144;

/// So much of a panel stays in the L1 cache as floats.
const DEPTH: usize = 256;

/// The width of the widest panel.
const MAX_WIDTH: usize = 32;

/// The most words and blocks that a column has in that depth.
const MAX_WORDS: usize = DEPTH / 4;
const MAX_BLOCKS: usize = DEPTH / 16;

pub(super) fn multiply(cpu: &Cpu, weights: &PackedWeights<'_>, lhs: &[f32], output: &mut [f32]) {
    let Format { depth, columns, .. } = weights.format;
    let rows = output.len() / columns;
    let height = evenly(rows, BLOCK_ROWS);
    let extent = [height, task_width(cpu, [rows, depth, columns], height)];
    cpu.threads.for_each_block(output, [rows, columns], extent, |mut block| {
        let lhs = &lhs[block.rows.start * depth..];
        vectorize!(cpu.isa, |simd| run_block(simd, cpu.isa, weights, lhs, &mut block));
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
    let (mut sums, mut expanded, mut staged) = ([zero; BLOCK_ROWS], [zero; DEPTH], Staged::EMPTY);
    let (sums, tiles) = (&mut sums[..block.rows.len()], tiles(block.rows.len()));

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
                let lhs = (&lhs[tile.start * format.depth + start..], format.depth);
                with_height!(tile.len(), |ROWS| {
                    let sums = sums[tile].first_chunk_mut().expect("it is as long");
                    *sums = accumulate::<_, _, _, ROWS, 1>(
                        simd,
                        *sums,
                        lhs,
                        &expanded[..depth.len()],
                        #[inline(always)]
                        |&pair, _| pair,
                        #[inline(always)]
                        |sum: Native<S>, value, weight| value.mul_add(weight, sum),
                    );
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
            prefetch(stored, lane * stride + words..lane * stride + 2 * words);
            let scales = &weights.scales[column * per_column..];
            prefetch(scales, blocks.end + MAX_BLOCKS..blocks.end + MAX_BLOCKS + 1);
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
