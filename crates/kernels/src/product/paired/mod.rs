//! Winograd's inner product, which trades a multiplication for two additions:
//!
//! ```text
//! a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//! ```
//!
//! The last two terms belong to one row and to one column, so each is summed only once, as a
//! *correction*. A processor whose adders are apart from its multipliers gets the additions for
//! free. Unlike Strassen's method it mixes no rows, so an output depends only on its own.
//!
//! A sum keeps the digits of both terms only if they are of like size. So each row is scaled to the
//! weights by a power of two, and rows and panels that would still lose digits are summed plainly.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod rows;
mod survey;
mod tile;

use std::ops::Range;

use self::rows::{HEADER, Header, prepare_row, row_len};
pub use self::survey::Survey;
use self::survey::Surveyed;
use super::blocking::{BLOCK_ROWS, Batching, Shape};
use super::tile::MAX_ROWS;
use super::{Epilogue, Operands, Rhs, RowTable};
use crate::Cpu;
use crate::quantised_tile::evenly;

/// With fewer rows, a product's time goes into reading its weights.
pub const LEAST_PAIRED_ROWS: usize = 24;
/// A band's prepared rows take no more than this, unless those of one task do.
const BAND_FLOATS: usize = 1 << 21;

pub(crate) fn scratch_bytes(cpu: &Cpu, shape: &Shape) -> usize {
    let rows = band_rows(cpu, shape);
    let working = shape.scratch_bytes(cpu).max(band_shape(shape, rows).scratch_bytes(cpu));
    rows * row_len(shape.depth()) * size_of::<f32>() + working
}

/// As [`multiply`](super::multiply), for one product whose weights have this `survey`.
pub(crate) fn multiply(
    cpu: &Cpu,
    (shape, operands): (&Shape, &dyn Operands),
    survey: &[f32],
    epilogue: &Epilogue<'_>,
    scratch: &mut [u8],
    output: &mut [f32],
) {
    assert_eq!(shape.batches, 1);
    let Some(survey) = Surveyed::read(survey, shape.depth()) else {
        return super::multiply(cpu, shape, operands, epilogue, scratch, output);
    };
    let (height, len) = (band_rows(cpu, shape), row_len(shape.depth()));
    let (prepared, scratch) = scratch.split_at_mut(height * len * size_of::<f32>());
    for (first, output) in (0..).step_by(height).zip(output.chunks_mut(height * shape.columns)) {
        let rows = output.len() / shape.columns;
        let prepared = &mut bytemuck::cast_slice_mut(prepared)[..rows * len];
        let [table_bytes, _, spare_bytes, ..] = shape.scratch_parts(cpu.isa);
        let tables = &mut scratch[..shape.scratch_bytes(cpu)];
        cpu.threads.for_each_chunk_with(prepared, MAX_ROWS * len, tables, |start, chunk, own| {
            let (table, spare) = own.split_at_mut(table_bytes);
            let (top, spare) = (first + start / len, &mut spare[..spare_bytes]);
            let mut table = RowTable::new(table, shape.segment_len);
            let located = top..top + chunk.len() / len;
            operands.locate(0, located, bytemuck::cast_slice_mut(spare), &mut table);
            let mut segments = table.segments();
            for row in chunk.chunks_exact_mut(len) {
                prepare_row(cpu.isa, &survey, segments.by_ref().take(shape.segments), row);
            }
        });
        let residual = epilogue.residual.map(|it| it.part(first * shape.columns, output.len()));
        let band = Band { prepared, len, weights: operands, corrections: survey.corrections };
        let epilogue = Epilogue { residual, ..*epilogue };
        super::multiply(cpu, &band_shape(shape, rows), &band, &epilogue, scratch, output);
    }
}

fn band_rows(cpu: &Cpu, shape: &Shape) -> usize {
    let fitting = BAND_FLOATS / row_len(shape.depth());
    evenly(shape.rows, fitting.clamp(BLOCK_ROWS, BLOCK_ROWS * cpu.threads.count())).max(1)
}

fn band_shape(whole: &Shape, rows: usize) -> Shape {
    Shape {
        batching: Batching::Stacked,
        rows,
        segments: 1,
        segment_len: whole.depth(),
        spare_per_row: 0,
        spare_per_task: 0,
        ..*whole
    }
}

struct Band<'a> {
    prepared: &'a [f32],
    len: usize,
    weights: &'a dyn Operands,
    corrections: &'a [f32],
}

impl Operands for Band<'_> {
    fn locate<'a>(
        &'a self,
        _: usize,
        rows: Range<usize>,
        _: &'a mut [f32],
        table: &mut RowTable<'a>,
    ) {
        rows.for_each(|row| table.push(&self.prepared[row * self.len + HEADER..]));
    }

    fn rhs(&self, batch: usize) -> Rhs<'_> {
        self.weights.rhs(batch)
    }

    fn pairing(&self, rows: Range<usize>) -> Option<Pairing<'_>> {
        let Self { len, corrections, .. } = *self;
        let rows = &self.prepared[rows.start * len..rows.end * len];
        let are_all_scaled = rows.chunks(len).all(|row| Header::of(row).factor != 0.0);
        Some(Pairing { rows, len, are_all_scaled, corrections })
    }
}

/// A task's prepared rows, and the corrections of all panels.
#[derive(Clone, Copy)]
pub(crate) struct Pairing<'a> {
    rows: &'a [f32],
    /// How far apart the rows are.
    len: usize,
    are_all_scaled: bool,
    corrections: &'a [f32],
}
