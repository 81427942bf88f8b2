//! Multiplies prepared rows by packed weights, a block of the output in each task.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Dequantise;
use super::dot::{Dot, Words};
use super::pack::{ROW_HEADER, Weights};
use crate::quantised_tile::{
    accumulate, evenly, load_up_to, prefetch, store_up_to, task_width, tiles, with_constant,
    with_height,
};
use crate::threads::Block;
use crate::vector::{Native, lanes};
use crate::{Cpu, Operand, unary};

pub(super) const BLOCK_ROWS: usize = 144;

/// So many quads of a panel stay in the L1 cache, even when widened.
const BLOCK_QUADS: usize = 96;

/// Up to so many rows make one tile, which takes the weights straight from memory and has the
/// registers to widen them.
const FEW_ROWS: usize = 4;

/// Some prepared rows, and all else that their part of the output needs.
pub(super) struct Band<'a> {
    pub weights: Weights,
    pub packed: &'a [i32],
    /// The weights' zero points: one for all columns, or one for each.
    pub zeros: &'a [u8],
    pub rows: &'a [i32],
    pub row_len: usize,
    pub dequantise: Option<Dequantise<'a>>,
    /// Where the band begins in the whole output.
    pub start: usize,
}

/// One panel, with what its columns need when their sums are finished.
struct Panel<'a, S: Simd> {
    /// Where it begins in the block's rows.
    left: usize,
    quads: &'a [[S::i32s; 2]],
    sums: [S::i32s; 2],
    zeros: [S::i32s; 2],
    units: [Native<S>; 2],
    biases: [Native<S>; 2],
}

impl<'a> Band<'a> {
    pub fn multiply<D: Dot<PARTS>, const PARTS: usize>(
        &self,
        dot: D,
        cpu: &Cpu,
        output: &mut [i32],
    ) {
        let (rows, Weights { depth, columns, .. }) = (self.rows.len() / self.row_len, self.weights);
        let height = evenly(rows, BLOCK_ROWS);
        let width = task_width(cpu, [rows, depth, columns], height);
        let activation = self.dequantise.and_then(|it| it.epilogue.activation);
        cpu.threads.for_each_block(output, [rows, columns], [height, width], |mut block| {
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
            let Some(function) = activation else { return };
            for row in 0..block.rows.len() {
                let piece = (Operand::Output, bytemuck::cast_slice_mut(block.row(row)));
                unary::map_pieces(cpu.isa, function, std::iter::once(piece));
            }
        });
    }

    #[inline(always)]
    fn few_rows<D: Dot<PARTS>, const PARTS: usize, const ROWS: usize>(
        &self,
        dot: D,
        block: &mut Block<'_, i32>,
    ) {
        let simd = dot.simd();
        for left in (0..block.columns.len()).step_by(2 * lanes(simd)) {
            let panel = self.panel(simd, block, left);
            let zero = [[Words::<D, PARTS>::splat(simd, 0); 2]; ROWS];
            let sums = add_packed(dot, zero, self.lhs(block.rows.start, 0), panel.quads);
            self.finish(simd, &panel, &sums, 0, block);
        }
    }

    #[inline(always)]
    fn many_rows<D: Dot<PARTS>, const PARTS: usize>(&self, dot: D, block: &mut Block<'_, i32>) {
        let (simd, quads) = (dot.simd(), self.weights.quads());
        let zero = [Words::<D, PARTS>::splat(simd, 0); 2];
        let (mut sums, mut widened) = ([zero; BLOCK_ROWS], [[zero; PARTS]; BLOCK_QUADS]);
        let tiles = tiles(block.rows.len());
        let fetch_step = BLOCK_QUADS.min(quads).div_ceil(tiles.len());

        for left in (0..block.columns.len()).step_by(2 * lanes(simd)) {
            let panel = self.panel(simd, block, left);
            for start in (0..quads.max(1)).step_by(BLOCK_QUADS) {
                let end = quads.min(start + BLOCK_QUADS);
                let (packed, widened) = (&panel.quads[start..end], &mut widened[..end - start]);
                if PARTS > 1 {
                    for (parts, quads) in widened.iter_mut().zip(packed) {
                        for (part, vectors) in parts.iter_mut().enumerate() {
                            *vectors = part_of::<D, PARTS>(quads, part);
                        }
                    }
                }
                for (index, Range { start: top, end: bottom }) in tiles.clone().enumerate() {
                    // Each tile fetches its share of the next block, so that memory and arithmetic
                    // overlap.
                    let upcoming = end + index * fetch_step;
                    prefetch(panel.quads, upcoming..upcoming + fetch_step);
                    let (lhs, sums) =
                        (self.lhs(block.rows.start + top, start * PARTS), &mut sums[top..bottom]);
                    with_height!(sums.len(), |ROWS| {
                        let sums: &mut [_; ROWS] = sums.first_chunk_mut().expect("it is as long");
                        let so_far = if start == 0 { [zero; ROWS] } else { *sums };
                        *sums = match PARTS {
                            1 => add_packed(dot, so_far, lhs, packed),
                            _ => add_widened(dot, so_far, lhs, widened),
                        };
                    });
                    if end == quads {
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
    fn panel<S: Simd>(&self, simd: S, block: &Block<'_, i32>, left: usize) -> Panel<'a, S> {
        let (column, lines) = (block.columns.start + left, 1 + self.weights.quads());
        let words = &self.packed[column * lines..][..2 * lanes(simd) * lines];
        #[allow(unsafe_code)]
        // SAFETY: a vector is its lanes and a token of no size, and `simd` is such a token.
        let (misaligned, vectors, _) = unsafe { words.align_to::<[S::i32s; 2]>() };
        assert!(misaligned.is_empty());

        let (units, biases) = match self.dequantise {
            Some(Dequantise { units, epilogue }) => (units, epilogue.bias.unwrap_or(&[-0.0])),
            None => (&[0.0][..], &[0.0][..]),
        };
        Panel {
            left,
            quads: &vectors[1..],
            sums: vectors[0],
            zeros: per_column(simd, self.zeros, column, |zero| self.weights.value(zero).into()),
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
        block: &mut Block<'_, i32>,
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
        block: &mut Block<'_, i32>,
    ) {
        for (index, sums) in (top..).zip(sums) {
            let row = block.rows.start + index;
            let header = &self.rows[row * self.row_len..][..ROW_HEADER];
            let corner = self.start + row * self.weights.columns + block.columns.start + panel.left;
            let output: &mut [f32] =
                bytemuck::cast_slice_mut(&mut block.row(index)[panel.left..][..width]);
            for (half, output) in output.chunks_mut(lanes(simd)).enumerate().take(2) {
                let sum = sums[half] - panel.sums[half] * header[0] - panel.zeros[half] * header[1];
                let mut result: Native<S> = sum.bitcast();
                if let Some(Dequantise { epilogue, .. }) = &self.dequantise {
                    // Each step rounds, as ONNX's separate operators do, since the result is often
                    // quantised again.
                    result = sum.to_float::<Native<S>>() * panel.units[half] * epilogue.scale;
                    result += panel.biases[half];
                    if let Some(residual) = epilogue.residual {
                        let residual = residual.part(corner + half * lanes(simd), output.len());
                        result += load_up_to::<S>(simd, residual.or(output));
                    }
                }
                store_up_to(simd, result, output);
            }
        }
    }
}

/// The two vectors from `column` on, where `values` has one element for all columns or for each.
#[inline(always)]
fn per_column<S: Simd, V: SimdBase<S, Element: Default>, T: Copy>(
    simd: S,
    values: &[T],
    column: usize,
    convert: impl Fn(T) -> V::Element,
) -> [V; 2] {
    if let &[value] = values {
        return [V::splat(simd, convert(value)); 2];
    }
    let mut lanes = [V::Element::default(); 32];
    let lanes = &mut lanes[..2 * V::LEN];
    lanes.iter_mut().zip(&values[column..]).for_each(|(lane, &value)| *lane = convert(value));
    [V::from_slice(simd, &lanes[..V::LEN]), V::from_slice(simd, &lanes[V::LEN..])]
}

#[inline(always)]
fn part_of<D: Dot<PARTS>, const PARTS: usize>(
    &[near, far]: &[Words<D, PARTS>; 2],
    part: usize,
) -> [Words<D, PARTS>; 2] {
    [D::weight_part(near, part), D::weight_part(far, part)]
}

#[inline(always)]
fn add_packed<D: Dot<PARTS>, const PARTS: usize, const ROWS: usize>(
    dot: D,
    sums: [[Words<D, PARTS>; 2]; ROWS],
    lhs: (&[i32], usize),
    quads: &[[Words<D, PARTS>; 2]],
) -> [[Words<D, PARTS>; 2]; ROWS] {
    accumulate::<_, _, _, ROWS, PARTS>(
        dot.simd(),
        sums,
        lhs,
        quads,
        #[inline(always)]
        |quads, part| part_of::<D, PARTS>(quads, part),
        #[inline(always)]
        |sum, lhs, weights| dot.add(sum, lhs, weights),
    )
}

#[inline(always)]
fn add_widened<D: Dot<PARTS>, const PARTS: usize, const ROWS: usize>(
    dot: D,
    sums: [[Words<D, PARTS>; 2]; ROWS],
    lhs: (&[i32], usize),
    widened: &[[[Words<D, PARTS>; 2]; PARTS]],
) -> [[Words<D, PARTS>; 2]; ROWS] {
    accumulate::<_, _, _, ROWS, 1>(
        dot.simd(),
        sums,
        lhs,
        widened.as_flattened(),
        #[inline(always)]
        |&pair, _| pair,
        #[inline(always)]
        |sum, lhs, weights| dot.add(sum, lhs, weights),
    )
}
