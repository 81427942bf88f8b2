//! Multiplies prepared rows by packed weights, a block of the output in each task.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::pack::{ROW_HEADER, Weights};
use super::short_sums::{Bounds, Shares};
use super::tile::{Steps, accumulate, part_of};
use super::{Coder, Dequantise, Requantise, per_column};
use crate::dot::{Dot, Words};
use crate::prefetch::prefetch_range;
use crate::quantised_tile::{
    TILE_ROWS, evenly, load_up_to, store_up_to, task_width, tiles, with_constant, with_height,
};
use crate::threads::Block;
use crate::vector::{Native, lanes};
use crate::{Cpu, Operand, unary};

pub(super) const BLOCK_ROWS: usize = 144;

/// So many dwords of a panel stay in the L1 cache, even when widened.
pub(super) const BLOCK_DWORDS: usize = 128;

/// Up to so many rows make one tile, which takes the weights straight from memory and has the
/// registers to widen them.
const FEW_ROWS: usize = 4;

/// A task's prepared rows should stay in the L2 cache, but fewer rows than `MIN_BLOCK_ROWS` would
/// spend their time on fetching weights.
const BLOCK_WORDS: usize = 1 << 16;
const MIN_BLOCK_ROWS: usize = 30;

/// The time of such a product goes into its stores, and the processor follows only a few rows of those.
const SHALLOW: usize = 64;
const WIDE_ROW: usize = 256;

/// What some whole rows of the output need, besides the left operand.
pub(super) struct Band<'a> {
    pub weights: Weights,
    pub packed: &'a [i32],
    /// The weights' zero points: one for all columns, or one for each.
    pub zeros: &'a [u8],
    pub finish: Finish<'a>,
    /// Counted through the whole batch.
    pub first_row: usize,
    pub bounds: Bounds,
}

impl Band<'_> {
    pub fn has_zero_points(&self) -> bool {
        self.zeros.iter().any(|&zero| self.weights.value(zero) != 0)
    }
}

/// What the output gets.
#[derive(Clone, Copy)]
pub(super) enum Finish<'a> {
    Sums,
    Floats(Dequantise<'a>),
    /// All rows must have one zero point.
    Codes(Requantise<'a>),
}

impl Finish<'_> {
    pub fn element_bytes(self) -> usize {
        if let Self::Codes(_) = self { 1 } else { 4 }
    }
}

/// A task's part of the output.
struct Part<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    bytes: Block<'a, u8>,
    has_zero_points: bool,
}

pub(super) struct PreparedBand<'a> {
    pub band: Band<'a>,
    pub rows: &'a [i32],
    pub row_len: usize,
}

/// One panel, with what its columns need when their sums are finished.
struct Panel<'a, S: Simd> {
    /// Where it begins in the block's rows.
    left: usize,
    dwords: &'a [[S::i32s; 2]],
    /// The columns' sums. For codes, all that is added to every row's sums.
    sums: [S::i32s; 2],
    /// What short sums leave out: the columns' sums times the centre.
    centres: [S::i32s; 2],
    zeros: [S::i32s; 2],
    units: [Native<S>; 2],
    biases: [Native<S>; 2],
    coder: Option<Coder>,
}

impl<S: Simd> Panel<'_, S> {
    /// What a row's sums come to, before they are rounded to codes.
    #[inline(always)]
    fn steps(&self, [near, far]: [S::i32s; 2]) -> [Native<S>; 2] {
        let near = (near + self.sums[0]).to_float::<Native<S>>() * self.units[0] + self.biases[0];
        [near, (far + self.sums[1]).to_float::<Native<S>>() * self.units[1] + self.biases[1]]
    }
}

impl<'a> PreparedBand<'a> {
    pub fn multiply<D: Dot<PARTS>, const PARTS: usize>(
        &self,
        dot: D,
        cpu: &Cpu,
        output: &mut [u8],
    ) {
        let (rows, Weights { depth, columns, .. }) =
            (self.rows.len() / self.row_len, self.band.weights);
        let most = match depth <= SHALLOW && columns >= WIDE_ROW {
            true => 2 * TILE_ROWS,
            false => (BLOCK_WORDS / self.row_len).clamp(MIN_BLOCK_ROWS, BLOCK_ROWS),
        };
        let height = evenly(rows, most);
        let width = task_width(cpu, [rows, depth, columns], height);
        let (size, has_zero_points) =
            (self.band.finish.element_bytes(), self.band.has_zero_points());
        cpu.threads.for_each_block(
            output,
            [rows, columns * size],
            [height, width * size],
            |bytes| {
                let columns = bytes.columns.start / size..bytes.columns.end / size;
                let mut block = Part { rows: bytes.rows.clone(), columns, bytes, has_zero_points };
                if block.rows.len() <= FEW_ROWS {
                    with_constant!(block.rows.len(), [1, 2, 3, 4], |ROWS| dot.vectorize(
                        #[inline(always)]
                        || self.few_rows::<D, PARTS, ROWS>(dot, &mut block)
                    ));
                } else {
                    dot.vectorize(
                        #[inline(always)]
                        || self.many_rows(dot, &mut block),
                    );
                }
                let Finish::Floats(floats) = self.band.finish else { return };
                let Some(function) = floats.epilogue.activation else { return };
                for row in 0..block.rows.len() {
                    let piece = (Operand::Output, bytemuck::cast_slice_mut(block.bytes.row(row)));
                    unary::map_pieces(cpu.isa, function, std::iter::once(piece));
                }
            },
        );
    }

    #[inline(always)]
    fn few_rows<D: Dot<PARTS>, const PARTS: usize, const ROWS: usize>(
        &self,
        dot: D,
        block: &mut Part<'_>,
    ) {
        let simd = dot.simd();
        for left in (0..block.columns.len()).step_by(2 * lanes(simd)) {
            let panel = self.panel(simd, block, left);
            let zero = [[Words::<D, PARTS>::splat(simd, 0); 2]; ROWS];
            let sums =
                accumulate(dot, zero, self.lhs(block.rows.start, 0), Steps::Packed(panel.dwords));
            self.finish(simd, &panel, &sums, 0, block);
        }
    }

    #[inline(always)]
    fn many_rows<D: Dot<PARTS>, const PARTS: usize>(&self, dot: D, block: &mut Part<'_>) {
        let (simd, dwords) = (dot.simd(), self.band.weights.dwords());
        let zero = [Words::<D, PARTS>::splat(simd, 0); 2];
        let (mut sums, mut widened) = ([zero; BLOCK_ROWS], [[zero; PARTS]; BLOCK_DWORDS]);
        let tiles = tiles(block.rows.len(), TILE_ROWS);
        let (mut runs, centre) = ([0; BLOCK_ROWS], self.band.bounds.centre);
        if D::HAS_SHORT_SUMS {
            let own = |row: usize| self.rows[(block.rows.start + row) * self.row_len + 2] as u8;
            for (run, rows) in runs.iter_mut().zip(tiles.clone()) {
                *run = rows.map(own).min().unwrap_or(0);
            }
        }
        let (mut shares, has_shares) = (Shares::new(simd), centre != 0 && runs != [0; _]);
        let fetch_step = BLOCK_DWORDS.min(dwords).div_ceil(tiles.len());

        for left in (0..block.columns.len()).step_by(2 * lanes(simd)) {
            let panel = self.panel(simd, block, left);
            for start in (0..dwords.max(1)).step_by(BLOCK_DWORDS) {
                let end = dwords.min(start + BLOCK_DWORDS);
                let (packed, widened) = (&panel.dwords[start..end], &mut widened[..end - start]);
                if PARTS > 1 {
                    for (parts, dwords) in widened.iter_mut().zip(packed) {
                        for (part, vectors) in parts.iter_mut().enumerate() {
                            *vectors = part_of::<D, PARTS>(dwords, part);
                        }
                    }
                }
                if D::HAS_SHORT_SUMS && has_shares {
                    shares.set(dot, centre, packed);
                }
                let steps = if PARTS > 1 { Steps::Parts(widened) } else { Steps::Packed(packed) };
                for (index, Range { start: top, end: bottom }) in tiles.clone().enumerate() {
                    // Each tile fetches its share of the next block, so that memory and arithmetic
                    // overlap.
                    let upcoming = end + index * fetch_step;
                    prefetch_range(panel.dwords, upcoming..upcoming + fetch_step);
                    let (lhs, sums) =
                        (self.lhs(block.rows.start + top, start * PARTS), &mut sums[top..bottom]);
                    with_height!(sums.len(), |ROWS| {
                        let sums: &mut [_; ROWS] = sums.first_chunk_mut().expect("it is as long");
                        if D::HAS_SHORT_SUMS && runs[index] != 0 {
                            if start == 0 {
                                *sums = [panel.centres; ROWS];
                            }
                            shares.accumulate(dot, sums, lhs, (packed, runs[index].into()));
                        } else {
                            let so_far = if start == 0 { [zero; ROWS] } else { *sums };
                            *sums = accumulate(dot, so_far, lhs, steps);
                        }
                    });
                    if end == dwords {
                        self.finish(simd, &panel, sums, top, block);
                    }
                }
            }
        }
    }

    /// The prepared rows from `row` on, each from its word `start` on, and how far apart they are.
    #[inline(always)]
    fn lhs(&self, row: usize, start: usize) -> (&[i32], usize) {
        (&self.rows[row * self.row_len + ROW_HEADER + start..], self.row_len)
    }

    #[inline(always)]
    fn panel<S: Simd>(&self, simd: S, block: &Part<'_>, left: usize) -> Panel<'a, S> {
        let (column, lines) = (block.columns.start + left, 1 + self.band.weights.dwords());
        let words = &self.band.packed[column * lines..][..2 * lanes(simd) * lines];
        #[allow(unsafe_code)]
        // SAFETY: a vector is its lanes and a token of no size, and `simd` is such a token.
        let (misaligned, vectors, _) = unsafe { words.align_to::<[S::i32s; 2]>() };
        assert!(misaligned.is_empty());

        let (units, biases) = match self.band.finish {
            Finish::Floats(it) => (it.units, it.epilogue.bias.unwrap_or(&[-0.0])),
            Finish::Codes(it) => (it.factors, it.offsets),
            Finish::Sums => (&[0.0][..], &[0.0][..]),
        };
        let (mut sums, mut coder) = (vectors[0], None);
        let centre = i32::from(self.band.bounds.centre);
        let centres = [sums[0] * centre, sums[1] * centre];
        if let Finish::Codes(requantise @ Requantise { biases, .. }) = self.band.finish {
            coder = Some(requantise.coder());
            let biases: [S::i32s; 2] = per_column(simd, biases, column, |bias| bias);
            sums = [biases[0] - sums[0] * self.rows[0], biases[1] - sums[1] * self.rows[0]];
        }
        Panel {
            left,
            dwords: &vectors[1..],
            sums,
            centres,
            coder,
            zeros: per_column(simd, self.band.zeros, column, |zero| {
                self.band.weights.value(zero).into()
            }),
            units: per_column(simd, units, column, |unit| unit),
            biases: per_column(simd, biases, column, |bias| bias),
        }
    }

    /// Stores the results of a tile whose first row is the block's row `top`.
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        panel: &Panel<'_, S>,
        sums: &[[S::i32s; 2]],
        top: usize,
        block: &mut Part<'_>,
    ) {
        let width = block.columns.len() - panel.left;
        if width >= 2 * lanes(simd) {
            self.finish_columns(simd, panel, sums, top, 2 * lanes(simd), block);
        } else {
            self.finish_columns(simd, panel, sums, top, width, block);
        }
    }

    #[inline(always)]
    fn finish_columns<S: Simd>(
        &self,
        simd: S,
        panel: &Panel<'_, S>,
        sums: &[[S::i32s; 2]],
        top: usize,
        width: usize,
        block: &mut Part<'_>,
    ) {
        let (rows, has_zero_points) = (top..top + sums.len(), block.has_zero_points);
        let headers = self.rows[(block.rows.start + top) * self.row_len..].chunks(self.row_len);
        if let Some(coder) = panel.coder {
            let each = block.bytes.strip(rows, panel.left, width).zip(sums);
            if !has_zero_points {
                for (codes, &sums) in each {
                    coder.store(simd, panel.steps(sums), codes);
                }
                return;
            }
            for ((codes, sums), header) in each.zip(headers) {
                let sums =
                    [sums[0] - panel.zeros[0] * header[1], sums[1] - panel.zeros[1] * header[1]];
                coder.store(simd, panel.steps(sums), codes);
            }
            return;
        }
        let epilogue = match self.band.finish {
            Finish::Floats(Dequantise { epilogue, .. }) => {
                Some((epilogue.scale, epilogue.residual))
            }
            _ => None,
        };
        let (columns, left) = (self.band.weights.columns, block.columns.start + panel.left);
        let first = block.rows.start + top;
        let each = block.bytes.strip(rows, 4 * panel.left, 4 * width).zip(sums).zip(headers);
        for (row, ((bytes, sums), header)) in (first..).zip(each) {
            let mut sums =
                [sums[0] - panel.sums[0] * header[0], sums[1] - panel.sums[1] * header[0]];
            if has_zero_points {
                sums = [sums[0] - panel.zeros[0] * header[1], sums[1] - panel.zeros[1] * header[1]];
            }
            let output: &mut [f32] = bytemuck::cast_slice_mut(bytes);
            let mut results: [Native<S>; 2] = [sums[0].bitcast(), sums[1].bitcast()];
            let near = width.min(lanes(simd));
            if let Some((scale, residual)) = epilogue {
                // Each step rounds, as ONNX's separate operators do, since the result is often
                // quantised again.
                for half in 0..2 {
                    results[half] = sums[half].to_float::<Native<S>>() * panel.units[half] * scale;
                    results[half] += panel.biases[half];
                }
                if let Some(residual) = residual {
                    let corner = (self.band.first_row + row) * columns + left;
                    let (first, second) = residual.part(corner, width).or(output).split_at(near);
                    results[0] += load_up_to::<S>(simd, first);
                    results[1] += load_up_to::<S>(simd, second);
                }
            }
            let (first, second) = output.split_at_mut(near);
            store_up_to(simd, results[0], first);
            store_up_to(simd, results[1], second);
        }
    }
}
