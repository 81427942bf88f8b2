//! Batches of products so small that starting a tile would take longer than all their arithmetic.

use crate::matmul::{MatMul, Strided};
use crate::product::{Epilogue, Unaligned};
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::{Cpu, Operand, unary};

/// What an output costs besides its terms, and the most that a product may, in multiplications.
const OUTPUT_COST: usize = 6;
const MAX_COST: usize = 400;

impl MatMul<'_> {
    pub(crate) fn is_tiny(&self) -> bool {
        let cost = (self.rows * self.columns).saturating_mul(self.depth + OUTPUT_COST);
        self.depth > 0 && (1..=MAX_COST).contains(&cost)
    }

    pub(crate) fn run_tiny(
        &self,
        cpu: &Cpu,
        (lhs, rhs): (Strided<'_, f32>, Strided<'_, Unaligned>),
        epilogue: &Epilogue<'_>,
        output: &mut [f32],
    ) {
        let (Self { batch, rows, depth, columns, .. }, axes) = (*self, self.batch.len());
        let batches = Runs::new(batch, [&lhs.strides[..axes], &rhs.strides[..axes]]);
        let [lhs_row, down, across] =
            [lhs.strides[axes], rhs.strides[axes], rhs.strides[axes + 1]].map(|it| it as usize);
        let len = rows * columns;
        cpu.threads.for_each_chunk(
            output,
            (CHUNK / depth).next_multiple_of(len),
            |start, chunk| {
                for (product, results) in (start / len..).zip(chunk.chunks_exact_mut(len)) {
                    let [left, right] = batches.offsets(product).map(|it| it as usize);
                    let residual = epilogue.residual.map(|it| it.part(product * len, len));
                    for (row, column) in
                        (0..rows).flat_map(|row| (0..columns).map(move |it| (row, it)))
                    {
                        let (values, weights) = (
                            &lhs.data[left + row * lhs_row..][..depth],
                            &rhs.data[right + column * across..],
                        );
                        let terms = values
                            .iter()
                            .enumerate()
                            .map(|(k, x)| x * f32::from_le_bytes(weights[k * down]));
                        let (at, sum) =
                            (row * columns + column, terms.fold(0.0, |sum, term| sum + term));
                        results[at] = sum * epilogue.scale
                            + epilogue.bias.map_or(-0.0, |bias| bias[column])
                            + residual.map_or(-0.0, |it| it.or(results)[at]);
                    }
                }
                if let Some(function) = epilogue.activation {
                    unary::map_one(cpu.isa, function, Operand::Output, chunk);
                }
            },
        );
    }
}
