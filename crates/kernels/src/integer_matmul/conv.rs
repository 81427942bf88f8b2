//! Convolutions of channels-last bytes. Each row that is prepared is the patch under one window.

use std::ops::Range;

use super::block::{Band, Finish, PreparedBand};
use super::pack::prepare_row;
use super::{Requantise, Weights, band_rows, longest_row_len, row_len};
use crate::copy::contiguous;
use crate::dot::{self, Dot, WithDot};
use crate::threads::CHUNK;
use crate::{Cpu, Window};

/// So many patches of a line are gathered together, which shares the work on their taps.
const PATCHES: usize = 16;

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
        self.prepared_bytes(cpu)
            + cpu.threads.count() * (PATCHES * self.patch_len()).next_multiple_of(64)
    }

    /// Whole dwords, of which the last may end with the zero point.
    fn patch_len(&self) -> usize {
        4 * self.weights.dwords()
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

    /// Copies what is under the windows of some `columns` of the line at `place`.
    #[inline(always)]
    fn gather(
        &self,
        image: Image<'_>,
        place: [usize; 3],
        columns: Range<usize>,
        patches: &mut [u8],
    ) {
        let (window @ Window { z, y, x }, patch_len) = (self.window, self.patch_len());
        let (channels, whole) =
            (self.weights.depth / (z.kernel * y.kernel * x.kernel), x.whole_windows());
        let (z_taps, y_taps) = (z.taps(place[1]), y.taps(place[2]));
        let is_inside = whole.start <= columns.start && columns.end <= whole.end;
        if !is_inside || z_taps.len() * y_taps.len() * x.kernel * channels < patch_len {
            patches.fill(image.zero);
        }
        for z_tap in z_taps {
            for y_tap in y_taps.clone() {
                let line =
                    &image.codes[window.source_line(place, [z_tap, y_tap]) * x.input * channels..];
                let own = patches[(z_tap * y.kernel + y_tap) * x.kernel * channels..]
                    .chunks_mut(patch_len);
                for (column, patch) in columns.clone().zip(own) {
                    let is_whole = whole.contains(&column);
                    if is_whole && x.dilation == 1 {
                        let (from, len) =
                            (&line[x.source(column, 0) * channels..], x.kernel * channels);
                        contiguous(&from[..len], &mut patch[..len]);
                        continue;
                    }
                    for tap in if is_whole { 0..x.kernel } else { x.taps(column) } {
                        let from = &line[x.source(column, tap) * channels..][..channels];
                        contiguous(from, &mut patch[tap * channels..][..channels]);
                    }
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
        let (needs_sums, patch_len) = (band.has_zero_points(), conv.patch_len());
        let chunk_len = (CHUNK / 2).next_multiple_of(row_len);
        cpu.threads.for_each_chunk_with(rows, chunk_len, patches, |start, mut rows, patches| {
            let mut pixel = band.first_row + start / row_len;
            while !rows.is_empty() {
                let (column, left) = (pixel % x.output, rows.len() / row_len);
                let count =
                    if is_pointwise { left } else { PATCHES.min(left).min(x.output - column) };
                let own = rows.split_off_mut(..count * row_len).expect("so many are left");
                dot.vectorize(
                    #[inline(always)]
                    || {
                        let all = if is_pointwise {
                            image.codes[pixel * depth..].chunks_exact(depth)
                        } else {
                            let (place, patches) = (
                                conv.window.place_of_line(pixel / x.output),
                                &mut patches[..count * patch_len],
                            );
                            conv.gather(image, place, column..column + count, patches);
                            patches.chunks_exact(patch_len)
                        };
                        for (codes, row) in all.zip(own.chunks_exact_mut(row_len)) {
                            prepare_row(
                                dot,
                                Image { codes, ..image },
                                &band.bounds,
                                needs_sums,
                                row,
                            );
                        }
                    },
                );
                pixel += count;
            }
        });
        PreparedBand { band, rows, row_len }.multiply(dot, cpu, output);
    }
}
