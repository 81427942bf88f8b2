//! Depthwise convolutions from bytes to bytes. They are summed in `f32`, so a filter must be short
//! enough for that to be exact. A strip of channels is widened a line at a time, into a ring that
//! stays in the cache, so that a tap costs only a multiplication.

use fearless_simd::prelude::*;

use crate::integer_matmul::{Coder, Image, Requantise, per_column};
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{Native, WIDE, lanes, load};
use crate::{Cpu, Window};

/// Neighbouring pixels that share each load of the weights.
const PIXELS: usize = 4;
/// A task widens again the lines that it shares with the one above, so it should have this many.
const TASK_LINES: usize = 16;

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
    /// Strides and dilations must be at most this, since lines are stored with padding.
    pub const MAX_STEP: usize = 256;

    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        // The ring has one more line, for the sums.
        let ring = (self.window.y.kernel + 1) * self.line_pixels() * 2 * WIDE;
        (self.weights_len() + cpu.threads.count() * ring) * size_of::<f32>()
    }

    fn weights_len(&self) -> usize {
        self.window.y.kernel * self.window.x.kernel * self.tap_stride()
    }

    /// Those that the windows of a line reach, when there are whole groups of them.
    fn line_pixels(&self) -> usize {
        let x = self.window.x;
        (x.output.max(1).next_multiple_of(PIXELS) - 1) * x.stride + (x.kernel - 1) * x.dilation + 1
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
        let (weights, rings) =
            scratch[..self.scratch_bytes(cpu)].split_at_mut(self.weights_len() * size_of::<f32>());
        let weights: &mut [f32] = bytemuck::cast_slice_mut(weights);
        let (taps, flip) = (filters.codes.len() / self.channels, u8::from(filters.is_signed) << 7);
        weights.fill(0.0);
        let each = filters.codes.chunks_exact(taps).zip(filters.zeros.iter().cycle());
        for (channel, (codes, zero)) in each.enumerate() {
            for (tap, code) in codes.iter().enumerate() {
                weights[tap * self.tap_stride() + channel] =
                    f32::from(code ^ flip) - f32::from(zero ^ flip);
            }
        }
        let line_len = self.window.x.output * self.channels;
        let share = (output.len() / line_len).div_ceil(cpu.threads.count());
        let lines = share.div_ceil(share.div_ceil(TASK_LINES)).max(CHUNK.div_ceil(line_len));
        cpu.threads.for_each_chunk_with(output, lines * line_len, rings, |start, output, ring| {
            let ring = bytemuck::cast_slice_mut(ring);
            vectorize!(cpu.isa, |simd| {
                for channel in (0..self.channels).step_by(2 * lanes(simd)) {
                    let strip = Strip { conv: self, image, weights, requantise, channel };
                    strip.compute(simd, start / line_len, ring, output);
                }
            });
        });
    }
}

/// Two vectors of channels, from `channel` on.
struct Strip<'a> {
    conv: &'a CodeConv,
    image: Image<'a>,
    /// As `[taps, channels]`, less their zero points.
    weights: &'a [f32],
    requantise: Requantise<'a>,
    channel: usize,
}

type Pair<S> = [Native<S>; 2];

/// Widened lines, each with the tap along `y` that meets it.
trait Lines<'a>: Iterator<Item = (usize, &'a [f32])> + Clone {}

impl<'a, T: Iterator<Item = (usize, &'a [f32])> + Clone> Lines<'a> for T {}

/// What a strip's sums need to become codes.
struct Finish<S: Simd> {
    biases: [S::i32s; 2],
    factors: Pair<S>,
    offsets: Pair<S>,
    coder: Coder,
}

impl<S: Simd> Finish<S> {
    #[inline(always)]
    fn store(&self, simd: S, sums: &[f32], codes: &mut [u8]) {
        let mut steps: Pair<S> = [load(simd, sums, 0), load(simd, sums, lanes(simd))];
        for (half, steps) in steps.iter_mut().enumerate() {
            let total = steps.to_int::<S::i32s>() + self.biases[half];
            *steps = total.to_float::<Native<S>>() * self.factors[half] + self.offsets[half];
        }
        self.coder.store(simd, steps, codes);
    }
}

impl Strip<'_> {
    #[inline(always)]
    fn compute<S: Simd>(&self, simd: S, first_line: usize, ring: &mut [f32], output: &mut [u8]) {
        let (CodeConv { window: window @ Window { y, x, .. }, channels }, channel) =
            (*self.conv, self.channel);
        let finish = Finish {
            biases: per_column(simd, self.requantise.biases, channel, |it| it),
            factors: per_column(simd, self.requantise.factors, channel, |it| it),
            offsets: per_column(simd, self.requantise.offsets, channel, |it| it),
            coder: self.requantise.coder(),
        };
        let width = (channels - channel).min(2 * lanes(simd));
        let is_usual = (y.kernel, x.kernel, x.dilation) == (3, 3, 1) && x.stride <= 2;
        let slot_len = self.conv.line_pixels() * 2 * lanes(simd);
        let (sums, ring) = ring.split_at_mut(slot_len);
        let sums = &mut sums[..x.output.next_multiple_of(PIXELS) * 2 * lanes(simd)];
        let mut widened_until = 0;
        for (line, output) in (first_line..).zip(output.chunks_exact_mut(x.output * channels)) {
            let place = window.place_of_line(line);
            let y_taps = y.taps(place[2]);
            let mut first_slot = 0;
            for y_tap in y_taps.clone() {
                let source = window.source_line(place, [0, y_tap]);
                let slot = source / y.dilation % y.kernel;
                if y_tap == y_taps.start {
                    first_slot = slot;
                }
                if source >= widened_until || y.dilation > 1 {
                    self.widen(simd, source, &mut ring[slot * slot_len..][..slot_len]);
                    widened_until = source + 1;
                }
            }
            let slots = y_taps.zip((first_slot..y.kernel).chain(0..first_slot));
            let lines = slots.map(|(y_tap, slot)| (y_tap, &ring[slot * slot_len..][..slot_len]));
            match (is_usual, x.stride) {
                (true, 1) => self.three_by_three::<S, 1>(simd, lines, sums),
                (true, _) => self.three_by_three::<S, 2>(simd, lines, sums),
                _ => self.any_window(simd, lines, sums),
            }
            // In a loop of their own, the sums above leave the registers to the weights.
            let pixels =
                output[channel..].chunks_mut(channels).zip(sums.chunks_exact(2 * lanes(simd)));
            if width == 2 * lanes(simd) {
                for (codes, sums) in pixels {
                    finish.store(simd, sums, &mut codes[..2 * lanes(simd)]);
                }
            } else {
                for (codes, sums) in pixels {
                    finish.store(simd, sums, &mut codes[..width]);
                }
            }
        }
    }

    /// The sums of one line, from the `lines` inside the image and their taps.
    #[inline(always)]
    fn any_window<'a, S: Simd>(&self, simd: S, lines: impl Lines<'a>, all: &mut [f32]) {
        let len = PIXELS * 2 * lanes(simd);
        for (group, all) in all.chunks_exact_mut(len).enumerate() {
            let mut sums = [[Native::<S>::splat(simd, 0.0); 2]; PIXELS];
            for (y_tap, line) in lines.clone() {
                sums = self.add_line(
                    simd,
                    sums,
                    &line[group * len * self.conv.window.x.stride..],
                    y_tap,
                );
            }
            for (sum, to) in sums.as_flattened().iter().zip(all.chunks_exact_mut(lanes(simd))) {
                sum.store_slice(to);
            }
        }
    }

    /// The same for the commonest filter, whose weights for one vector fit in registers.
    #[inline(always)]
    fn three_by_three<'a, S: Simd, const STRIDE: usize>(
        &self,
        simd: S,
        inside: impl Lines<'a>,
        all: &mut [f32],
    ) {
        let (width, zero) = (2 * lanes(simd), Native::<S>::splat(simd, 0.0));
        let Some((_, any_line)) = inside.clone().next() else { return all.fill(0.0) };
        for half in [0, lanes(simd)] {
            // A line of the padding reads any other, with weights of zero.
            let (mut lines, mut weights) = ([any_line; 3], [[zero; 3]; 3]);
            for (y_tap, line) in inside.clone() {
                lines[y_tap] = line;
                for (x_tap, weight) in weights[y_tap].iter_mut().enumerate() {
                    let tap = (y_tap * 3 + x_tap) * self.conv.tap_stride();
                    *weight = load(simd, self.weights, tap + self.channel + half);
                }
            }
            for (group, all) in all.chunks_exact_mut(PIXELS * width).enumerate() {
                let (mut sums, span) = ([zero; PIXELS], (PIXELS - 1) * STRIDE + 2);
                for y_tap in 0..3 {
                    let under = &lines[y_tap][group * PIXELS * STRIDE * width + half..]
                        [..span * width + lanes(simd)];
                    for at in 0..span + 1 {
                        let value: Native<S> = load(simd, under, at * width);
                        for (pixel, sum) in sums.iter_mut().enumerate() {
                            if let x_tap @ 0..3 = at.wrapping_sub(pixel * STRIDE) {
                                *sum = weights[y_tap][x_tap].mul_add(value, *sum);
                            }
                        }
                    }
                }
                for (pixel, sum) in sums.into_iter().enumerate() {
                    sum.store_slice(&mut all[pixel * width + half..][..lanes(simd)]);
                }
            }
        }
    }

    /// Writes the image's line `source`, less its zero point and between its padding.
    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S, source: usize, slot: &mut [f32]) {
        let (x, channels, width) = (self.conv.window.x, self.conv.channels, 2 * lanes(simd));
        let flip = i32::from(self.image.is_signed) << 7;
        let zero = i32::from(self.image.zero) ^ flip;
        let (before, rest) = slot.split_at_mut((x.before * width).min(slot.len()));
        let (pixels, after) = rest.split_at_mut((x.input * width).min(rest.len()));
        before.fill(0.0);
        after.fill(0.0);
        let starts = (source * x.input * channels + self.channel..).step_by(channels);
        for (pixel, at) in pixels.chunks_exact_mut(width).zip(starts) {
            // Lanes past the last channel have no weight, so they may read the next pixel.
            let codes = match self.image.codes.get(at..at + width) {
                Some(codes) => codes,
                None => &with_padding(&self.image.codes[at..])[..width],
            };
            for (half, floats) in pixel.chunks_exact_mut(lanes(simd)).enumerate() {
                let words = S::i32s::from_fn(
                    simd,
                    #[inline(always)]
                    |lane| codes[half * lanes(simd) + lane].into(),
                );
                floats.copy_from_slice(((words ^ flip) - zero).to_float::<Native<S>>().as_slice());
            }
        }
    }

    /// Adds one line of the filter to the sums of neighbouring pixels.
    #[inline(always)]
    fn add_line<S: Simd>(
        &self,
        simd: S,
        mut sums: [Pair<S>; PIXELS],
        pixels: &[f32],
        y_tap: usize,
    ) -> [Pair<S>; PIXELS] {
        let (x, width) = (self.conv.window.x, 2 * lanes(simd));
        for x_tap in 0..x.kernel {
            let tap = (y_tap * x.kernel + x_tap) * self.conv.tap_stride() + self.channel;
            let weights = &self.weights[tap..][..width];
            let under =
                &pixels[x_tap * x.dilation * width..][..((PIXELS - 1) * x.stride + 1) * width];
            for half in 0..2 {
                let weight: Native<S> = load(simd, weights, half * lanes(simd));
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    let at = pixel * x.stride * width + half * lanes(simd);
                    sums[half] = weight.mul_add(load::<S, Native<S>>(simd, under, at), sums[half]);
                }
            }
        }
        sums
    }
}

#[cold]
fn with_padding(codes: &[u8]) -> [u8; 2 * WIDE] {
    std::array::from_fn(|at| codes.get(at).copied().unwrap_or(0))
}
