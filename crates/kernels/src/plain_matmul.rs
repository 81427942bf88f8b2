//! Batched matrix products of `f64` and of integers. Few models have them, so nothing is packed ahead.

use std::ops::Range;

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use crate::Cpu;
use crate::copy::contiguous;
use crate::element::Element;
use crate::isa::vectorize;
use crate::matmul::{MatMul, Strided};
use crate::runs::Runs;
use crate::threads::Block;

/// The sums that fit in registers.
const ROWS: usize = 6;
const COLUMNS: usize = 8;
/// A task's rows share each copy of a panel, and its panels share the rows while those are in the cache.
const BLOCK: [usize; 2] = [16 * ROWS, 16 * COLUMNS];
const DEPTH: usize = 256;
/// With no more depth the time goes into storing, so a task takes few rows and all their columns.
const SHALLOW: usize = 32;

type Sums<T> = [[T; COLUMNS]; ROWS];

pub trait Factor: Element {
    /// Some rows, whose elements are `step` apart, times a panel.
    #[inline(always)]
    fn tile<S: Simd>(
        _: S,
        rows: [&[Self]; ROWS],
        step: usize,
        panel: &[[Self; COLUMNS]],
    ) -> Sums<Self> {
        let mut sums = [[Self::ZERO; COLUMNS]; ROWS];
        for (index, weights) in panel.iter().enumerate() {
            for (sums, row) in sums.iter_mut().zip(rows) {
                for column in 0..COLUMNS {
                    sums[column] = sums[column].add(row[index * step].mul(weights[column]));
                }
            }
        }
        sums
    }
}

impl Factor for i32 {}

impl Factor for i64 {}

impl Factor for f64 {
    #[inline(always)]
    fn tile<S: Simd>(
        simd: S,
        rows: [&[f64]; ROWS],
        step: usize,
        panel: &[[f64; COLUMNS]],
    ) -> Sums<f64> {
        let mut sums = [f64x8::splat(simd, 0.0); ROWS];
        for (index, weights) in panel.iter().enumerate() {
            let weights = f64x8::load_array_ref(simd, weights);
            for row in 0..ROWS {
                sums[row] = weights.mul_add(rows[row][index * step], sums[row]);
            }
        }
        let mut results = [[0.0; COLUMNS]; ROWS];
        for row in 0..ROWS {
            results[row] = sums[row].to_array();
        }
        results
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
    let extent = if depth <= SHALLOW && columns > BLOCK[1] { [4 * ROWS, columns] } else { BLOCK };
    cpu.threads.for_each_block_with(output, [rows, columns], extent, scratch, |mut block, own| {
        let [lhs_start, rhs_start] = batches.offsets(block.matrix).map(|offset| offset as usize);
        let lhs = &lhs.data[lhs_start + block.rows.start * lhs_row..];
        let rhs = &rhs.data[rhs_start + block.columns.start * rhs_column..];
        let panel = bytemuck::cast_slice_mut(own).as_chunks_mut().0;
        for first in (0..depth).step_by(DEPTH) {
            let (panel, lhs) = (&mut panel[..DEPTH.min(depth - first)], &lhs[first * lhs_step..]);
            for left in (0..block.columns.len()).step_by(COLUMNS) {
                let own = left..block.columns.len().min(left + COLUMNS);
                let weights = &rhs[first * rhs_step + left * rhs_column..];
                vectorize!(cpu.isa, |simd| {
                    pack(weights, [rhs_step, rhs_column], own.len(), panel);
                    run_strip(simd, (lhs, [lhs_row, lhs_step]), panel, first == 0, &mut block, own);
                });
            }
        }
    });
}

/// Sets some `columns` of the block, or adds to them.
#[inline(always)]
fn run_strip<S: Simd, T: Factor>(
    simd: S,
    (lhs, [down, step]): (&[T], [usize; 2]),
    panel: &[[T; COLUMNS]],
    is_first: bool,
    block: &mut Block<'_, T>,
    columns: Range<usize>,
) {
    // One length for all rows leaves one check of it in the loop.
    let (height, len) = (block.rows.len(), (panel.len() - 1) * step + 1);
    for top in (0..height).step_by(ROWS) {
        let mut rows = [lhs; ROWS];
        for (index, row) in (top..).zip(&mut rows) {
            // A last tile that is short takes its last row again.
            *row = &lhs[index.min(height - 1) * down..][..len];
        }
        for (row, sums) in (top..height).zip(&T::tile(simd, rows, step, panel)) {
            store(sums, is_first, &mut block.row(row)[columns.clone()]);
        }
    }
}

#[inline(always)]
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
        None if is_first => contiguous(&sums[..totals.len()], totals),
        _ => totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total = total.add(sum)),
    }
}
