//! Convolutions of channels-last bytes. Each row that is prepared is the patch under one window.

use std::ops::Range;

use super::block::{Band, Finish, PreparedBand};
use super::pack::prepare_row;
use super::{Requantise, Weights, band_rows, longest_row_len, row_len};
use crate::copy::contiguous;
use crate::dot::{self, Dot, WithDot};
use crate::threads::CHUNK;
use crate::{Cpu, Window};

/// A channels-last image of codes.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    pub codes: &'a [u8],
    pub zero: u8,
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct IntegerConv {
    /// Of the result, in all images.
    pub pixels: usize,
    pub window: Window,
    pub weights: Weights,
}

impl IntegerConv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        self.prepared_bytes(cpu) + cpu.threads.count() * self.weights.depth.next_multiple_of(64)
    }

    fn prepared_bytes(&self, cpu: &Cpu) -> usize {
        let words = band_rows(self.weights, self.pixels) * longest_row_len(cpu, self.weights);
        (words * size_of::<i32>()).next_multiple_of(64)
    }

    /// `zeros` are the weights': one, or one for each filter. `output` gets codes, or else `i32`.
    pub fn run(
        &self,
        cpu: &Cpu,
        image: Image<'_>,
        (packed, zeros): (&[i32], &[u8]),
        requantise: Option<Requantise<'_>>,
        scratch: &mut [u8],
        output: &mut [u8],
    ) {
        let (weights, height) = (self.weights, band_rows(self.weights, self.pixels));
        let finish = requantise.map_or(Finish::Sums, Finish::Codes);
        let bounds = weights.bounds(packed, image.zero, image.is_signed);
        let bands = output.chunks_mut(height * weights.columns * finish.element_bytes());
        for (first_row, output) in (0..).step_by(height).zip(bands) {
            let band = Band { weights, packed, zeros, finish, first_row, bounds };
            let job = Job { conv: self, cpu, image, band, scratch, output };
            dot::dispatch(cpu.isa, Weights::largest(packed), job);
        }
    }

    /// Copies what is under the window of the pixel in `column` of the line at `place`. Of its `taps`
    /// along each axis, these are inside the image.
    #[inline(always)]
    fn gather(
        &self,
        (image, channels): (Image<'_>, usize),
        (place, column): ([usize; 3], usize),
        [z_taps, y_taps, x_taps]: [Range<usize>; 3],
        patch: &mut [u8],
    ) {
        let window @ Window { y, x, .. } = self.window;
        if z_taps.len() * y_taps.len() * x_taps.len() * channels < patch.len() {
            patch.fill(image.zero);
        }
        if x_taps.is_empty() {
            return;
        }
        let (pieces, len) =
            if x.dilation == 1 { (1, x_taps.len() * channels) } else { (x_taps.len(), channels) };
        for z_tap in z_taps {
            for y_tap in y_taps.clone() {
                let pixel = window.source_line(place, [z_tap, y_tap]) * x.input
                    + x.source(column, x_taps.start);
                let tap = (z_tap * y.kernel + y_tap) * x.kernel + x_taps.start;
                for piece in 0..pieces {
                    let from = &image.codes[(pixel + piece * x.dilation) * channels..][..len];
                    contiguous(from, &mut patch[(tap + piece) * channels..][..len]);
                }
            }
        }
    }
}

/// All the work on one band.
struct Job<'a> {
    conv: &'a IntegerConv,
    cpu: &'a Cpu,
    image: Image<'a>,
    band: Band<'a>,
    scratch: &'a mut [u8],
    output: &'a mut [u8],
}

impl WithDot for Job<'_> {
    type Output = ();

    fn run<D: Dot<PARTS>, const PARTS: usize>(self, dot: D) {
        let Self { conv, cpu, image, band, scratch, output } = self;
        let (Window { z, y, x }, Weights { depth, columns, .. }) = (conv.window, conv.weights);
        let is_pointwise = z.is_pointwise() && y.is_pointwise() && x.is_pointwise();
        let (row_len, count) =
            (row_len(conv.weights, PARTS), output.len() / columns / band.finish.element_bytes());
        let (prepared, patches) =
            scratch[..conv.scratch_bytes(cpu)].split_at_mut(conv.prepared_bytes(cpu));
        let rows = &mut bytemuck::cast_slice_mut(prepared)[..count * row_len];
        let (needs_sums, channels) =
            (band.has_zero_points(), depth / (z.kernel * y.kernel * x.kernel));
        let whole = x.whole_windows();
        let chunk_len = (CHUNK / 2).next_multiple_of(row_len);
        cpu.threads.for_each_chunk_with(rows, chunk_len, patches, |start, chunk, patch| {
            let (first, patch) = (band.first_row + start / row_len, &mut patch[..depth]);
            let (mut place, mut column) =
                (conv.window.place_of_line(first / x.output), first % x.output);
            let mut line_taps = [z.taps(place[1]), y.taps(place[2])];
            dot.vectorize(
                #[inline(always)]
                || {
                    for (pixel, row) in (first..).zip(chunk.chunks_exact_mut(row_len)) {
                        let codes = if is_pointwise {
                            &image.codes[pixel * depth..][..depth]
                        } else {
                            let x_taps =
                                if whole.contains(&column) { 0..x.kernel } else { x.taps(column) };
                            let [z_taps, y_taps] = line_taps.clone();
                            conv.gather(
                                (image, channels),
                                (place, column),
                                [z_taps, y_taps, x_taps],
                                patch,
                            );
                            &*patch
                        };
                        prepare_row(dot, Image { codes, ..image }, &band.bounds, needs_sums, row);
                        column += 1;
                        if column == x.output {
                            (place, column) = (conv.window.place_after(place), 0);
                            line_taps = [z.taps(place[1]), y.taps(place[2])];
                        }
                    }
                },
            );
        });
        PreparedBand { band, rows, row_len }.multiply(dot, cpu, output);
    }
}
