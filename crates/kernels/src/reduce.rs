//! Reductions of any element type, over any axes.

use tinyvec::ArrayVec;

use crate::element::Element;
use crate::isa::autovectorize;
use crate::quantize::Grid;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::{Cpu, Isa, MAX_RANK};

/// Columns that are combined together, on the stack. The wider, the more of each row is read in one
/// go, but each thread should get some.
const MIN_COLUMNS: usize = 64;
const MAX_COLUMNS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Max,
    Mean,
    Min,
    Product,
    Sum,
}

/// Combines `input`, which has `shape` and is not empty, along `axes`.
pub fn reduce<T: Element>(
    cpu: &Cpu,
    function: Function,
    shape: &[usize],
    axes: &[usize],
    input: &[T],
    output: &mut [T],
) {
    let (walk, count) = (Walk::new(cpu, shape, axes), input.len() / output.len());
    let divisor = if function == Function::Mean { count } else { 1 };
    let quotient =
        move |sum: T::Total| T::narrow(if divisor > 1 { sum.divided_by(divisor) } else { sum });
    match function {
        Function::Max => walk.run(input, output, (T::LEAST, |x| x, T::greater, |x| x)),
        Function::Min => walk.run(input, output, (T::GREATEST, |x| x, T::lesser, |x| x)),
        Function::Product => {
            walk.run(input, output, (T::Total::ONE, T::widen, T::Total::mul, T::narrow));
        }
        Function::Sum | Function::Mean => {
            walk.run(input, output, (T::Total::ZERO, T::widen, T::Total::add, quotient));
        }
    }
}

/// The sums or means of the numbers that codes stand for. There must be some.
pub fn sum_codes(
    cpu: &Cpu,
    is_mean: bool,
    (shape, axes): (&[usize], &[usize]),
    (codes, grid): (&[u8], Grid),
    output: &mut [f32],
) {
    let (walk, flip) = (Walk::new(cpu, shape, axes), u8::from(grid.is_signed) << 7);
    let (count, zero) = (walk.count as f64, f64::from(grid.zero + f32::from(flip)));
    let unit = f64::from(grid.scale) / if is_mean { count } else { 1.0 };
    let finish = move |sum: f64| ((sum - zero * count) * unit) as f32;
    if walk.count <= (u32::MAX / 255) as usize {
        let widen = move |code: u8| u32::from(code ^ flip);
        walk.run(codes, output, (0, widen, u32::wrapping_add, move |sum: u32| finish(sum.into())));
    } else {
        walk.run(codes, output, (0.0, move |code: u8| f64::from(code ^ flip), f64::add, finish));
    }
}

struct Walk<'a> {
    cpu: &'a Cpu,
    kept: Runs<1>,
    reduced: Runs<1>,
    /// The elements that make one result.
    count: usize,
}

impl<'a> Walk<'a> {
    fn new(cpu: &'a Cpu, shape: &[usize], axes: &[usize]) -> Self {
        let strides: ArrayVec<[isize; MAX_RANK]> = (1..=shape.len())
            .map(|axis| shape[axis..].iter().product::<usize>() as isize)
            .collect();
        let [kept, reduced] = [false, true].map(|is_reduced| {
            let lengths = shape.iter().enumerate();
            let lengths = lengths
                .map(|(axis, &len)| if axes.contains(&axis) == is_reduced { len } else { 1 });
            Runs::new(&lengths.collect::<ArrayVec<[usize; MAX_RANK]>>(), [&strides])
        });
        Self { cpu, kept, reduced, count: axes.iter().map(|&axis| shape[axis]).product() }
    }

    /// Starts from an identity, and has functions that make an element a total, that combine two
    /// totals, and that make a total a result.
    fn run<T: Element, A: Element, Y: Send>(
        &self,
        input: &[T],
        output: &mut [Y],
        (identity, widen, combine, finish): (
            A,
            impl Fn(T) -> A + Copy + Sync,
            impl Fn(A, A) -> A + Copy + Sync,
            impl Fn(A) -> Y + Copy + Sync,
        ),
    ) {
        let (isa, inner): (Isa, _) = (self.cpu.isa, self.reduced.axis(0));
        let (kept, lines) = (self.kept.axis(0), self.count / inner.len);
        let least = (4 * CHUNK).div_ceil(self.count);
        if inner.strides == [1] && lines == 1 {
            return self.cpu.threads.for_each_chunk(output, least, |start, chunk| {
                let rows = &input[start * inner.len..];
                macro_rules! each {
                    ($len:expr, |$row:ident| $total:expr) => {
                        autovectorize!(
                            isa,
                            for (y, $row) in chunk.iter_mut().zip(rows.chunks_exact($len)) {
                                *y = finish($total);
                            }
                        )
                    };
                }
                // With a length that is known here, the vectors go across the rows.
                match inner.len {
                    2 => each!(2, |row| fold_row(row, identity, widen, combine)),
                    3 => each!(3, |row| fold_row(row, identity, widen, combine)),
                    4 => each!(4, |row| fold_row(row, identity, widen, combine)),
                    len => each!(len, |row| fold_row(row, identity, widen, combine)),
                }
            });
        }
        if inner.strides == [1] {
            return self.cpu.threads.for_each_chunk(output, least, |start, chunk| {
                self.kept.for_each(start, chunk, |[first], results| {
                    autovectorize!(
                        isa,
                        for (index, result) in (0..).zip(results) {
                            let own = &input[(first + index * kept.strides[0]) as usize..];
                            let mut total = fold_row(&own[..inner.len], identity, widen, combine);
                            for line in 1..lines {
                                let row =
                                    &own[self.reduced.offsets(line * inner.len)[0] as usize..];
                                total = combine(
                                    total,
                                    fold_row(&row[..inner.len], identity, widen, combine),
                                );
                            }
                            *result = finish(total);
                        }
                    );
                });
            });
        }
        let share = output.len().div_ceil(self.cpu.threads.count()).next_multiple_of(MIN_COLUMNS);
        let columns = kept.len.min(share).min(MAX_COLUMNS);
        let row_stride = kept.len.max(inner.strides[0] as usize);
        self.cpu.threads.for_each_chunk(output, least.next_multiple_of(columns), |start, chunk| {
            let mut totals = [identity; MAX_COLUMNS];
            self.kept.for_each(start, chunk, |[first], run| {
                for (first, results) in
                    (first as usize..).step_by(columns).zip(run.chunks_mut(columns))
                {
                    let totals = &mut totals[..results.len()];
                    autovectorize!(isa, {
                        totals.fill(identity);
                        for line in 0..lines {
                            let rows = &input
                                [first + self.reduced.offsets(line * inner.len)[0] as usize..];
                            let (len, mut done) = (totals.len(), 0);
                            // Four rows at a time spare loads and stores of the totals.
                            while done + 4 <= inner.len {
                                let [a, b, c, d] =
                                    [0, 1, 2, 3].map(|at| &rows[(done + at) * row_stride..][..len]);
                                for (at, total) in totals.iter_mut().enumerate() {
                                    let near = combine(combine(*total, widen(a[at])), widen(b[at]));
                                    *total = combine(combine(near, widen(c[at])), widen(d[at]));
                                }
                                done += 4;
                            }
                            for row in done..inner.len {
                                let each = totals.iter_mut().zip(&rows[row * row_stride..]);
                                each.for_each(|(it, &x)| *it = combine(*it, widen(x)));
                            }
                        }
                        results.iter_mut().zip(totals).for_each(|(y, total)| *y = finish(*total));
                    });
                }
            });
        });
    }
}

/// The lanes are as many on every instruction set, and so is the order of the sums.
#[inline(always)]
fn fold_row<T: Copy, A: Element>(
    row: &[T],
    identity: A,
    widen: impl Fn(T) -> A + Copy,
    combine: impl Fn(A, A) -> A + Copy,
) -> A {
    // The order of integers does not matter, so the compiler picks the lanes.
    if !A::IS_FLOAT || row.len() < 16 {
        row.iter().fold(identity, |total, &x| combine(total, widen(x)))
    } else if row.len() < 256 {
        fold_lanes::<T, A, 8>(row, identity, widen, combine)
    } else {
        fold_lanes::<T, A, 32>(row, identity, widen, combine)
    }
}

#[inline(always)]
fn fold_lanes<T: Copy, A: Copy, const LANES: usize>(
    row: &[T],
    identity: A,
    widen: impl Fn(T) -> A,
    combine: impl Fn(A, A) -> A,
) -> A {
    let ((vectors, rest), mut lanes) = (row.as_chunks::<LANES>(), [identity; LANES]);
    for vector in vectors {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], widen(vector[lane]));
        }
    }
    // Without this, the compiler arranges the loop for the steps below, in narrow vectors.
    let lanes = std::hint::black_box(lanes);
    let mut four = [lanes[0], lanes[1], lanes[2], lanes[3]];
    for others in &lanes.as_chunks::<4>().0[1..] {
        (0..4).for_each(|lane| four[lane] = combine(four[lane], others[lane]));
    }
    let total = combine(combine(four[0], four[2]), combine(four[1], four[3]));
    rest.iter().fold(total, |total, &x| combine(total, widen(x)))
}
