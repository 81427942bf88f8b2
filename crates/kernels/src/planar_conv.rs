//! Convolutions with short filters whose result is wanted as planes.
//!
//! Moving such a result's channels would take as long as computing it, so here vectors span pixels.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::conv::lines;
use crate::isa::vectorize;
use crate::product::Epilogue;
use crate::vector::{WIDE, Wide, load, splat};
use crate::{Cpu, Operand, Window, unary};

/// The most weights in a filter. A task's patches then stay in the nearest cache.
pub const MAX_DEPTH: usize = 32;

/// The pixels of a task, and those that are summed in registers.
const BLOCK: usize = 4 * GROUP;
const GROUP: usize = 4 * WIDE;

#[derive(Clone, Copy, Debug)]
pub struct PlanarConv {
    pub window: Window,
    pub channels: usize,
}

impl PlanarConv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        cpu.threads.count() * self.depth() * BLOCK * size_of::<f32>()
    }

    fn depth(&self) -> usize {
        let Window { z, y, x } = self.window;
        self.channels * z.kernel * y.kernel * x.kernel
    }

    /// The image is channels-last. The weights are `[filters, channels, taps]`, and must be finite,
    /// since they meet the padding. The epilogue must have no residual.
    pub fn run(
        &self,
        cpu: &Cpu,
        image: &[f32],
        weights: &[f32],
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        assert!(epilogue.residual.is_none());
        let (Window { z, y, x }, depth) = (self.window, self.depth());
        let extent @ [filters, pixels] = [weights.len() / depth, z.output * y.output * x.output];
        let scratch = &mut scratch[..self.scratch_bytes(cpu)];
        cpu.threads.for_each_block_with(
            output,
            extent,
            [filters, BLOCK],
            scratch,
            |mut block, own| {
                let patches = bytemuck::cast_slice_mut(own).as_chunks_mut().0;
                let first = block.matrix * pixels + block.columns.start;
                self.gather(image, first..first + block.columns.len(), patches);
                for (filter, weights) in weights.chunks_exact(depth).enumerate() {
                    let finish = [epilogue.scale, epilogue.bias.map_or(-0.0, |bias| bias[filter])];
                    let plane = block.row(filter);
                    vectorize!(cpu.isa, |simd| multiply(simd, weights, patches, finish, plane));
                    if let Some(function) = epilogue.activation {
                        unary::map_one(cpu.isa, function, Operand::Output, plane);
                    }
                }
            },
        );
    }

    /// Gives each weight a row of what it meets at the `pixels`, which are counted through all images.
    fn gather(&self, image: &[f32], pixels: Range<usize>, patches: &mut [[f32; BLOCK]]) {
        let Self { window: window @ Window { z, y, x }, channels } = *self;
        let (taps, mut done) = (z.kernel * y.kernel * x.kernel, 0);
        patches.as_flattened_mut().fill(0.0);
        for (line, columns) in lines(pixels, x.output) {
            let place @ [_, plane, row] = window.place_of_line(line);
            let line_taps = z.taps(plane).flat_map(|z_tap| y.taps(row).map(move |it| [z_tap, it]));
            for line_tap @ [z_tap, y_tap] in line_taps {
                for x_tap in 0..x.kernel {
                    let inside = x.positions_with(x_tap);
                    let (start, end) =
                        (inside.start.max(columns.start), inside.end.min(columns.end));
                    if start >= end {
                        continue;
                    }
                    let pixel =
                        window.source_line(place, line_tap) * x.input + x.source(start, x_tap);
                    let tap = (z_tap * y.kernel + y_tap) * x.kernel + x_tap;
                    for channel in 0..channels {
                        let from = image[pixel * channels + channel..].chunks(x.stride * channels);
                        let to = &mut patches[channel * taps + tap][done + start - columns.start..];
                        to[..end - start].iter_mut().zip(from).for_each(|(to, from)| *to = from[0]);
                    }
                }
            }
            done += columns.len();
        }
    }
}

/// Sets a block of one filter's plane.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    weights: &[f32],
    patches: &[[f32; BLOCK]],
    [scale, bias]: [f32; 2],
    plane: &mut [f32],
) {
    for (first, results) in (0..BLOCK).step_by(GROUP).zip(plane.chunks_mut(GROUP)) {
        let mut sums = [splat(simd, 0.0); GROUP / WIDE];
        for (&weight, row) in weights.iter().zip(patches) {
            let row = &row[first..][..GROUP];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = load::<S, Wide<S>>(simd, row, vector * WIDE).mul_add(weight, *sum);
            }
        }
        let mut last = [0.0; GROUP];
        let is_whole = results.len() == GROUP;
        let whole = results.first_chunk_mut().unwrap_or(&mut last);
        for (sum, to) in sums.into_iter().zip(whole.chunks_exact_mut(WIDE)) {
            sum.mul_add(scale, bias).store_slice(to);
        }
        if !is_whole {
            results.copy_from_slice(&last[..results.len()]);
        }
    }
}
