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

use self::rows::{TILE_ROWS, prepare_row, row_len, tile_len};
pub use self::survey::Survey;
use self::survey::Surveyed;
use super::blocking::{BLOCK_ROWS, Batching, Shape};
use super::{Epilogue, Operands, Rhs, RowTable};
use crate::Cpu;
use crate::quantised_tile::evenly;

/// With fewer rows, a product's time goes into reading its weights.
pub const LEAST_PAIRED_ROWS: usize = 24;
/// A band's prepared rows take no more than this, unless those of one task do.
const BAND_FLOATS: usize = 1 << 21;

pub(crate) fn scratch_bytes(cpu: &Cpu, shape: &Shape) -> usize {
    let rows = band_rows(cpu, shape);
    let working = preparing_bytes(cpu, shape).max(band_shape(shape, rows).scratch_bytes(cpu));
    rows / TILE_ROWS * tile_len(shape.depth()) * size_of::<f32>() + working
}

/// Each thread has a row, and then what it takes to locate one.
fn preparing_bytes(cpu: &Cpu, shape: &Shape) -> usize {
    cpu.threads.count() * row_len(shape.depth()) * size_of::<f32>() + shape.scratch_bytes(cpu)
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
    let (height, len) = (band_rows(cpu, shape), tile_len(shape.depth()));
    let (prepared, scratch) = scratch.split_at_mut(height / TILE_ROWS * len * size_of::<f32>());
    for (first, output) in (0..).step_by(height).zip(output.chunks_mut(height * shape.columns)) {
        let rows = output.len() / shape.columns;
        let prepared = &mut bytemuck::cast_slice_mut(prepared)[..rows.div_ceil(TILE_ROWS) * len];
        let [table_bytes, _, spare_bytes, ..] = shape.scratch_parts(cpu.isa);
        let parts = [row_len(shape.depth()) * size_of::<f32>(), table_bytes, spare_bytes];
        let tables = &mut scratch[..preparing_bytes(cpu, shape)];
        cpu.threads.for_each_chunk_with(prepared, len, tables, |start, tile, mut own| {
            let [values, table, spare] =
                parts.map(|bytes| own.split_off_mut(..bytes).expect("the scratch has room"));
            let (top, values) = (first + start / len * TILE_ROWS, bytemuck::cast_slice_mut(values));
            let mut table = RowTable::new(table, shape.segment_len);
            let located = top..(first + rows).min(top + TILE_ROWS);
            operands.locate(0, located.clone(), bytemuck::cast_slice_mut(spare), &mut table);
            let mut segments = table.segments();
            for row in 0..located.len() {
                let own = segments.by_ref().take(shape.segments);
                prepare_row(cpu.isa, &survey, own, values, (tile, row));
            }
        });
        let residual = epilogue.residual.map(|it| it.part(first * shape.columns, output.len()));
        let band = Band { prepared, len, weights: operands, corrections: survey.corrections };
        let epilogue = Epilogue { residual, ..*epilogue };
        super::multiply(cpu, &band_shape(shape, rows), &band, &epilogue, scratch, output);
    }
}

/// A whole number of tiles.
fn band_rows(cpu: &Cpu, shape: &Shape) -> usize {
    let (fitting, least) = (BAND_FLOATS / tile_len(shape.depth()), BLOCK_ROWS / TILE_ROWS);
    let most = fitting.clamp(least, least * cpu.threads.count());
    evenly(shape.rows.div_ceil(TILE_ROWS), most).max(1) * TILE_ROWS
}

fn band_shape(whole: &Shape, rows: usize) -> Shape {
    Shape {
        batching: Batching::Stacked,
        rows,
        segments: 1,
        segment_len: whole.depth(),
        spare_per_row: 0,
        spare_per_task: 0,
        may_skip_zeros: false,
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
    fn locate<'a>(&'a self, _: usize, _: Range<usize>, _: &'a mut [f32], _: &mut RowTable<'a>) {
        unreachable!("paired rows are not located")
    }

    fn tile_rows(&self) -> usize {
        TILE_ROWS
    }

    fn rhs(&self, batch: usize) -> Rhs<'_> {
        self.weights.rhs(batch)
    }

    fn pairing(&self, rows: Range<usize>) -> Option<Pairing<'_>> {
        let Self { prepared, len, corrections, .. } = *self;
        assert!(rows.start.is_multiple_of(TILE_ROWS));
        let tiles = &prepared[rows.start / TILE_ROWS * len..rows.end.div_ceil(TILE_ROWS) * len];
        Some(Pairing { tiles, len, corrections })
    }
}

/// A task's prepared rows, and the corrections of all panels.
#[derive(Clone, Copy)]
pub(crate) struct Pairing<'a> {
    tiles: &'a [f32],
    /// Of one tile.
    len: usize,
    corrections: &'a [f32],
}
