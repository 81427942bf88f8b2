//! Pooling of channels-last images.
//!
//! The lines under a row of windows are first combined into one, and then the taps along it. Both
//! steps run along whole lines, so they fill their vectors however few the channels are.

mod planes;

use self::planes::{Function, Planes};
use crate::element::Element;
use crate::isa::autovectorize;
use crate::threads::CHUNK;
use crate::{Axis, Cpu, Window};

/// With fewer channels, windows that skip pixels are computed at every pixel, and then picked.
const FEW_CHANNELS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub window: Window,
    pub channels: usize,
}

impl Pool {
    pub fn scratch_bytes<T>(&self, cpu: &Cpu) -> usize {
        let len = self.merged_len() + self.dense().map_or(0, |it| it.output) * self.channels;
        let len = len.max(Planes::of(self).map_or(0, Planes::scratch_len));
        cpu.threads.count() * (len.max(1) * size_of::<T>()).next_multiple_of(64)
    }

    /// Padding never wins.
    pub fn max<T: Element>(&self, cpu: &Cpu, input: &[T], scratch: &mut [u8], output: &mut [T]) {
        self.run(cpu, (T::LEAST, T::greater, |_, _| ()), input, scratch, output);
    }

    /// The same, and faster on planes.
    pub fn max_of_floats(&self, cpu: &Cpu, input: &[f32], scratch: &mut [u8], output: &mut [f32]) {
        let scratch = &mut scratch[..self.scratch_bytes::<f32>(cpu)];
        match Planes::of(self) {
            Some(planes) => planes.run(cpu, Function::Max, input, scratch, output),
            None => self.max(cpu, input, scratch, output),
        }
    }

    /// Padding counts as zeros if `counts_padding`, and else is left out.
    pub fn mean(
        &self,
        cpu: &Cpu,
        counts_padding: bool,
        input: &[f32],
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        if let Some(planes) = Planes::of(self) {
            let scratch = &mut scratch[..self.scratch_bytes::<f32>(cpu)];
            return planes.run(cpu, Function::Mean { counts_padding }, input, scratch, output);
        }
        let (Self { window: Window { z, y, x }, channels }, whole) =
            (*self, self.window.x.whole_windows());
        let count = |axis: &Axis, at| axis.tap_count(at, counts_padding);
        let divide = |[_, plane, row]: [usize; 3], sums: &mut [f32]| {
            let lines = count(&z, plane) * count(&y, row);
            let edges =
                (0..whole.start).chain(whole.end..x.output).map(|at| (at..at + 1, count(&x, at)));
            for (columns, taps) in edges.chain([(whole.clone(), x.kernel)]) {
                let (sums, divisor) = (
                    &mut sums[columns.start * channels..columns.end * channels],
                    (lines * taps) as f32,
                );
                autovectorize!(cpu.isa, sums.iter_mut().for_each(|sum| *sum /= divisor));
            }
        };
        self.run(cpu, (0.0, f32::add, divide), input, scratch, output);
    }

    /// Where in its image each maximum is, or -1 under padding alone. Ties go to the first.
    pub fn find_max<T: Element>(&self, cpu: &Cpu, input: &[T], output: &mut [i64]) {
        const BLOCK: usize = 64;
        let Self { window: window @ Window { z, y, x }, channels } = *self;
        cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(channels), |start, chunk| {
            for (pixel, found) in (start / channels..).zip(chunk.chunks_exact_mut(channels)) {
                let (place @ [image, plane, row], column) =
                    (window.place_of_line(pixel / x.output), pixel % x.output);
                let lines =
                    z.taps(plane).flat_map(|z_tap| y.taps(row).map(move |y_tap| [z_tap, y_tap]));
                let starts = lines.map(|taps| window.source_line(place, taps) * x.input);
                let sources = starts
                    .flat_map(|start| x.taps(column).map(move |tap| start + x.source(column, tap)));
                for (first, found) in (0..).step_by(BLOCK).zip(found.chunks_mut(BLOCK)) {
                    let mut ranks = [0; BLOCK];
                    found.fill(-1);
                    autovectorize!(
                        cpu.isa,
                        for source in sources.clone() {
                            let position = (source - image * window.input_pixels()) as i64;
                            let each = found
                                .iter_mut()
                                .zip(&mut ranks)
                                .zip(&input[source * channels + first..]);
                            for ((found, best), value) in each {
                                let wins = *found < 0 || value.rank() > *best;
                                (*found, *best) = std::hint::select_unpredictable(
                                    wins,
                                    (position, value.rank()),
                                    (*found, *best),
                                );
                            }
                        }
                    );
                }
            }
        });
    }

    /// The elements of the line into which others are combined, if there can be others.
    fn merged_len(&self) -> usize {
        let Window { z, y, x } = self.window;
        if [z, y] == [Axis::FLAT; 2] { 0 } else { x.input * self.channels }
    }

    /// The axis with a window at every pixel, if those are computed first.
    fn dense(&self) -> Option<Axis> {
        let x = self.window.x;
        let pays = (2..=4).contains(&x.stride)
            && self.channels < FEW_CHANNELS
            && (x.stride, self.channels) != (2, 1);
        pays.then(|| Axis { stride: 1, output: (x.output - 1) * x.stride + 1, ..x })
    }

    fn run<T: Element>(
        &self,
        cpu: &Cpu,
        (identity, combine, finish): (
            T,
            impl Fn(T, T) -> T + Copy + Sync,
            impl Fn([usize; 3], &mut [T]) + Sync,
        ),
        input: &[T],
        scratch: &mut [u8],
        output: &mut [T],
    ) {
        let Self { window: window @ Window { z, y, x }, channels } = *self;
        let (line_len, row_len, dense) = (x.input * channels, x.output * channels, self.dense());
        let scratch = &mut scratch[..self.scratch_bytes::<T>(cpu)];
        cpu.threads.for_each_chunk_with(
            output,
            CHUNK.next_multiple_of(row_len),
            scratch,
            |start, rows, scratch| {
                let (merged, spread) =
                    bytemuck::cast_slice_mut::<_, T>(scratch).split_at_mut(self.merged_len());
                for (row, results) in (start / row_len..).zip(rows.chunks_exact_mut(row_len)) {
                    let place @ [_, plane, row] = window.place_of_line(row);
                    let (z_taps, y_taps) = (z.taps(plane), y.taps(row));
                    let taps =
                        z_taps.flat_map(|z_tap| y_taps.clone().map(move |y_tap| [z_tap, y_tap]));
                    let mut lines = taps.map(|taps| {
                        &input[window.source_line(place, taps) * line_len..][..line_len]
                    });
                    autovectorize!(cpu.isa, {
                        let line = match (lines.next(), lines.next()) {
                            (Some(first), Some(second)) => {
                                let pairs = merged.iter_mut().zip(first).zip(second);
                                pairs.for_each(|((total, &a), &b)| *total = combine(a, b));
                                for line in lines {
                                    accumulate(merged, line, combine);
                                }
                                &*merged
                            }
                            (Some(only), None) => only,
                            _ => {
                                merged.fill(identity);
                                &*merged
                            }
                        };
                        let (axis, totals) = match &dense {
                            Some(dense) => (dense, &mut spread[..dense.output * channels]),
                            None => (&x, &mut *results),
                        };
                        match (axis.stride, channels) {
                            // The usual pool of a plane, for which known steps make vector code.
                            (2, 1) => slide(
                                &Axis { stride: 2, ..*axis },
                                1,
                                (identity, combine),
                                line,
                                totals,
                            ),
                            _ => slide(axis, channels, (identity, combine), line, totals),
                        }
                        if dense.is_some() {
                            pick(spread, x.stride, channels, results);
                        }
                    });
                    finish(place, results);
                }
            },
        );
    }
}

#[inline(always)]
fn slide<T: Copy>(
    x: &Axis,
    channels: usize,
    (identity, combine): (T, impl Fn(T, T) -> T + Copy),
    line: &[T],
    totals: &mut [T],
) {
    totals.fill(identity);
    // A window may be far longer than the input.
    for tap in x.taps(x.output - 1).start..x.taps(0).end {
        let columns = x.positions_with(tap);
        if columns.is_empty() {
            continue;
        }
        let values = &line[x.source(columns.start, tap) * channels..];
        let totals = &mut totals[columns.start * channels..columns.end * channels];
        if x.stride == 1 {
            accumulate(totals, values, combine);
        } else if (x.stride, channels) == (2, 1) {
            let (pairs, last) = values.as_chunks::<2>();
            totals
                .iter_mut()
                .zip(pairs)
                .for_each(|(total, pair)| *total = combine(*total, pair[0]));
            accumulate(totals.get_mut(pairs.len()..).unwrap_or_default(), last, combine);
        } else if channels == 1 {
            let each = totals.iter_mut().zip(values.chunks(x.stride));
            each.for_each(|(total, values)| *total = combine(*total, values[0]));
        } else {
            for (totals, values) in
                totals.chunks_exact_mut(channels).zip(values.chunks(x.stride * channels))
            {
                accumulate(totals, values, combine);
            }
        }
    }
}

#[inline(always)]
fn accumulate<T: Copy>(totals: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total = combine(*total, value));
}

/// Takes every `stride`th pixel.
#[inline(always)]
fn pick<T: Copy>(from: &[T], stride: usize, channels: usize, to: &mut [T]) {
    // Lengths that are known here make each copy a few moves instead of a call.
    macro_rules! each {
        ($stride:expr, $channels:expr) => {
            for (pixel, to) in to.chunks_exact_mut($channels).enumerate() {
                to.copy_from_slice(&from[pixel * $stride * $channels..][..$channels]);
            }
        };
    }
    match (stride, channels) {
        (_, 1) => each!(stride, 1),
        (_, 3) => each!(stride, 3),
        (_, 4) => each!(stride, 4),
        _ => each!(stride, channels),
    }
}
