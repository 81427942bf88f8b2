//! 3x3 convolutions of stride 1, by Winograd's minimal filtering.
//!
//! The output is cut into square *tiles*. The input under each is transformed, so that one product
//! for each of its *points* replaces the nine for each of its pixels, and the sums are transformed
//! back. Tiles go through all three steps a *band* at a time, which keeps them in the cache.

mod filters;
mod tiles;
mod transforms;

use std::ops::Range;

pub use filters::Filters;

use self::tiles::{Finish, transform_tile};
use crate::isa::vectorize;
use crate::product::{self, Batching, Epilogue, Operands, Rhs, RowTable, Shape};
use crate::threads::CHUNK;
use crate::{Cpu, Operand, unary};

/// A band has about this many tiles. Fewer would read the weights more often.
const BAND_TILES: usize = 56;

/// Between two tiles' points, so that a product's rows do not compete for one set of the cache.
const GAP: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub filters: Filters,
    pub images: usize,
    /// Each of these is for the rows and then the columns.
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub before: [usize; 2],
}

impl Filters {
    /// The pixels of a band.
    pub fn band_pixels(&self) -> usize {
        BAND_TILES * self.tile * self.tile
    }
}

/// Some whole images, or some rows of tiles of one.
struct Band {
    images: Range<usize>,
    tile_rows: Range<usize>,
}

impl Conv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        let [images, rows] = self.band_extent();
        let tiles = images * rows * self.tile_grid()[1];
        let floats: usize = self.scratch_floats(tiles).iter().sum();
        floats * size_of::<f32>() + self.products(tiles).scratch_bytes(cpu)
    }

    pub fn run(
        &self,
        cpu: &Cpu,
        input: &[f32],
        packed: &[f32],
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let ([down, across], [images, rows]) = (self.tile_grid(), self.band_extent());
        for image in (0..self.images).step_by(images) {
            for row in (0..down).step_by(rows) {
                let band = Band {
                    images: image..self.images.min(image + images),
                    tile_rows: row..down.min(row + rows),
                };
                let tiles = band.images.len() * band.tile_rows.len() * across;
                let lengths @ [zeros_len, points_len, _] = self.scratch_floats(tiles);
                let (floats, scratch) =
                    scratch.split_at_mut(lengths.iter().sum::<usize>() * size_of::<f32>());
                let (zeros, floats) = bytemuck::cast_slice_mut(floats).split_at_mut(zeros_len);
                let (points, sums) = floats.split_at_mut(points_len);
                zeros.fill(0.0);

                self.transform_band(cpu, &band, input, zeros, points);
                let point_len = self.filters.point_len(cpu.isa);
                let factors = Factors { filters: self.filters, points, packed, point_len };
                product::multiply(
                    cpu,
                    &self.products(tiles),
                    &factors,
                    &Epilogue::default(),
                    scratch,
                    sums,
                );
                self.finish_band(cpu, &band, sums, epilogue, output);
            }
        }
    }

    fn tile_grid(&self) -> [usize; 2] {
        self.output.map(|len| len.div_ceil(self.filters.tile))
    }

    /// The images and the rows of tiles of a whole band.
    fn band_extent(&self) -> [usize; 2] {
        let [down, across] = self.tile_grid();
        let bands = (down * across / BAND_TILES).clamp(1, down);
        [(BAND_TILES / (down * across)).clamp(1, self.images), down.div_ceil(bands)]
    }

    /// For a pixel of padding, the transformed input, and the products' sums.
    fn scratch_floats(&self, tiles: usize) -> [usize; 3] {
        let filters = self.filters;
        [filters.inputs, tiles * filters.tile_stride(), tiles * filters.points() * filters.outputs]
    }

    fn products(&self, tiles: usize) -> Shape {
        Shape {
            batches: self.filters.points(),
            batching: Batching::SideBySide,
            rows: tiles,
            columns: self.filters.outputs,
            segments: 1,
            segment_len: self.filters.inputs,
            spare_per_row: 0,
            spare_per_task: 0,
            may_skip_zeros: false,
        }
    }

    fn transform_band(
        &self,
        cpu: &Cpu,
        band: &Band,
        input: &[f32],
        zeros: &[f32],
        points: &mut [f32],
    ) {
        let (Filters { tile: side, inputs: channels, .. }, stride) =
            (self.filters, self.filters.tile_stride());
        let ([height, width], across) = (self.input, self.tile_grid()[1]);
        cpu.threads.for_each_chunk(points, CHUNK.next_multiple_of(stride), |start, points| {
            for (tile, points) in (start / stride..).zip(points.chunks_exact_mut(stride)) {
                let (line, rows) = (tile / across, band.tile_rows.len());
                let (image, row) =
                    (band.images.start + line / rows, band.tile_rows.start + line % rows);
                let pixel = |down: usize, right: usize| {
                    let y = (row * side + down).wrapping_sub(self.before[0]);
                    let x = (tile % across * side + right).wrapping_sub(self.before[1]);
                    let is_inside = y < height && x < width;
                    if is_inside {
                        &input[((image * height + y) * width + x) * channels..]
                    } else {
                        zeros
                    }
                };
                match side {
                    2 => vectorize!(cpu.isa, |simd| transform_tile::<_, 4>(
                        simd, channels, pixel, points
                    )),
                    _ => vectorize!(cpu.isa, |simd| transform_tile::<_, 6>(
                        simd, channels, pixel, points
                    )),
                }
            }
        });
    }

    fn finish_band(
        &self,
        cpu: &Cpu,
        band: &Band,
        sums: &[f32],
        epilogue: &Epilogue<'_>,
        output: &mut [f32],
    ) {
        let Filters { tile: side, outputs: channels, .. } = self.filters;
        let ([height, width], across) = (self.output, self.tile_grid()[1]);
        let (top, line) = (band.tile_rows.start * side, width * channels);
        let rows = height.min(band.tile_rows.end * side) - top;
        let start = (band.images.start * height + top) * line;
        let output = &mut output[start..][..band.images.len() * rows * line];
        let (tile_width, tile_len) = (side * channels, self.filters.points() * channels);
        let extent = [side, CHUNK.div_ceil(tile_len) * tile_width];

        cpu.threads.for_each_block(output, [rows, line], extent, |mut block| {
            let tile_row = block.matrix * band.tile_rows.len() + block.rows.start / side;
            let first = tile_row * across + block.columns.start / tile_width;
            let corner =
                start + (block.matrix * rows + block.rows.start) * line + block.columns.start;
            let finish = Finish { epilogue, channels, corner, line };
            for (tile, left) in (first..).zip((0..block.columns.len()).step_by(tile_width)) {
                let sums = &sums[tile * tile_len..][..tile_len];
                match side {
                    2 => vectorize!(cpu.isa, |simd| finish
                        .tile::<_, 4, 2>(simd, sums, left, &mut block)),
                    _ => vectorize!(cpu.isa, |simd| finish
                        .tile::<_, 6, 4>(simd, sums, left, &mut block)),
                }
            }
            if let (_, Some(function)) = epilogue.split_activation() {
                for row in 0..block.rows.len() {
                    unary::map_pieces(
                        cpu.isa,
                        function,
                        [(Operand::Output, block.row(row))].into_iter(),
                    );
                }
            }
        });
    }
}

/// One product for each point, with a row for each tile.
struct Factors<'a> {
    filters: Filters,
    points: &'a [f32],
    packed: &'a [f32],
    point_len: usize,
}

impl Operands for Factors<'_> {
    fn locate<'a>(
        &'a self,
        point: usize,
        tiles: Range<usize>,
        _: &'a mut [f32],
        table: &mut RowTable<'a>,
    ) {
        let (stride, first) = (self.filters.tile_stride(), point * self.filters.inputs);
        tiles.for_each(|tile| table.push(&self.points[tile * stride + first..]));
    }

    fn rhs(&self, point: usize) -> Rhs<'_> {
        Rhs::Packed(&self.packed[point * self.point_len..])
    }
}
