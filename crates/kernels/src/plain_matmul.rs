//! Batched matrix products of `f64` and of integers. Few models have them, so the loop is a plain one.

use crate::Cpu;
use crate::element::Element;
use crate::isa::autovectorize;
use crate::matmul::{MatMul, Strided};
use crate::runs::Runs;

/// The rows that share each copy of a panel.
const ROWS: usize = 96;
/// A panel's extents. It lies on the stack, and two rows of sums fit in registers.
const DEPTH: usize = 128;
const COLUMNS: usize = 16;

pub fn multiply<T: Element>(
    cpu: &Cpu,
    MatMul { batch, rows, depth, columns, .. }: MatMul<'_>,
    [lhs, rhs]: [Strided<'_, T>; 2],
    output: &mut [T],
) {
    let axes = batch.len();
    let batches = Runs::new(batch, [&lhs.strides[..axes], &rhs.strides[..axes]]);
    let [[lhs_row, lhs_step], [rhs_step, rhs_column]] =
        [lhs, rhs].map(|factor| [axes, axes + 1].map(|axis| factor.strides[axis] as usize));
    cpu.threads.for_each_block(output, [rows, columns], [ROWS, COLUMNS], |mut block| {
        let [lhs_start, rhs_start] = batches.offsets(block.matrix).map(|offset| offset as usize);
        (0..block.rows.len()).for_each(|index| block.row(index).fill(T::ZERO));
        let mut panel = [[T::ZERO; COLUMNS]; DEPTH];
        for first in (0..depth).step_by(DEPTH) {
            let panel = &mut panel[..DEPTH.min(depth - first)];
            for (step, weights) in (first..).zip(&mut *panel) {
                let row =
                    &rhs.data[rhs_start + step * rhs_step + block.columns.start * rhs_column..];
                match row.first_chunk() {
                    Some(whole) if rhs_column == 1 => *weights = *whole,
                    _ => (0..block.columns.len()).for_each(|at| weights[at] = row[at * rhs_column]),
                }
            }
            // Two rows at a time. An odd last one is computed twice, and added once.
            for index in (0..block.rows.len()).step_by(2) {
                let pair = index..block.rows.len().min(index + 2);
                let factors = [pair.start, pair.end - 1].map(|index| {
                    &lhs.data[lhs_start + (block.rows.start + index) * lhs_row + first * lhs_step..]
                });
                let sums = autovectorize!(cpu.isa, products(factors, lhs_step, panel));
                for (index, sums) in pair.zip(sums) {
                    block
                        .row(index)
                        .iter_mut()
                        .zip(sums)
                        .for_each(|(total, sum)| *total = total.add(sum));
                }
            }
        }
    });
}

#[inline(always)]
fn products<T: Element>(
    factors: [&[T]; 2],
    stride: usize,
    panel: &[[T; COLUMNS]],
) -> [[T; COLUMNS]; 2] {
    let mut sums = [[T::ZERO; COLUMNS]; 2];
    for (step, weights) in panel.iter().enumerate() {
        for (sums, factor) in sums.iter_mut().zip(factors.map(|row| row[step * stride])) {
            for column in 0..COLUMNS {
                sums[column] = sums[column].add(factor.mul(weights[column]));
            }
        }
    }
    sums
}
