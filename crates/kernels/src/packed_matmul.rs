//! Products of `f32` with weights of 2, 4 or 8 bits, which are expanded a few columns at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use crate::Cpu;
use crate::isa::vectorize;
use crate::threads::Block;

/// The rows and columns of a task.
const BLOCK: [usize; 2] = [48, 32];

/// A tile's sums, a vector of each of its rows and one of a column fill sixteen registers.
const TILE_ROWS: usize = 3;
const TILE_COLUMNS: usize = 4;

/// How much of a column is expanded at once.
const DEPTH: usize = 1024;
const LANES: usize = 8;

type Column = [[f32; LANES]; DEPTH / LANES];

#[derive(Clone, Copy, Debug)]
pub enum ZeroPoints<'a> {
    /// The code halfway up the range.
    Middle,
    /// Each column's start in a new byte.
    Packed(&'a [u8]),
    Floats(&'a [f32]),
}

/// A matrix stored column by column, in blocks that each have a scale and a zero point.
#[derive(Clone, Copy, Debug)]
pub struct PackedWeights<'a> {
    /// 2, 4 or 8. Codes fill their bytes from the low bits up.
    pub bits: usize,
    /// A power of two, and at least 8.
    pub block_size: usize,
    pub depth: usize,
    pub columns: usize,
    pub codes: &'a [u8],
    pub scales: &'a [f32],
    pub zeros: ZeroPoints<'a>,
}

impl PackedWeights<'_> {
    /// Sets `output` to the row-major `lhs` times these weights.
    pub fn multiply(&self, cpu: &Cpu, lhs: &[f32], output: &mut [f32]) {
        let rows = output.len().checked_div(self.columns).unwrap_or(0);
        cpu.threads.for_each_block(output, [rows, self.columns], BLOCK, |block| {
            vectorize!(cpu.isa, |simd| self.run_block(simd, lhs, block));
        });
    }

    #[inline(always)]
    fn run_block<S: Simd>(&self, simd: S, lhs: &[f32], mut block: Block<'_, f32>) {
        let (rows, columns) = (block.rows.clone(), block.columns.clone());
        (0..rows.len()).for_each(|row| block.row(row).fill(0.0));
        let mut panel = [[[0.0; LANES]; DEPTH / LANES]; TILE_COLUMNS];
        for start in (0..self.depth).step_by(DEPTH) {
            let depth = start..self.depth.min(start + DEPTH);
            let row = |index: usize| &lhs[(rows.start + index) * self.depth..][depth.clone()];
            for left in (0..columns.len()).step_by(TILE_COLUMNS) {
                for (expanded, column) in panel.iter_mut().zip(columns.start + left..columns.end) {
                    match self.bits {
                        2 => self.expand::<S, 2>(simd, column, depth.clone(), expanded),
                        4 => self.expand::<S, 4>(simd, column, depth.clone(), expanded),
                        _ => self.expand::<S, 8>(simd, column, depth.clone(), expanded),
                    }
                }
                let mut add = |index, sums: [f32; TILE_COLUMNS]| {
                    let totals = block.row(index)[left..].iter_mut();
                    totals.zip(sums).for_each(|(total, sum)| *total += sum);
                };
                let tiled = rows.len() - rows.len() % TILE_ROWS;
                for top in (0..tiled).step_by(TILE_ROWS) {
                    let strip: [_; TILE_ROWS] = std::array::from_fn(|index| row(top + index));
                    (top..).zip(dot(simd, strip, &panel)).for_each(|(row, sums)| add(row, sums));
                }
                for index in tiled..rows.len() {
                    add(index, dot(simd, [row(index)], &panel)[0]);
                }
            }
        }
    }

    /// Writes part of a column as floats, and may go on to the end of the last block.
    #[inline(always)]
    fn expand<S: Simd, const BITS: usize>(
        &self,
        simd: S,
        column: usize,
        depth: Range<usize>,
        expanded: &mut Column,
    ) {
        let (blocks, run) = (self.depth.div_ceil(self.block_size), self.block_size.min(DEPTH));
        // Eight codes take `BITS` bytes.
        let (groups, _) = self.codes.as_chunks::<BITS>();
        let groups = &groups[column * blocks * self.block_size / LANES..];
        let (shifts, mask) = (i32x8::from_fn(simd, |lane| (lane * BITS) as i32), (1 << BITS) - 1);

        for (vectors, start) in expanded.chunks_exact_mut(run / LANES).zip(depth.step_by(run)) {
            let block = start >> self.block_size.trailing_zeros();
            let scale = self.scales[column * blocks + block];
            let zero = match self.zeros {
                ZeroPoints::Middle => (1 << (BITS - 1)) as f32,
                ZeroPoints::Floats(zeros) => zeros[column * blocks + block],
                ZeroPoints::Packed(zeros) => {
                    let byte = zeros[column * (blocks * BITS).div_ceil(8) + block * BITS / 8];
                    (i32::from(byte >> (block * BITS % 8)) & mask) as f32
                }
            };
            for (vector, group) in vectors.iter_mut().zip(&groups[start / LANES..]) {
                let codes = if BITS == 8 {
                    i32x8::from_fn(simd, |lane| group[lane].into())
                } else {
                    let mut word = [0; 4];
                    word[..BITS].copy_from_slice(group);
                    (i32x8::splat(simd, i32::from_le_bytes(word)) >> shifts) & mask
                };
                ((codes.to_float::<f32x8<S>>() - zero) * scale).store_array(vector);
            }
        }
    }
}

/// Each of `rows`, which are equally long, times each column.
#[inline(always)]
fn dot<S: Simd, const ROWS: usize>(
    simd: S,
    rows: [&[f32]; ROWS],
    panel: &[Column; TILE_COLUMNS],
) -> [[f32; TILE_COLUMNS]; ROWS] {
    let whole = (rows[0].len() / LANES).min(DEPTH / LANES);
    let vectors = rows.map(|row| &row.as_chunks::<LANES>().0[..whole]);
    let mut sums = [[f32x8::splat(simd, 0.0); TILE_COLUMNS]; ROWS];
    for index in 0..whole {
        for (column, weights) in panel.iter().enumerate() {
            let weights = f32x8::load_array_ref(simd, &weights[index]);
            for (sums, row) in sums.iter_mut().zip(&vectors) {
                sums[column] =
                    f32x8::load_array_ref(simd, &row[index]).mul_add(weights, sums[column]);
            }
        }
    }
    let mut totals = [[0.0; TILE_COLUMNS]; ROWS];
    for ((totals, sums), row) in totals.iter_mut().zip(sums).zip(rows) {
        for ((total, sum), weights) in totals.iter_mut().zip(sums).zip(panel) {
            let rest = row[whole * LANES..].iter().zip(weights[whole..].as_flattened());
            *total = rest.fold(sum.reduce_sum(), |total, (x, weight)| total + x * weight);
        }
    }
    totals
}
