//! Batched matrix products of `f64`. Few models have them, so the loop is a plain one.

use crate::Cpu;
use crate::isa::vectorize;
use crate::matmul::{MatMul, Strided};
use crate::runs::Runs;

/// The rows that share each copy of a panel.
const ROWS: usize = 96;
/// A panel's extents. It lies on the stack, and a row of sums fits in registers.
const DEPTH: usize = 64;
const COLUMNS: usize = 16;

pub fn multiply(
    cpu: &Cpu,
    MatMul { batch, rows, depth, columns, .. }: MatMul<'_>,
    [lhs, rhs]: [Strided<'_, f64>; 2],
    output: &mut [f64],
) {
    let axes = batch.len();
    let batches = Runs::new(batch, [&lhs.strides[..axes], &rhs.strides[..axes]]);
    let [[lhs_row, lhs_step], [rhs_step, rhs_column]] =
        [lhs, rhs].map(|factor| [axes, axes + 1].map(|axis| factor.strides[axis] as usize));
    cpu.threads.for_each_block(output, [rows, columns], [ROWS, COLUMNS], |mut block| {
        let [lhs_start, rhs_start] = batches.offsets(block.matrix).map(|offset| offset as usize);
        (0..block.rows.len()).for_each(|index| block.row(index).fill(0.0));
        let mut panel = [[0.0; COLUMNS]; DEPTH];
        for first in (0..depth).step_by(DEPTH) {
            let panel = &mut panel[..DEPTH.min(depth - first)];
            for (step, weights) in (first..).zip(&mut *panel) {
                for (column, weight) in block.columns.clone().zip(weights) {
                    *weight = rhs.data[rhs_start + step * rhs_step + column * rhs_column];
                }
            }
            for (index, row) in block.rows.clone().enumerate() {
                let factors = &lhs.data[lhs_start + row * lhs_row + first * lhs_step..];
                let totals = block.row(index);
                vectorize!(cpu.isa, |_simd| add_products(factors, lhs_step, panel, totals));
            }
        }
    });
}

#[inline(always)]
fn add_products(factors: &[f64], stride: usize, panel: &[[f64; COLUMNS]], totals: &mut [f64]) {
    let mut sums = [0.0; COLUMNS];
    for (step, weights) in panel.iter().enumerate() {
        let factor = factors[step * stride];
        sums = std::array::from_fn(|column| sums[column] + factor * weights[column]);
    }
    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
}
