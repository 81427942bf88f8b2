//! Batched matrix products of `f64` and of integers. Few models have them, so nothing is packed ahead.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use crate::element::Element;
use crate::isa::{autovectorize, vectorize};
use crate::matmul::{MatMul, Strided};
use crate::runs::Runs;
use crate::{Cpu, Isa};

/// The sums that fit in registers.
const ROWS: usize = 6;
const COLUMNS: usize = 8;
/// A task's rows share each copy of a panel, and its panels share the rows while those are in the cache.
const BLOCK: [usize; 2] = [16 * ROWS, 16 * COLUMNS];
const DEPTH: usize = 256;

type Sums<T> = [[T; COLUMNS]; ROWS];

pub trait Factor: Element {
    /// Some rows, whose elements are `step` apart, times a panel.
    fn tile(isa: Isa, rows: [&[Self]; ROWS], step: usize, panel: &[[Self; COLUMNS]]) -> Sums<Self> {
        autovectorize!(isa, {
            let mut sums = [[Self::ZERO; COLUMNS]; ROWS];
            for (index, weights) in panel.iter().enumerate() {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    for column in 0..COLUMNS {
                        sums[column] = sums[column].add(row[index * step].mul(weights[column]));
                    }
                }
            }
            sums
        })
    }
}

impl Factor for i32 {}

impl Factor for i64 {}

impl Factor for f64 {
    fn tile(isa: Isa, rows: [&[f64]; ROWS], step: usize, panel: &[[f64; COLUMNS]]) -> Sums<f64> {
        // One length for all rows leaves one check of it in the loop.
        let rows = rows.map(|row| &row[..(panel.len() - 1) * step + 1]);
        vectorize!(isa, |simd| {
            let (mut sums, len) = ([f64x8::splat(simd, 0.0); ROWS], rows[0].len());
            for (index, weights) in panel.iter().enumerate() {
                let weights = f64x8::load_array_ref(simd, weights);
                for row in 0..ROWS {
                    sums[row] = weights.mul_add(rows[row][..len][index * step], sums[row]);
                }
            }
            let mut results = [[0.0; COLUMNS]; ROWS];
            for row in 0..ROWS {
                results[row] = sums[row].to_array();
            }
            results
        })
    }
}

pub fn scratch_bytes(cpu: &Cpu) -> usize {
    cpu.threads.count() * size_of::<[[f64; COLUMNS]; DEPTH]>()
}

pub fn multiply<T: Factor>(
    cpu: &Cpu,
    MatMul { batch, mut rows, depth, columns, .. }: MatMul<'_>,
    [lhs, rhs]: [Strided<'_, T>; 2],
    scratch: &mut [u8],
    output: &mut [T],
) {
    if depth == 0 {
        return output.fill(T::ZERO);
    }
    let axes = batch.len();
    let batches = Runs::new(batch, [&lhs.strides[..axes], &rhs.strides[..axes]]);
    let [[lhs_row, lhs_step], [rhs_step, rhs_column]] =
        [lhs, rhs].map(|factor| [axes, axes + 1].map(|axis| factor.strides[axis] as usize));
    // Products that share their weights and whose rows follow on are one tall product.
    if batches.axis(1).len == 1 && batches.axis(0).strides == [(rows * lhs_row) as isize, 0] {
        rows = output.len() / columns;
    }
    let scratch = &mut scratch[..scratch_bytes(cpu)];
    cpu.threads.for_each_block_with(output, [rows, columns], BLOCK, scratch, |mut block, own| {
        let [lhs_start, rhs_start] = batches.offsets(block.matrix).map(|offset| offset as usize);
        let (height, width) = (block.rows.len(), block.columns.len());
        let lhs = &lhs.data[lhs_start + block.rows.start * lhs_row..];
        let rhs = &rhs.data[rhs_start + block.columns.start * rhs_column..];
        let panel = bytemuck::cast_slice_mut(own).as_chunks_mut().0;
        for (first, left) in (0..depth)
            .step_by(DEPTH)
            .flat_map(|first| (0..width).step_by(COLUMNS).map(move |left| (first, left)))
        {
            let (panel, own) = (&mut panel[..DEPTH.min(depth - first)], COLUMNS.min(width - left));
            pack(&rhs[first * rhs_step + left * rhs_column..], [rhs_step, rhs_column], own, panel);
            for top in (0..height).step_by(ROWS) {
                // A last tile that is short takes its last row again.
                let start = |row: usize| (top + row).min(height - 1) * lhs_row + first * lhs_step;
                let sums = T::tile(
                    cpu.isa,
                    std::array::from_fn(|row| &lhs[start(row)..]),
                    lhs_step,
                    panel,
                );
                for (row, sums) in (top..height).zip(&sums) {
                    store(sums, first == 0, &mut block.row(row)[left..left + own]);
                }
            }
        }
    });
}

fn pack<T: Element>(
    weights: &[T],
    [down, across]: [usize; 2],
    columns: usize,
    panel: &mut [[T; COLUMNS]],
) {
    for (index, packed) in panel.iter_mut().enumerate() {
        let row = &weights[index * down..];
        *packed = match row.first_chunk() {
            Some(whole) if (across, columns) == (1, COLUMNS) => *whole,
            _ => std::array::from_fn(|at| if at < columns { row[at * across] } else { T::ZERO }),
        };
    }
}

#[inline(always)]
fn store<T: Element>(sums: &[T; COLUMNS], is_first: bool, totals: &mut [T]) {
    match totals.first_chunk_mut() {
        Some(whole) if is_first => *whole = *sums,
        _ => {
            let each = totals.iter_mut().zip(sums);
            each.for_each(|(total, &sum)| *total = if is_first { sum } else { total.add(sum) });
        }
    }
}
