//! Exact matrix products and convolutions of 8-bit integers.
//!
//! A *dword* is four bytes that are neighbours in depth, which fill one 32-bit lane. Weights are packed into panels
//! of dwords, and stay 8-bit. Tiles multiply the codes as they are, and the zero points come in
//! afterwards, through each row's and each column's sum:
//!
//! ```text
//! Σ (a - a0)(b - b0) = Σ ab - a0 Σ b - b0 Σ (a - a0)
//! ```

mod block;
mod conv;
mod pack;
mod requantise;
mod short_sums;
mod tile;

pub use conv::{Image, IntegerConv};
pub use pack::Weights;
pub use requantise::Requantise;
pub(crate) use requantise::{Coder, per_column};

use self::block::{BLOCK_ROWS, Band, Finish, PreparedBand};
use self::pack::{ROW_HEADER, prepare_row};
use crate::Cpu;
use crate::dot::{self, Dot, WithDot};
use crate::product::Epilogue;
use crate::quantised_tile::evenly;
use crate::runs::Runs;
use crate::threads::CHUNK;

/// The left operand is prepared about this many dwords at a time.
const BAND_DWORDS: usize = 1 << 17;

/// The extents of `[batch..., rows, depth]` times `[batch..., depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct IntegerMatMul<'a> {
    pub batch: &'a [usize],
    pub rows: usize,
    pub weights: Weights,
    /// Whether one matrix of weights, with its zero points, serves the whole batch.
    pub is_shared: bool,
    /// Whether that matrix comes [packed](Weights::pack).
    pub is_packed: bool,
    pub is_lhs_signed: bool,
}

/// A stack of row-major matrices, and their zero points.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    pub codes: &'a [u8],
    /// One for each batch axis.
    pub strides: &'a [isize],
    pub zeros: &'a [u8],
    /// One for each axis of the result.
    pub zero_strides: &'a [isize],
}

/// What turns sums into floats: each times its unit, and then the epilogue.
#[derive(Clone, Copy, Debug)]
pub struct Dequantise<'a> {
    /// One for all columns, or one for each.
    pub units: &'a [f32],
    pub epilogue: Epilogue<'a>,
}

impl IntegerMatMul<'_> {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        let prepared = self.band_rows() * longest_row_len(cpu, self.weights);
        (self.packing_len(cpu) + prepared) * size_of::<i32>()
    }

    /// Sets `output` to the sums, which wrap, or to the bits of the floats that they stand for.
    pub fn run(
        &self,
        cpu: &Cpu,
        [lhs, rhs]: [Factor<'_>; 2],
        dequantise: Option<Dequantise<'_>>,
        scratch: &mut [u8],
        output: &mut [i32],
    ) {
        let scratch = bytemuck::cast_slice_mut(&mut scratch[..self.scratch_bytes(cpu)]);
        let (packing, prepared) = scratch.split_at_mut(self.packing_len(cpu));
        let Self { batch, weights, .. } = *self;
        let matrices = Runs::new(batch, [rhs.strides, rhs.zero_strides]);
        let zero_count = if rhs.zero_strides[batch.len() + 1] == 0 { 1 } else { weights.columns };
        let group_len = self.group_rows() * weights.columns;

        for (group, output) in output.chunks_mut(group_len.max(1)).enumerate() {
            let [codes, zeros] = matrices.offsets(group).map(|offset| offset as usize);
            let packed = if self.is_packed {
                bytemuck::cast_slice(rhs.codes)
            } else {
                weights.pack(cpu, from(rhs.codes, codes), packing);
                &*packing
            };
            let zeros = &rhs.zeros[zeros..][..zero_count];
            let bounds = weights.bounds(packed, lhs.zeros[0], self.is_lhs_signed);
            for (index, output) in output.chunks_mut(self.band_rows() * weights.columns).enumerate()
            {
                let first_row = group * self.group_rows() + index * self.band_rows();
                let finish = dequantise.map_or(Finish::Sums, Finish::Floats);
                let band = Band { weights, packed, zeros, finish, first_row, bounds };
                let job = Job { extents: self, cpu, lhs, band, prepared, output };
                dot::dispatch(cpu.isa, Weights::largest(packed), job);
            }
        }
    }

    /// How many rows in turn meet the same weights.
    fn group_rows(&self) -> usize {
        self.rows * if self.is_shared { self.batch.iter().product() } else { 1 }
    }

    fn band_rows(&self) -> usize {
        band_rows(self.weights, self.group_rows())
    }

    fn packing_len(&self, cpu: &Cpu) -> usize {
        if self.is_packed { 0 } else { self.weights.packed_len(cpu.isa) }
    }
}

/// The words of a prepared row.
fn row_len(weights: Weights, parts: usize) -> usize {
    ROW_HEADER + parts * weights.dwords()
}

/// The same for weights of any magnitude.
fn longest_row_len(cpu: &Cpu, weights: Weights) -> usize {
    struct Parts;
    impl WithDot for Parts {
        type Output = usize;

        fn run<D: Dot<PARTS>, const PARTS: usize>(self, _: D) -> usize {
            PARTS
        }
    }
    row_len(weights, dot::dispatch(cpu.isa, u8::MAX, Parts))
}

/// How many of `rows` are prepared at a time.
fn band_rows(weights: Weights, rows: usize) -> usize {
    evenly(rows, (BAND_DWORDS / row_len(weights, 1)).max(1).next_multiple_of(BLOCK_ROWS))
}

/// All the work on one band.
struct Job<'a> {
    extents: &'a IntegerMatMul<'a>,
    cpu: &'a Cpu,
    lhs: Factor<'a>,
    band: Band<'a>,
    prepared: &'a mut [i32],
    output: &'a mut [i32],
}

impl WithDot for Job<'_> {
    type Output = ();

    fn run<D: Dot<PARTS>, const PARTS: usize>(self, dot: D) {
        let Self { extents, cpu, lhs, band, prepared, output } = self;
        let row_len = row_len(extents.weights, PARTS);
        let rows = &mut prepared[..output.len() / extents.weights.columns * row_len];
        prepare_rows(dot, cpu, extents, lhs, &band, rows);
        PreparedBand { band, rows, row_len }.multiply(dot, cpu, bytemuck::cast_slice_mut(output));
    }
}

fn prepare_rows<D: Dot<PARTS>, const PARTS: usize>(
    dot: D,
    cpu: &Cpu,
    extents: &IntegerMatMul<'_>,
    lhs: Factor<'_>,
    band: &Band<'_>,
    prepared: &mut [i32],
) {
    let IntegerMatMul { batch, rows, weights: Weights { depth, .. }, is_lhs_signed, .. } = *extents;
    let (row_len, zero_stride) =
        (row_len(extents.weights, PARTS), lhs.zero_strides[batch.len()] as usize);
    let matrices = Runs::new(batch, [lhs.strides, lhs.zero_strides]);
    let (first, bounds, needs_sums) = (band.first_row, &band.bounds, band.has_zero_points());
    cpu.threads.for_each_chunk(prepared, CHUNK.next_multiple_of(row_len), |start, chunk| {
        let (mut matrix, mut row) =
            ((first + start / row_len) / rows, (first + start / row_len) % rows);
        let mut starts = matrices.offsets(matrix);
        dot.vectorize(
            #[inline(always)]
            || {
                for prepared in chunk.chunks_mut(row_len) {
                    if row == rows {
                        (matrix, row, starts) = (matrix + 1, 0, matrices.offsets(matrix + 1));
                    }
                    let codes = &from(lhs.codes, starts[0] as usize)[row * depth..][..depth];
                    let zero = lhs.zeros[starts[1] as usize + row * zero_stride];
                    let image = Image { codes, zero, is_signed: is_lhs_signed };
                    prepare_row(dot, image, bounds, needs_sums, prepared);
                    row += 1;
                }
            },
        );
    });
}

/// With a depth of 0 there are no codes, whatever the strides say.
fn from(codes: &[u8], start: usize) -> &[u8] {
    codes.get(start..).unwrap_or_default()
}
