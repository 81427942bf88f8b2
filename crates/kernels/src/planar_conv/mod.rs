//! Convolutions whose vectors span pixels, for filters too few to fill a panel.
//!
//! A *piece* is a rectangle of the result. All that it reads is first *staged* as padded
//! planes, in which each tap is a fixed offset. So strides, dilations, groups and either layout all
//! come down to one loop.

mod staging;
mod tile;

use std::ops::Range;

use self::staging::Staging;
use self::tile::{MAX_FILTERS, MAX_PIXELS, Results};
use crate::conv::Filters;
use crate::copy::contiguous;
use crate::product::Epilogue;
use crate::quantised_tile::evenly;
use crate::threads::Block;
use crate::{Axis, Cpu, Isa, Operand, Window, unary};

/// A task takes whole groups with at least this many channels, which are a cache line of each pixel.
/// So many filters are also finished together.
const CHANNELS: usize = 16;

/// A piece's planes and sums should stay in the L2 cache.
const PIECE_FLOATS: usize = 1 << 15;
const PIECE_PIXELS: [usize; 2] = [128, 2048];

/// With fewer rows, a piece would stage mostly the lines that it shares with its neighbours.
const PIECE_ROWS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct PlanarConv {
    pub window: Window,
    pub filters: Filters,
    /// Whether the image, and the result, have their channels first.
    pub reads_planes: bool,
    pub writes_planes: bool,
}

/// Some rows and columns of the result, in one plane of one image.
struct Piece {
    /// As [`Window::place_of_line`] gives it, for the first row.
    place: [usize; 3],
    rows: usize,
    columns: Range<usize>,
}

impl PlanarConv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        let staging = self.staging();
        self.table_bytes() + cpu.threads.count() * self.task_bytes(&staging)
    }

    /// The weights are `[filters, channels, taps]`. They meet any padding, so must then be finite. A
    /// residual must lie as the result does.
    pub fn run(
        &self,
        cpu: &Cpu,
        image: &[f32],
        weights: &[f32],
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let (staging, filters) = (self.staging(), self.filters.groups * self.filters.outputs);
        let (table, scratch) = scratch[..self.scratch_bytes(cpu)].split_at_mut(self.table_bytes());
        let offsets = &mut bytemuck::cast_slice_mut(table)[..self.depth()];
        staging.locate_taps(offsets);

        let Window { z, y, x } = staging.window;
        let pixels = z.output * y.output * x.output;
        let task_pixels = if pixels == x.output { staging.width } else { staging.rows * x.output };
        let mut shapes =
            [[pixels, filters], [task_pixels, self.task_groups() * self.filters.outputs]];
        let writes_planes = self.writes_planes || filters == 1;
        if writes_planes {
            shapes.iter_mut().for_each(|shape| shape.reverse());
        }
        let conv = Self { window: staging.window, writes_planes, ..*self };
        let job = Job { isa: cpu.isa, conv, staging, offsets, image, weights, epilogue, pixels };
        cpu.threads.for_each_block_with(output, shapes[0], shapes[1], scratch, |block, own| {
            job.run_task(block, bytemuck::cast_slice_mut(own));
        });
    }

    fn depth(&self) -> usize {
        self.filters.inputs * self.filters.taps
    }

    fn table_bytes(&self) -> usize {
        (self.depth() * size_of::<usize>()).next_multiple_of(64)
    }

    fn task_groups(&self) -> usize {
        let Filters { groups, inputs, outputs, .. } = self.filters;
        groups.min(CHANNELS.div_ceil(inputs.min(outputs)))
    }

    fn staged_len(&self, staging: &Staging) -> usize {
        let channels = self.task_groups() * self.filters.inputs;
        (channels * staging.channel_len() + MAX_PIXELS).next_multiple_of(16)
    }

    fn task_bytes(&self, staging: &Staging) -> usize {
        let filters = CHANNELS.min(self.task_groups() * self.filters.outputs);
        (self.staged_len(staging) + filters * sums_len(staging)) * size_of::<f32>()
    }

    fn staging(&self) -> Staging {
        let mut window = self.window;
        // Short lines cost more than their pixels.
        if window.y.is_pointwise() && window.x.is_pointwise() {
            let len = window.y.output * window.x.output;
            (window.y, window.x) = (Axis::FLAT, Axis { input: len, output: len, ..Axis::FLAT });
        }
        let (Window { z, y, x }, Filters { inputs, outputs, .. }) = (window, self.filters);
        let copies = z.kernel * y.kernel.min(y.stride) * x.kernel.min(x.stride);
        let floats =
            self.task_groups() * inputs * copies + CHANNELS.min(self.task_groups() * outputs);
        let pixels = (PIECE_FLOATS / floats).clamp(PIECE_PIXELS[0], PIECE_PIXELS[1]);
        let width = evenly(x.output, (pixels / PIECE_ROWS.min(y.output)).max(PIECE_PIXELS[0] / 2));
        Staging::new(window, [evenly(y.output, pixels / width), width])
    }
}

/// The room for one filter's sums. It is an odd number of cache lines, so that filters use other sets.
fn sums_len(staging: &Staging) -> usize {
    (staging.rows * staging.pitch()).max(MAX_PIXELS).next_multiple_of(32) + 16
}

struct Job<'a> {
    isa: Isa,
    conv: PlanarConv,
    staging: Staging,
    /// Where the staged planes of a group have the first pixel that each weight meets.
    offsets: &'a [usize],
    image: &'a [f32],
    weights: &'a [f32],
    epilogue: &'a Epilogue<'a>,
    /// Of one image of the result.
    pixels: usize,
}

impl Job<'_> {
    fn run_task(&self, mut block: Block<'_, f32>, scratch: &mut [f32]) {
        let (Self { conv, staging, .. }, Window { y, x, .. }) = (self, self.conv.window);
        let (mut pixels, mut filters) = (block.rows.clone(), block.columns.clone());
        if conv.writes_planes {
            std::mem::swap(&mut pixels, &mut filters);
        }
        let (staged, sums) = scratch.split_at_mut(conv.staged_len(staging));
        let Filters { groups, inputs, outputs, .. } = conv.filters;
        let channels = filters.start / outputs * inputs..filters.end / outputs * inputs;
        let strides = match conv.reads_planes {
            true => [conv.window.input_pixels(), 1],
            false => [1, groups * inputs],
        };
        let image_len = conv.window.input_pixels() * groups * inputs;
        let image = &self.image[block.matrix * image_len..][..image_len];

        // A task has whole lines, or a part of the only one.
        let all_columns = if self.pixels == x.output { pixels.clone() } else { 0..x.output };
        let mut lines = pixels.start / x.output..pixels.end.div_ceil(x.output);
        while !lines.is_empty() {
            let place = conv.window.place_of_line(lines.start);
            let rows = lines.len().min(y.output - place[2]);
            for left in all_columns.clone().step_by(staging.width) {
                let piece =
                    Piece { place, rows, columns: left..all_columns.end.min(left + staging.width) };
                staging.fill(self.isa, (image, strides), channels.clone(), &piece, staged);
                let corner = lines.start * x.output + left - pixels.start;
                for first in filters.clone().step_by(CHANNELS) {
                    let own = first..filters.end.min(first + CHANNELS);
                    let (staged, row) =
                        ((&*staged, filters.start / outputs), first - filters.start);
                    if self.lies_as_planes(&piece) {
                        let mut results = Results::Planes(&mut block, [row, corner]);
                        self.sum(&piece, staged, own.clone(), &mut results);
                        (0..own.len()).for_each(|it| self.activate(&piece, results.of(it)));
                    } else {
                        let sums = &mut sums[..own.len() * sums_len(staging)];
                        self.sum(
                            &piece,
                            staged,
                            own,
                            &mut Results::Scratch(sums, sums_len(staging)),
                        );
                        self.finish(&piece, sums, [corner, row], &mut block);
                    }
                }
            }
            lines.start += rows;
        }
    }

    /// The sums of a piece, with those between its rows, which mean nothing.
    fn summed_len(&self, piece: &Piece) -> usize {
        (piece.rows - 1) * self.staging.pitch() + piece.columns.len()
    }

    /// Whether a piece's sums can go straight to the result.
    fn lies_as_planes(&self, piece: &Piece) -> bool {
        let has_gaps =
            [self.staging.pitch(), self.conv.window.x.output] != [piece.columns.len(); 2];
        self.conv.writes_planes
            && self.epilogue.residual.is_none()
            && (piece.rows == 1 || !has_gaps)
            && self.summed_len(piece) >= MAX_PIXELS
    }

    fn activate(&self, piece: &Piece, sums: &mut [f32]) {
        if let Some(function) = self.epilogue.activation {
            unary::map_one(
                self.isa,
                function,
                Operand::Output,
                &mut sums[..self.summed_len(piece)],
            );
        }
    }

    fn sum(
        &self,
        piece: &Piece,
        (staged, first_group): (&[f32], usize),
        filters: Range<usize>,
        results: &mut Results<'_, '_>,
    ) {
        let (Filters { inputs, outputs, .. }, depth) = (self.conv.filters, self.conv.depth());
        let mut first = filters.start;
        while first < filters.end {
            let group = first / outputs;
            let count = evenly(filters.end.min((group + 1) * outputs) - first, MAX_FILTERS);
            let strip = tile::Strip {
                planes: &staged[(group - first_group) * inputs * self.staging.channel_len()..],
                offsets: self.offsets,
                weights: &self.weights[first * depth..][..count * depth],
                scale: self.epilogue.scale,
                bias: self.epilogue.bias.map(|all| &all[first..][..count]),
                len: self.summed_len(piece),
            };
            strip.run(self.isa, results, first - filters.start);
            first += count;
        }
    }

    /// Stores the results of a piece, from the block's pixel `corner` and its filter `first` on.
    fn finish(
        &self,
        piece: &Piece,
        sums: &mut [f32],
        [corner, first]: [usize; 2],
        block: &mut Block<'_, f32>,
    ) {
        let (stride, pitch) = (sums_len(&self.staging), self.staging.pitch());
        let (width, line) = (piece.columns.len(), self.conv.window.x.output);
        if let Some(residual) = self.epilogue.residual {
            for (filter, sums) in (first..).zip(sums.chunks_exact_mut(stride)) {
                for (row, sums) in sums.chunks_mut(pitch).take(piece.rows).enumerate() {
                    self.add_residual(
                        residual,
                        block,
                        [corner + row * line, filter],
                        &mut sums[..width],
                    );
                }
            }
        }
        sums.chunks_exact_mut(stride).for_each(|sums| self.activate(piece, sums));
        if !self.conv.writes_planes {
            for row in 0..piece.rows {
                let (place, extent) = ([corner + row * line, first], [width, sums.len() / stride]);
                block.transpose_from(self.isa, place, extent, (&sums[row * pitch..], stride));
            }
            return;
        }
        for (filter, sums) in (first..).zip(sums.chunks_exact(stride)) {
            let rows = block.row(filter)[corner..].chunks_mut(line).zip(sums.chunks(pitch));
            for (to, from) in rows.take(piece.rows) {
                contiguous(&from[..width], &mut to[..width]);
            }
        }
    }

    /// For one filter, from one of the block's pixels on.
    fn add_residual(
        &self,
        residual: Operand<'_>,
        block: &mut Block<'_, f32>,
        [pixel, filter]: [usize; 2],
        sums: &mut [f32],
    ) {
        let filters = self.conv.filters.groups * self.conv.filters.outputs;
        let ([row, column], row_len, step) = match self.conv.writes_planes {
            true => ([filter, pixel], self.pixels, 1),
            false => ([pixel, filter], filters, filters),
        };
        let start = block.matrix * self.pixels * filters
            + (block.rows.start + row) * row_len
            + block.columns.start
            + column;
        match residual {
            Operand::Slice(all) => {
                sums.iter_mut().zip(all[start..].chunks(step)).for_each(|(sum, it)| *sum += it[0]);
            }
            Operand::Output if self.conv.writes_planes => {
                sums.iter_mut().zip(&block.row(row)[column..]).for_each(|(sum, it)| *sum += it);
            }
            Operand::Output => {
                (row..).zip(sums).for_each(|(row, sum)| *sum += block.row(row)[column])
            }
        }
    }
}
