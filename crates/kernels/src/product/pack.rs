//! Packs a right operand into panels: `[panel][depth][two vectors]`, with zeros past the last
//! column.

use std::ops::Range;

use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::transpose::transpose;
use crate::vector::lanes;
use crate::{Cpu, Isa};

/// The bytes of an `f32`. Weights are read this way, as those in a mapped file need not be aligned.
pub type Unaligned = [u8; 4];

/// A right operand that is not packed ahead of the product.
pub(crate) trait PanelSource {
    /// Sets `packed` to some rows of one panel.
    fn pack_rows(&self, isa: Isa, rows: Range<usize>, panel: usize, packed: &mut [f32]);

    /// Where the source of a row of a panel is, if it is worth prefetching. Any address will do.
    fn address(&self, _isa: Isa, _row: usize, _panel: usize) -> Option<*const f32> {
        None
    }
}

/// A right operand where it is stored.
///
/// Its rows come in `segments` runs of equal length, as the taps of a convolution's filter do.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T = Unaligned> {
    pub data: &'a [T],
    pub columns: usize,
    pub column_stride: usize,
    pub segments: usize,
    pub segment_stride: usize,
    pub segment_len: usize,
    pub row_stride: usize,
}

/// A matrix is packed in pieces of about this many bytes, so that no more of it need be in memory.
const PIECE_BYTES: usize = 4 << 20;

impl<T> Matrix<'_, T> {
    /// Where a row's first column is.
    pub(super) fn row_start(&self, row: usize) -> usize {
        row / self.segment_len * self.segment_stride + row % self.segment_len * self.row_stride
    }

    /// Rows and panels that lie together where they are stored. Rows begin at multiples of 16.
    pub(super) fn pieces(
        &self,
        width: usize,
        bits: usize,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (depth, panels) = (self.segments * self.segment_len, self.columns.div_ceil(width));
        let fitting = |len: usize| (PIECE_BYTES * 8 / bits).div_ceil(len.max(1));
        let (rows, abreast) = match self.segments == 1 && self.row_stride > self.column_stride {
            true => (fitting(self.columns).next_multiple_of(16), panels.max(1)),
            false => (depth.max(1), fitting(depth * width)),
        };
        (0..depth).step_by(rows).flat_map(move |row| {
            let lefts = (0..panels).step_by(abreast);
            lefts.map(move |left| (row..depth.min(row + rows), left..panels.min(left + abreast)))
        })
    }
}

impl<'a> Matrix<'a> {
    /// So many rows and columns, and how far apart the rows are, if each is a slice of floats.
    pub(super) fn aligned_rows(&self, [rows, columns]: [usize; 2]) -> Option<(&'a [f32], usize)> {
        let len = rows.checked_sub(1)? * self.row_stride + columns;
        ((self.column_stride == 1 || columns == 1) && self.segments == 1).then_some(())?;
        Some((bytemuck::try_cast_slice(&self.data[..len]).ok()?, self.row_stride))
    }
}

pub(crate) fn panel_width(isa: Isa) -> usize {
    2 * isa.lanes()
}

pub(crate) fn packed_len(isa: Isa, depth: usize, columns: usize) -> usize {
    depth * columns.next_multiple_of(panel_width(isa))
}

/// `after_piece` is called whenever a part of `matrix` is done with, so that it can leave memory.
pub(crate) fn pack(cpu: &Cpu, matrix: Matrix<'_>, packed: &mut [f32], after_piece: &dyn Fn()) {
    let (width, segment_len) = (panel_width(cpu.isa), matrix.segment_len);
    let panel_len = matrix.segments * segment_len * width;
    for (rows, panels) in matrix.pieces(width, 32) {
        let own = &mut packed[panels.start * panel_len..panels.end * panel_len];
        let chunk_len = (8 * CHUNK).div_ceil(rows.len() * width) * panel_len;
        cpu.threads.for_each_chunk(own, chunk_len, |start, chunk| {
            for (panel, packed) in
                (panels.start + start / panel_len..).zip(chunk.chunks_exact_mut(panel_len))
            {
                for (segment, packed) in packed.chunks_exact_mut(segment_len * width).enumerate() {
                    let data = &matrix.data[segment * matrix.segment_stride..];
                    let rows = rows.start..rows.end.min(segment_len);
                    let packed = &mut packed[rows.start * width..rows.end * width];
                    Matrix { data, ..matrix }.pack_rows(cpu.isa, rows, panel, packed);
                }
            }
        });
        after_piece();
    }
}

impl PanelSource for Matrix<'_> {
    /// The rows must lie in the first segment.
    fn pack_rows(&self, isa: Isa, rows: Range<usize>, panel: usize, packed: &mut [f32]) {
        let width = panel_width(isa);
        let columns = width.min(self.columns - panel * width);
        if columns < width {
            packed.fill(0.0);
        }
        if rows.is_empty() {
            return;
        }
        let source =
            &self.data[rows.start * self.row_stride + panel * width * self.column_stride..];
        let packed: &mut [Unaligned] = bytemuck::cast_slice_mut(packed);
        if self.row_stride == 1 {
            return transpose(
                isa,
                [rows.len(), columns],
                (source, self.column_stride),
                (packed, width),
            );
        }
        vectorize!(isa, |simd| {
            // A length that the compiler knows makes the usual case two moves, and no call.
            let width = 2 * lanes(simd);
            for (row, packed) in packed.chunks_exact_mut(width).enumerate() {
                let source = &source[row * self.row_stride..];
                if (self.column_stride, columns) == (1, width) {
                    packed.copy_from_slice(&source[..width]);
                } else {
                    (0..columns)
                        .for_each(|column| packed[column] = source[column * self.column_stride]);
                }
            }
        });
    }
}
