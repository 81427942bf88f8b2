//! Depthwise convolutions of channels-last images: one filter for each channel.

#![allow(unsafe_code)]

mod codes;
mod sliding;

use fearless_simd::prelude::*;

pub use self::codes::{CodeConv, Filters};
use crate::isa::vectorize;
use crate::product::{Epilogue, Unaligned};
use crate::threads::CHUNK;
use crate::vector::{self, Native, lanes, load_unchecked};
use crate::{Cpu, Operand, Window, unary};

/// Neighbouring pixels that share each load of the weights.
const PIXELS: usize = 4;

/// Turns weights of `[channels, taps]` into `[taps, channels]`.
pub fn pack(weights: &[Unaligned], channels: usize, packed: &mut [f32]) {
    let taps = weights.len() / channels.max(1);
    for (index, weight) in packed.iter_mut().enumerate() {
        *weight = f32::from_le_bytes(weights[index % channels * taps + index / channels]);
    }
}

pub fn convolve(
    cpu: &Cpu,
    window: &Window,
    channels: usize,
    input: &[f32],
    packed: &[f32],
    epilogue: &Epilogue<'_>,
    output: &mut [f32],
) {
    let Window { z, y, x } = *window;
    let (row_len, plane_len) = (x.output * channels, y.input * x.input * channels);
    let plane_weights = y.kernel * x.kernel * channels;
    assert_eq!(packed.len(), z.kernel * plane_weights);
    let (clamp, activation) = epilogue.split_activation();
    cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(row_len.max(1)), |start, rows| {
        let mut place = window.place_of_line(start / row_len);
        for (index, output) in (start / row_len..).zip(rows.chunks_exact_mut(row_len)) {
            let (image, z_taps) = (&input[place[0] * z.input * plane_len..], z.taps(place[1]));
            let front = if z_taps.is_empty() { 0 } else { z.source(place[1], z_taps.start) };
            let row = Row {
                window,
                channels,
                image: &image[front * plane_len..z.input * plane_len],
                weights: &packed[z_taps.start * plane_weights..],
                planes: z_taps.len(),
                y: place[2],
                scale: epilogue.scale,
                bias: epilogue.bias,
                residual: epilogue.residual.map(|residual| residual.part(index * row_len, row_len)),
                clamp: clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]),
            };
            vectorize!(cpu.isa, |simd| row.compute(simd, output));
            if let Some(function) = activation {
                unary::map_pieces(cpu.isa, function, std::iter::once((Operand::Output, output)));
            }
            place = window.place_after(place);
        }
    });
}

/// All that one row of the output needs.
struct Row<'a> {
    window: &'a Window,
    channels: usize,
    /// Both begin with the first tap along `z` that is inside the image.
    image: &'a [f32],
    weights: &'a [f32],
    /// How many such taps there are.
    planes: usize,
    y: usize,
    scale: f32,
    bias: Option<&'a [f32]>,
    residual: Option<Operand<'a>>,
    clamp: [f32; 2],
}

/// Some pixels of the row, and the taps that are inside the image for all of them.
struct Span {
    column: usize,
    /// The number of those taps along `y` and along `x`.
    taps: [usize; 2],
    /// Where the first one's pixel starts in the image, and where its weights do.
    source: usize,
    weights: usize,
}

impl Row<'_> {
    #[inline(always)]
    fn compute<S: Simd>(&self, simd: S, output: &mut [f32]) {
        if self.slide(simd, output) {
            return;
        }
        let (x, mut column) = (&self.window.x, 0);
        while column < x.output {
            let (span, x_taps) = (self.span_at(column), x.taps(column));
            if column + PIXELS <= x.output && x.taps(column + PIXELS - 1) == x_taps {
                self.compute_span::<S, PIXELS, 2>(simd, &span, output);
                column += PIXELS;
            } else {
                self.compute_span::<S, 1, 8>(simd, &span, output);
                column += 1;
            }
        }
    }

    #[inline(always)]
    fn span_at(&self, column: usize) -> Span {
        let Window { y, x, .. } = self.window;
        let (y_taps, x_taps) = (y.taps(self.y), x.taps(column));
        if y_taps.is_empty() || x_taps.is_empty() {
            return Span { column, taps: [0; 2], source: 0, weights: 0 };
        }
        let pixel = y.source(self.y, y_taps.start) * x.input + x.source(column, x_taps.start);
        Span {
            column,
            taps: [y_taps.len(), x_taps.len()],
            source: pixel * self.channels,
            weights: (y_taps.start * x.kernel + x_taps.start) * self.channels,
        }
    }

    #[inline(always)]
    fn compute_span<S: Simd, const N: usize, const VECTORS: usize>(
        &self,
        simd: S,
        span: &Span,
        output: &mut [f32],
    ) {
        let mut channel = 0;
        while channel + VECTORS * lanes(simd) <= self.channels {
            self.compute_block::<S, N, VECTORS>(simd, span, channel, output);
            channel += VECTORS * lanes(simd);
        }
        while channel + lanes(simd) <= self.channels {
            self.compute_block::<S, N, 1>(simd, span, channel, output);
            channel += lanes(simd);
        }
        for channel in channel..self.channels {
            (0..N).for_each(|pixel| self.compute_element(span, pixel, channel, output));
        }
    }

    /// Visits each of the span's taps: where its first pixel starts, and where its weights do.
    #[inline(always)]
    fn for_each_tap(&self, span: &Span, mut visit: impl FnMut(usize, usize)) {
        let Self { window: Window { z, y, x }, channels, .. } = *self;
        for plane in 0..self.planes {
            let mut line = span.source + plane * z.dilation * y.input * x.input * channels;
            let mut line_weights = span.weights + plane * y.kernel * x.kernel * channels;
            for _ in 0..span.taps[0] {
                let (mut source, mut weights) = (line, line_weights);
                for _ in 0..span.taps[1] {
                    visit(source, weights);
                    source += x.dilation * channels;
                    weights += channels;
                }
                line += y.dilation * x.input * channels;
                line_weights += x.kernel * channels;
            }
        }
    }

    #[inline(always)]
    fn compute_block<S: Simd, const N: usize, const VECTORS: usize>(
        &self,
        simd: S,
        span: &Span,
        channel: usize,
        output: &mut [f32],
    ) {
        let pixel_step = self.window.x.stride * self.channels;
        let mut sums = [[Native::<S>::splat(simd, 0.0); VECTORS]; N];
        self.for_each_tap(
            span,
            #[inline(always)]
            |source, weights| {
                for vector in 0..VECTORS {
                    let channel = channel + vector * lanes(simd);
                    // SAFETY: the vector's channels exist, and the tap is inside the image for the
                    // span's first and last pixel, and so for all. `convolve` checked both lengths.
                    unsafe {
                        let weight =
                            load_unchecked(simd, self.weights.as_ptr().add(weights + channel));
                        for (pixel, sums) in sums.iter_mut().enumerate() {
                            let value = load_unchecked(
                                simd,
                                self.image.as_ptr().add(source + pixel * pixel_step + channel),
                            );
                            sums[vector] = value.mul_add(weight, sums[vector]);
                        }
                    }
                }
            },
        );

        let ([low, high], width) = (self.clamp, VECTORS * lanes(simd));
        let mut biases = [Native::<S>::splat(simd, 0.0); VECTORS];
        if let Some(bias) = self.bias {
            let bias = &bias[channel..][..width];
            for (vector, value) in biases.iter_mut().enumerate() {
                *value = vector::load(simd, bias, vector * lanes(simd));
            }
        }
        for (pixel, sums) in sums.into_iter().enumerate() {
            let start = (span.column + pixel) * self.channels + channel;
            let output = &mut output[start..][..width];
            let residual = self.residual.map(|residual| residual.part(start, width));
            for (vector, (sum, bias)) in sums.into_iter().zip(biases).enumerate() {
                let (at, mut total) = (vector * lanes(simd), sum.mul_add(self.scale, bias));
                if let Some(residual) = residual {
                    total += vector::load::<S, Native<S>>(simd, residual.or(output), at);
                }
                vector::clamp(total, low, high).store_slice(&mut output[at..at + lanes(simd)]);
            }
        }
    }

    /// For the channels that do not fill a vector.
    fn compute_element(&self, span: &Span, pixel: usize, channel: usize, output: &mut [f32]) {
        let (mut sum, offset) = (0.0, pixel * self.window.x.stride * self.channels + channel);
        self.for_each_tap(span, |source, weights| {
            sum += self.image[source + offset] * self.weights[weights + channel]
        });
        let at = (span.column + pixel) * self.channels + channel;
        let bias = self.bias.map_or(0.0, |bias| bias[channel]);
        let residual = self.residual.map_or(0.0, |residual| residual.or(output)[at]);
        let [low, high] = self.clamp;
        output[at] =
            vector::min_or_nan(vector::max_or_nan(sum * self.scale + bias + residual, low), high);
    }
}
