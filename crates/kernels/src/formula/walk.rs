//! Reads an operand whose elements do not lie as the output's do.

use fearless_simd::Simd;
use tinyvec::ArrayVec;

use crate::isa::{autovectorize, vectorize};
use crate::quantize::Grid;
use crate::runs::Runs;
use crate::vector::{self, WIDE};
use crate::{Isa, MAX_RANK, Operand};

/// Where an operand has each element of the output.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub start: usize,
    pub strides: ArrayVec<[isize; MAX_RANK]>,
    /// How many elements of each row are moved to its end.
    pub rotation: usize,
}

pub(super) struct Walk {
    start: usize,
    runs: Runs<1>,
    rotation: usize,
    width: usize,
    /// Whether there are several blocks, and all have the same elements.
    pub repeats: bool,
}

impl Walk {
    pub fn new(
        &Layout { start, ref strides, rotation }: &Layout,
        shape: &[usize],
        block: usize,
    ) -> Self {
        let outermost = strides.iter().position(|&stride| stride != 0).unwrap_or(shape.len());
        let repeats = shape.iter().product::<usize>() > block
            && block.is_multiple_of(shape[outermost..].iter().product());
        let width = shape.last().copied().unwrap_or(1);
        Self { start, runs: Runs::new(shape, [strides]), rotation, width, repeats }
    }

    pub fn step(&self) -> isize {
        self.runs.axis(0).strides[0]
    }

    pub fn run_len(&self) -> usize {
        self.runs.axis(0).len
    }

    /// Whether vector loops can read its runs where they lie.
    pub fn has_plain_runs(&self) -> bool {
        self.rotation == 0 && matches!(self.step(), 0 | 1)
    }

    /// Calls `visit` on each run of the block at `position`, with the run's start in the operand
    /// and in the block. The rotation is not applied.
    #[inline(always)]
    pub fn for_each_run(
        &self,
        position: usize,
        block: &mut [f32],
        mut visit: impl FnMut(usize, usize, &mut [f32]),
    ) {
        let mut done = 0;
        self.runs.for_each(
            position,
            block,
            #[inline(always)]
            |[offset], run| {
                visit(self.start.wrapping_add_signed(offset), done, run);
                done += run.len();
            },
        );
    }

    /// Codes are never sliced or rotated.
    pub fn gather_codes(
        &self,
        isa: Isa,
        (codes, grid): (&[u8], Grid),
        position: usize,
        register: &mut [f32],
    ) {
        let step = self.step();
        autovectorize!(
            isa,
            self.for_each_run(
                position,
                register,
                #[inline(always)]
                |at, _, run| match step {
                    0 => run.fill(grid.value(codes[at])),
                    1 => run
                        .iter_mut()
                        .zip(&codes[at..])
                        .for_each(move |(to, &it)| *to = grid.value(it)),
                    _ => {
                        let own = codes[at..].iter().step_by(step.unsigned_abs());
                        run.iter_mut().zip(own).for_each(|(to, &it)| *to = grid.value(it));
                    }
                },
            )
        );
    }

    pub fn gather<T: Element>(
        &self,
        isa: Isa,
        values: &[T],
        position: usize,
        register: &mut [f32],
    ) {
        let (step, width, by) = (self.step(), self.width, self.rotation);
        let mut column = position % width;
        vectorize!(isa, |simd| self.for_each_run(
            position,
            register,
            #[inline(always)]
            |mut at, _, mut rest| {
                if by == 0 {
                    return copy_run(simd, values, at, step, rest);
                }
                // Neighbours change places, as in an interleaved rotary embedding.
                if (width, step, column, rest.len() % 2) == (2, 1, 0, 0) {
                    let pairs = rest.as_chunks_mut().0.iter_mut().zip(values[at..].as_chunks().0);
                    return pairs.for_each(|(to, &[a, b])| *to = [b.into(), a.into()]);
                }
                while !rest.is_empty() {
                    let (shift, end) = if column < width - by {
                        (by as isize, width - by)
                    } else {
                        (by as isize - width as isize, width)
                    };
                    let (piece, after) = rest.split_at_mut(rest.len().min(end - column));
                    copy_run(simd, values, at.wrapping_add_signed(shift * step), step, piece);
                    at = at.wrapping_add_signed(piece.len() as isize * step);
                    column += piece.len();
                    (column, rest) = (if column == width { 0 } else { column }, after);
                }
            },
        ));
    }
}

pub(super) trait Element: Copy + Into<f32> {
    /// The slice itself, if it needs no converting.
    fn as_floats(values: &[Self]) -> Option<&[f32]>;
}

impl Element for f32 {
    fn as_floats(values: &[f32]) -> Option<&[f32]> {
        Some(values)
    }
}

impl Element for u8 {
    fn as_floats(_: &[u8]) -> Option<&[f32]> {
        None
    }
}

#[inline(always)]
fn copy_run<S: Simd, T: Element>(simd: S, values: &[T], at: usize, step: isize, run: &mut [f32]) {
    match (step, T::as_floats(values)) {
        (0, _) => run.fill(values[at].into()),
        // Runs are short, so a call to `memcpy` would take longer than the copy.
        (1, Some(floats)) if run.len() >= WIDE => vector::map(
            simd,
            Operand::Slice(&floats[at..][..run.len()]),
            run,
            #[inline(always)]
            |x| x,
        ),
        _ => {
            for (index, to) in (0..).zip(run) {
                *to = values[at.wrapping_add_signed(index * step)].into();
            }
        }
    }
}
