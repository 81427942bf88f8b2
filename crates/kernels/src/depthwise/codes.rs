//! Depthwise convolutions from bytes to bytes. They are summed in `f32`, so a filter must be short
//! enough for that to be exact.

use fearless_simd::prelude::*;

use crate::integer_matmul::{Image, Requantise, per_column};
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{Native, WIDE, lanes, load};
use crate::{Cpu, Window};

/// Neighbouring pixels that share each load of the weights.
const PIXELS: usize = 4;

/// The window must be flat along `z`.
#[derive(Clone, Copy, Debug)]
pub struct CodeConv {
    pub window: Window,
    pub channels: usize,
}

/// Codes of `[channels, taps]`, with one zero point for all channels or one for each.
#[derive(Clone, Copy, Debug)]
pub struct Filters<'a> {
    pub codes: &'a [u8],
    pub zeros: &'a [u8],
    pub is_signed: bool,
}

impl CodeConv {
    pub fn scratch_bytes(&self) -> usize {
        self.window.y.kernel * self.window.x.kernel * self.tap_stride() * size_of::<f32>()
    }

    fn tap_stride(&self) -> usize {
        self.channels.next_multiple_of(2 * WIDE)
    }

    pub fn run(
        &self,
        cpu: &Cpu,
        image: Image<'_>,
        filters: Filters<'_>,
        requantise: Requantise<'_>,
        scratch: &mut [u8],
        output: &mut [u8],
    ) {
        let weights: &mut [f32] = bytemuck::cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
        let (taps, flip) = (filters.codes.len() / self.channels, u8::from(filters.is_signed) << 7);
        weights.fill(0.0);
        let each = filters.codes.chunks_exact(taps).zip(filters.zeros.iter().cycle());
        for (channel, (codes, zero)) in each.enumerate() {
            for (tap, code) in codes.iter().enumerate() {
                weights[tap * self.tap_stride() + channel] =
                    f32::from(code ^ flip) - f32::from(zero ^ flip);
            }
        }
        let row_len = self.window.x.output * self.channels;
        cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(row_len), |start, rows| {
            for (line, output) in (start / row_len..).zip(rows.chunks_exact_mut(row_len)) {
                let row = Row {
                    conv: self,
                    image,
                    weights,
                    requantise,
                    place: self.window.place_of_line(line),
                };
                vectorize!(cpu.isa, |simd| row.compute(simd, output));
            }
        });
    }
}

struct Row<'a> {
    conv: &'a CodeConv,
    image: Image<'a>,
    /// As `[taps, channels]`, less their zero points.
    weights: &'a [f32],
    requantise: Requantise<'a>,
    place: [usize; 3],
}

type Pair<S> = [Native<S>; 2];

impl Row<'_> {
    #[inline(always)]
    fn compute<S: Simd>(&self, simd: S, output: &mut [u8]) {
        let (x, channels) = (self.conv.window.x, self.conv.channels);
        let Requantise { biases, factors, offsets, .. } = self.requantise;
        let (first, end) = (x.positions_with(0).start, x.positions_with(x.kernel - 1).end);
        for channel in (0..channels).step_by(2 * lanes(simd)) {
            let biases: [S::i32s; 2] = per_column(simd, biases, channel, |it| it);
            let factors: Pair<S> = per_column(simd, factors, channel, |it| it);
            let offsets: Pair<S> = per_column(simd, offsets, channel, |it| it);
            let width = (channels - channel).min(2 * lanes(simd));
            let whole_start = self.start(simd, channel, 0..x.kernel);
            macro_rules! store {
                ($sums:expr, $column:expr) => {{
                    let mut steps: Pair<S> = $sums;
                    for half in 0..2 {
                        let total = steps[half].to_int::<S::i32s>() + biases[half];
                        steps[half] = total.to_float::<Native<S>>() * factors[half] + offsets[half];
                    }
                    let codes = &mut output[$column * channels + channel..][..width];
                    self.requantise.store(simd, steps, codes);
                }};
            }
            let mut column = 0;
            while column < x.output {
                if column >= first && column + PIXELS <= end {
                    let sums =
                        self.sum(simd, [whole_start; PIXELS], [column, channel], 0..x.kernel);
                    for (pixel, sums) in sums.into_iter().enumerate() {
                        store!(sums, column + pixel);
                    }
                    column += PIXELS;
                    continue;
                }
                let taps = x.taps(column);
                let is_whole = taps.len() == x.kernel;
                let start =
                    if is_whole { whole_start } else { self.start(simd, channel, taps.clone()) };
                store!(self.sum(simd, [start], [column, channel], taps)[0], column);
                column += 1;
            }
        }
    }

    /// What the image's zero point takes from a sum over these taps along `x`.
    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, channel: usize, x_taps: std::ops::Range<usize>) -> Pair<S> {
        let (Window { y, x, .. }, mut sums) =
            (self.conv.window, [Native::<S>::splat(simd, 0.0); 2]);
        for y_tap in y.taps(self.place[2]) {
            for x_tap in x_taps.clone() {
                let weights = self.weights_at(simd, y_tap * x.kernel + x_tap, channel);
                sums = [sums[0] + weights[0], sums[1] + weights[1]];
            }
        }
        let zero = -f32::from(self.image.zero ^ self.flip());
        [sums[0] * zero, sums[1] * zero]
    }

    #[inline(always)]
    fn flip(&self) -> u8 {
        u8::from(self.image.is_signed) << 7
    }

    #[inline(always)]
    fn weights_at<S: Simd>(&self, simd: S, tap: usize, channel: usize) -> Pair<S> {
        let own = &self.weights[tap * self.conv.tap_stride() + channel..][..2 * lanes(simd)];
        [load(simd, own, 0), load(simd, own, lanes(simd))]
    }

    /// Adds the taps of `N` pixels from `column` on.
    #[inline(always)]
    fn sum<S: Simd, const N: usize>(
        &self,
        simd: S,
        mut sums: [Pair<S>; N],
        [column, channel]: [usize; 2],
        x_taps: std::ops::Range<usize>,
    ) -> [Pair<S>; N] {
        let (window @ Window { y, x, .. }, channels) = (self.conv.window, self.conv.channels);
        let (step, flip, width) = (x.stride * channels, i32::from(self.flip()), 2 * lanes(simd));
        let (y_taps, image) = (y.taps(self.place[2]), self.image.codes);
        if y_taps.is_empty() || x_taps.is_empty() {
            return sums;
        }
        let corner = window.source_line(self.place, [0, y_taps.start]) * x.input
            + x.source(column, x_taps.start);
        let (down, across) = (y.dilation * x.input * channels, x.dilation * channels);
        let (first, last) =
            (corner * channels + channel, (y_taps.len() - 1) * down + (x_taps.len() - 1) * across);
        macro_rules! each_tap {
            (|$at:ident| $codes:expr) => {
                for (y_tap, line) in y_taps.zip((first..).step_by(down)) {
                    for x_tap in x_taps.clone() {
                        let weights = self.weights_at(simd, y_tap * x.kernel + x_tap, channel);
                        for (pixel, sums) in sums.iter_mut().enumerate() {
                            let $at = line + (x_tap - x_taps.start) * across + pixel * step;
                            let own: &[u8] = $codes;
                            for half in 0..2 {
                                let words = S::i32s::from_fn(
                                    simd,
                                    #[inline(always)]
                                    |lane| own[half * lanes(simd) + lane].into(),
                                );
                                sums[half] = (words ^ flip)
                                    .to_float::<Native<S>>()
                                    .mul_add(weights[half], sums[half]);
                            }
                        }
                    }
                }
            };
        }
        // Lanes past the last channel have no weight, so they may read the next pixel.
        if first + last + (N - 1) * step + width <= image.len() {
            // SAFETY: the last tap of the last pixel has just been checked.
            each_tap!(|at| unsafe { std::slice::from_raw_parts(image.as_ptr().add(at), width) });
        } else {
            each_tap!(|at| &with_padding(&image[at..]));
        }
        sums
    }
}

#[cold]
fn with_padding(codes: &[u8]) -> [u8; 2 * WIDE] {
    std::array::from_fn(|at| codes.get(at).copied().unwrap_or(0))
}
