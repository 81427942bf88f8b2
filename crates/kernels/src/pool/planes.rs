//! Pools of `f32` planes. Their lines are short, so a loop for each tap would cost more than its work.
//!
//! The lines under a row of windows are combined into one that has its padding around it. All taps
//! along that are then combined in registers.

use fearless_simd::prelude::*;
use tinyvec::ArrayVec;

use super::Pool;
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{WIDE, Wide, load};
use crate::{Axis, Cpu, Window};

/// Along longer lines, a loop for each tap is faster.
const MAX_WIDTH: usize = 192;
/// The most lines under a window.
const MAX_LINES: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Function {
    Max,
    Mean { counts_padding: bool },
}

/// A pool that this kernel takes.
#[derive(Clone, Copy)]
pub(super) struct Planes(Window);

impl Planes {
    pub fn of(&Pool { window: window @ Window { z, y, x }, channels }: &Pool) -> Option<Self> {
        let fits = channels == 1
            && x.stride <= 2
            && x.input <= MAX_WIDTH
            && x.output.min(x.input) >= WIDE
            && (x.kernel - 1) * x.dilation + x.before < 2 * x.input
            && z.kernel.saturating_mul(y.kernel) <= MAX_LINES;
        fits.then_some(Self(window))
    }

    /// The padded line, and then each column's count of taps.
    pub fn scratch_len(self) -> usize {
        self.padded_len() + self.0.x.output
    }

    fn padded_len(self) -> usize {
        let x = self.0.x;
        let read = x.output * x.stride + (x.kernel - 1) * x.dilation;
        read.max(x.before + x.input).next_multiple_of(WIDE)
    }

    pub fn run(
        self,
        cpu: &Cpu,
        function: Function,
        input: &[f32],
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let width = self.0.x.output;
        let chunk_len = CHUNK.next_multiple_of(width);
        cpu.threads.for_each_chunk_with(output, chunk_len, scratch, |start, rows, scratch| {
            let (first, scratch) = (start / width, bytemuck::cast_slice_mut(scratch));
            vectorize!(cpu.isa, |simd| match function {
                Function::Max => self.rows::<_, true>(simd, false, input, first, scratch, rows),
                Function::Mean { counts_padding } => {
                    self.rows::<_, false>(simd, counts_padding, input, first, scratch, rows);
                }
            });
        });
    }

    /// Computes the output's rows from number `first` on.
    #[inline(always)]
    fn rows<S: Simd, const IS_MAX: bool>(
        self,
        simd: S,
        counts_padding: bool,
        input: &[f32],
        first: usize,
        scratch: &mut [f32],
        rows: &mut [f32],
    ) {
        let Self(window @ Window { z, y, x }) = self;
        let identity = if IS_MAX { f32::NEG_INFINITY } else { 0.0 };
        let count = |axis: &Axis, at| axis.tap_count(at, counts_padding);
        let (padded, counts) = scratch[..self.scratch_len()].split_at_mut(self.padded_len());
        padded.fill(identity);
        if !IS_MAX {
            counts.iter_mut().enumerate().for_each(|(at, it)| *it = count(&x, at) as f32);
        }

        let mut place = window.place_of_line(first);
        for results in rows.chunks_exact_mut(x.output) {
            let mut lines = ArrayVec::<[&[f32]; MAX_LINES]>::new();
            for z_tap in z.taps(place[1]) {
                for y_tap in y.taps(place[2]) {
                    let start = window.source_line(place, [z_tap, y_tap]) * x.input;
                    lines.push(&input[start..][..x.input]);
                }
            }
            let merged = &mut padded[x.before..][..x.input];
            for at in vectors(x.input) {
                let mut total = Wide::<S>::splat(simd, identity);
                for line in &lines {
                    total = combine::<S, IS_MAX>(total, load(simd, line, at));
                }
                total.store_slice(&mut merged[at..][..WIDE]);
            }

            let lines = if IS_MAX { 0 } else { count(&z, place[1]) * count(&y, place[2]) };
            for at in vectors(x.output) {
                let mut total = slide::<S, IS_MAX>(simd, &x, &padded[at * x.stride..]);
                if x.stride == 2 {
                    let later = &padded[2 * at + WIDE..];
                    total = total.unzip_low(slide::<S, IS_MAX>(simd, &x, later));
                }
                if !IS_MAX {
                    total /= load::<S, Wide<S>>(simd, counts, at) * lines as f32;
                }
                total.store_slice(&mut results[at..][..WIDE]);
            }
            place = window.place_after(place);
        }
    }
}

/// Where the vectors start that cover `len` elements. The last may overlap the one before.
#[inline(always)]
fn vectors(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(WIDE)).map(move |index| (index * WIDE).min(len - WIDE))
}

/// The windows at each of the line's first pixels.
#[inline(always)]
fn slide<S: Simd, const IS_MAX: bool>(simd: S, x: &Axis, line: &[f32]) -> Wide<S> {
    let mut total = load(simd, line, 0);
    for tap in 1..x.kernel {
        total = combine::<S, IS_MAX>(total, load(simd, line, tap * x.dilation));
    }
    total
}

#[inline(always)]
fn combine<S: Simd, const IS_MAX: bool>(a: Wide<S>, b: Wide<S>) -> Wide<S> {
    if IS_MAX { (a.simd_gt(b) | a.is_nan()).select(a, b) } else { a + b }
}
