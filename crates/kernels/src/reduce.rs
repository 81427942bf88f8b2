//! Reductions over the middle axis of `[outer, len, inner]`.

use crate::Cpu;
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{self, max_or_nan, min_or_nan};

/// Columns that are summed together, in `f64` on the stack. The wider, the more of each row is read
/// in one go, but each thread should get some.
const MIN_COLUMNS: usize = 64;
const MAX_COLUMNS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Max,
    Mean,
    Min,
    Sum,
}

pub fn reduce(
    cpu: &Cpu,
    function: Function,
    len: usize,
    inner: usize,
    input: &[f32],
    output: &mut [f32],
) {
    let divisor = if function == Function::Mean { len as f64 } else { 1.0 };
    let share = output.len().div_ceil(cpu.threads.count()).next_multiple_of(MIN_COLUMNS);
    let columns = inner.min(share).clamp(1, MAX_COLUMNS);
    let chunk_len = (4 * CHUNK).div_ceil(len.max(1)).next_multiple_of(columns);
    cpu.threads.for_each_chunk(output, chunk_len, |mut position, mut rest| {
        let mut sums = [0.0; MAX_COLUMNS];
        while !rest.is_empty() {
            let (outer, column) = (position / inner, position % inner);
            let (results, after) = rest.split_at_mut(columns.min(inner - column).min(rest.len()));
            let width = results.len();
            let plane = &input[outer * len * inner..][..len * inner];
            let rows = plane.chunks_exact(inner).map(|row| &row[column..column + width]);
            vectorize!(cpu.isa, |simd| match function {
                Function::Max => fold(rows, results, f32::NEG_INFINITY, max_or_nan),
                Function::Min => fold(rows, results, f32::INFINITY, min_or_nan),
                Function::Sum | Function::Mean if inner == 1 => {
                    results[0] = (vector::sum(
                        simd,
                        plane,
                        #[inline(always)]
                        |x| x,
                    ) / divisor) as f32;
                }
                Function::Sum | Function::Mean => {
                    let sums = &mut sums[..width];
                    fold(rows, sums, 0.0, |sum, x| sum + f64::from(x));
                    results.iter_mut().zip(sums).for_each(|(y, sum)| *y = (*sum / divisor) as f32);
                }
            });
            (position, rest) = (position + width, after);
        }
    });
}

/// Combines `rows` into `totals`, column by column.
#[inline(always)]
fn fold<'a, T: Copy>(
    rows: impl Iterator<Item = &'a [f32]>,
    totals: &mut [T],
    identity: T,
    f: impl Fn(T, f32) -> T,
) {
    totals.fill(identity);
    for row in rows {
        vector::combine(totals, row, &f);
    }
}
