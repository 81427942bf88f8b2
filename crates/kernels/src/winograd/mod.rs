//! 3x3 convolutions of stride 1, by Winograd's minimal filtering.
//!
//! The output is cut into square *tiles*. The input under each is transformed, so that one product
//! for each of its *points* replaces the nine for each of its pixels, and the sums are transformed
//! back. Tiles go through all three steps a *band* at a time, which keeps them in the cache.
//!
//! The transforms mix all of a tile's pixels, so a NaN or a huge one would spoil outputs whose
//! windows do not hold it. Only *even* tiles, whose pixels are finite and of like magnitude, are
//! transformed. The others take the direct method.

mod band;
mod direct;
mod filters;
mod suitability;
mod tiles;
mod transforms;

use std::ops::Range;

pub use filters::Filters;
pub use suitability::suits_weights;

use self::band::{Band, Order};
use self::direct::Direct;
use self::tiles::{Finish, transform_tile};
use crate::isa::vectorize;
use crate::product::{self, Batching, Epilogue, Operands, Reading, Rhs, RowTable, Shape};
use crate::threads::CHUNK;
use crate::{Cpu, Operand, unary};

/// A band has about this many tiles. Fewer would read the weights more often.
const BAND_TILES: usize = 56;

/// Between two tiles' points, so that a product's rows do not compete for one set of the cache.
/// The gap's first float is 1 if the tile before it is even, and else 0.
const GAP: usize = 16;

/// So many images, and so many rows of tiles in each.
type Extent = [usize; 2];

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

impl Conv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        match self.share(cpu) {
            Some(share) => cpu.threads.count() * self.band_bytes(&cpu.alone(), self.band_of(share)),
            None => self.band_bytes(cpu, self.band_of(self.extent())),
        }
    }

    fn band_bytes(&self, cpu: &Cpu, [images, rows]: Extent) -> usize {
        let tiles = images * rows * self.tile_grid()[1];
        let products = [self.products(tiles), Direct::shape(self.filters, tiles)];
        let [transformed, direct] = products.map(|shape| shape.scratch_bytes(cpu));
        (self.scratch_parts(tiles).iter().sum::<usize>() + transformed.max(direct))
            .next_multiple_of(64)
    }

    /// No window may lie wholly in the padding.
    pub fn run(
        &self,
        cpu: &Cpu,
        input: &[f32],
        packed: &[f32],
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let whole @ [_, down] = self.extent();
        let all = Band { conv: self, input, images: 0..self.images, tile_rows: 0..down };
        let Some(share @ [images, rows]) = self.share(cpu) else {
            return self.run_bands(
                cpu,
                (&all, self.band_of(whole)),
                packed,
                epilogue,
                scratch,
                output,
            );
        };
        let (alone, scratch) = (cpu.alone(), &mut scratch[..self.scratch_bytes(cpu)]);
        let [height, line] = [self.output[0], self.output[1] * self.filters.outputs];
        // Shares that are rows lie within one image.
        let (together, len) = match rows < down {
            true => (1, rows * self.filters.tile * line),
            false => (self.images, images * height * line),
        };
        for (first, output) in output.chunks_mut(together * height * line).enumerate() {
            cpu.threads.for_each_chunk_with(output, len, scratch, |start, output, scratch| {
                let image = first + start / (height * line);
                let row = start / line % height / self.filters.tile;
                let own = Band {
                    images: image..self.images.min(image + images),
                    tile_rows: row..down.min(row + rows),
                    ..all
                };
                self.run_bands(
                    &alone,
                    (&own, self.band_of(share)),
                    packed,
                    epilogue,
                    scratch,
                    output,
                );
            });
        }
    }

    /// Computes `all`, which `output` begins with, in bands of one extent.
    fn run_bands(
        &self,
        cpu: &Cpu,
        (all, [images, rows]): (&Band<'_>, Extent),
        packed: &[f32],
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let (filters, plain) = (self.filters, Epilogue::default());
        for image in all.images.clone().step_by(images) {
            for row in all.tile_rows.clone().step_by(rows) {
                let band = Band {
                    images: image..all.images.end.min(image + images),
                    tile_rows: row..all.tile_rows.end.min(row + rows),
                    ..*all
                };
                let mut scratch = &mut *scratch;
                let [zeros, points, sums, order] = (self.scratch_parts(band.tiles()))
                    .map(|bytes| scratch.split_off_mut(..bytes).expect("the scratch has room"));
                let [zeros, points, sums] = [zeros, points, sums].map(bytemuck::cast_slice_mut);
                zeros.fill(0.0);

                self.transform_band(cpu, &band, zeros, points);
                let flags = points.chunks_exact(filters.tile_stride());
                let are_even = flags.map(|tile| tile[tile.len() - GAP] != 0.0);
                let order = Order::new(are_even, bytemuck::cast_slice_mut(order));
                let (even, uneven) = (order.even(), order.uneven());

                let (even_sums, rest) = sums.split_at_mut(even.len() * filters.sums_len());
                let point_len = filters.point_len(cpu.isa);
                let factors = Factors { filters, tiles: even, points, packed, point_len };
                let shape = self.products(even.len());
                product::multiply(cpu, &shape, &factors, &plain, scratch, even_sums);

                let direct = Direct { band: &band, tiles: uneven, zeros, packed };
                let shape = Direct::shape(filters, uneven.len());
                let direct_sums = &mut rest[..shape.rows * shape.columns];
                product::multiply(cpu, &shape, &direct, &plain, scratch, direct_sums);

                let output = &mut output[band.start() - all.start()..];
                self.finish_band(cpu, &band, &order, [even_sums, direct_sums], epilogue, output);
            }
        }
    }

    fn tile_grid(&self) -> [usize; 2] {
        self.output.map(|len| len.div_ceil(self.filters.tile))
    }

    fn extent(&self) -> Extent {
        [self.images, self.tile_grid()[0]]
    }

    /// A whole band of those into which an extent is cut.
    fn band_of(&self, [images, down]: Extent) -> Extent {
        let tiles = down * self.tile_grid()[1];
        [(BAND_TILES / tiles).clamp(1, images), down.div_ceil((tiles / BAND_TILES).clamp(1, down))]
    }

    /// What each thread takes through all steps by itself, if the tiles divide evenly enough. Threads
    /// that share a band fetch half of its points and sums from each other's caches.
    fn share(&self, cpu: &Cpu) -> Option<Extent> {
        let (threads, [images, down]) = (cpu.threads.count(), self.extent());
        let part = |all: usize| {
            let each = all.div_ceil(threads);
            (threads > 1 && 10 * each * threads <= 11 * all).then_some(each)
        };
        let share = part(images).map(|it| [it, down]).or_else(|| Some([1, part(down)?]))?;
        (2 * share[0] * share[1] * self.tile_grid()[1] >= BAND_TILES).then_some(share)
    }

    /// The bytes for a pixel of padding, the transformed input, the sums, and the tiles' order.
    fn scratch_parts(&self, tiles: usize) -> [usize; 4] {
        let filters = self.filters;
        let floats = [filters.inputs, tiles * filters.tile_stride(), tiles * filters.sums_len()];
        let [zeros, points, sums] = floats.map(|len| len * size_of::<f32>());
        [zeros, points, sums, Order::scratch_bytes(tiles)]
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
            reading: Reading::Floats,
        }
    }

    fn transform_band(&self, cpu: &Cpu, band: &Band<'_>, zeros: &[f32], points: &mut [f32]) {
        let stride = self.filters.tile_stride();
        cpu.threads.for_each_chunk(points, CHUNK.next_multiple_of(stride), |start, points| {
            for (tile, points) in (start / stride..).zip(points.chunks_exact_mut(stride)) {
                let pixel = band.pixels_under(tile);
                let is_even = match self.filters.tile {
                    2 => vectorize!(cpu.isa, |simd| transform_tile::<_, 4>(
                        simd, zeros, pixel, points
                    )),
                    _ => vectorize!(cpu.isa, |simd| transform_tile::<_, 6>(
                        simd, zeros, pixel, points
                    )),
                };
                points[stride - GAP] = is_even.into();
            }
        });
    }

    fn finish_band(
        &self,
        cpu: &Cpu,
        band: &Band<'_>,
        order: &Order<'_>,
        [even_sums, direct_sums]: [&[f32]; 2],
        epilogue: &Epilogue<'_>,
        output: &mut [f32],
    ) {
        let Filters { tile: side, outputs: channels, .. } = self.filters;
        let ([height, width], across) = (self.output, self.tile_grid()[1]);
        let (top, line) = (band.tile_rows.start * side, width * channels);
        let rows = height.min(band.tile_rows.end * side) - top;
        let (start, output) = (band.start(), &mut output[..band.images.len() * rows * line]);
        let (tile_width, tile_len) = (side * channels, self.filters.sums_len());
        let (clamp, function) = epilogue.split_activation();
        let extent = [side, CHUNK.div_ceil(tile_len) * tile_width];

        cpu.threads.for_each_block(output, [rows, line], extent, |mut block| {
            let tile_row = block.matrix * band.tile_rows.len() + block.rows.start / side;
            let first = tile_row * across + block.columns.start / tile_width;
            let corner =
                start + (block.matrix * rows + block.rows.start) * line + block.columns.start;
            let finish = Finish { epilogue: *epilogue, clamp, channels, corner, line };
            for (tile, left) in (first..).zip((0..block.columns.len()).step_by(tile_width)) {
                let position = order.position(tile);
                if let Some(position) = position.checked_sub(order.even().len()) {
                    let sums = &direct_sums[position * side * tile_width..];
                    vectorize!(cpu.isa, |simd| finish
                        .direct_tile(simd, side, sums, left, &mut block));
                    continue;
                }
                let sums = &even_sums[position * tile_len..][..tile_len];
                match side {
                    2 => vectorize!(cpu.isa, |simd| finish
                        .tile::<_, 4, 2>(simd, sums, left, &mut block)),
                    _ => vectorize!(cpu.isa, |simd| finish
                        .tile::<_, 6, 4>(simd, sums, left, &mut block)),
                }
            }
            if let Some(function) = function {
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

/// One product for each point, with a row for each of `tiles`.
struct Factors<'a> {
    filters: Filters,
    tiles: &'a [usize],
    points: &'a [f32],
    packed: &'a [f32],
    point_len: usize,
}

impl Operands for Factors<'_> {
    fn locate<'a>(
        &'a self,
        point: usize,
        rows: Range<usize>,
        _: &'a mut [f32],
        table: &mut RowTable<'a>,
    ) {
        let (stride, first) = (self.filters.tile_stride(), point * self.filters.inputs);
        self.tiles[rows].iter().for_each(|tile| table.push(&self.points[tile * stride + first..]));
    }

    fn rhs(&self, point: usize) -> Rhs<'_> {
        Rhs::Packed(&self.packed[point * self.point_len..])
    }
}
