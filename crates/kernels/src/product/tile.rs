//! The micro-kernel: up to six rows times one panel, or fewer times several, summed in registers.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice::{from_raw_parts as slice, from_raw_parts_mut as slice_mut};

use fearless_simd::prelude::*;

use crate::prefetch::{L1, L2, prefetch};
use crate::quantised_tile::{load_up_to, store_up_to};
use crate::vector::{self, Native, lanes, load_unchecked};

/// Six rows of two vectors, two vectors of the panel and a broadcast fill 15 of 16 registers.
pub(super) const MAX_ROWS: usize = 6;

/// With no more rows than this, a product's time goes into reading its weights.
pub(super) const FEW_ROWS: usize = 3;

/// How many panels a tile takes at once.
///
/// Few rows need more of them for enough sums, and memory delivers several streams faster than one.
/// Arm has twice the registers, and up to four multipliers to keep busy.
pub(super) fn panels_abreast(rows: usize) -> usize {
    match rows {
        1 => 4,
        _ if rows <= FEW_ROWS || cfg!(target_arch = "aarch64") => 2,
        _ => 1,
    }
}

/// A column of tiles: some rows, times one block of the depth of one panel.
#[derive(Clone)]
pub(super) struct Strip {
    pub rows: usize,
    /// The pointer to segment `s` of row `r` is at `r * segments_per_row + s`.
    pub table: *const *const f32,
    pub segments_per_row: usize,
    /// The block's segments, and the part of each that it covers.
    pub segments: Range<usize>,
    pub depth: Range<usize>,
    /// The block of the panel, and how many of its columns are real. More than a panel's width
    /// must be [`panels_abreast`] whole panels, which are `panel_stride` apart.
    pub panel: *const f32,
    pub columns: usize,
    pub panel_stride: usize,
    /// How far apart a panel's rows are. With over [`FEW_ROWS`] that must be its width, unless
    /// the strip is thin.
    pub panel_step: usize,
    /// The block that the next strip will use. It is only prefetched, so any address will do.
    pub upcoming: *const f32,

    pub output: *mut f32,
    pub row_stride: usize,
    pub scale: f32,
    /// Whether a sum of -0 becomes 0. Only in that can skipping zeros change a result.
    pub unsigns_zeros: bool,
    pub bias: Option<*const f32>,
    /// Laid out as the output is. It may be the output itself.
    pub addend: Option<*const f32>,
    pub clamp: Option<[f32; 2]>,
}

impl Strip {
    /// Computes the strip.
    ///
    /// # Safety
    ///
    /// Every pointer but `upcoming` must be valid for the extents that the fields describe, and no
    /// other thread may touch that part of the output.
    pub unsafe fn run<S: Simd>(mut self, simd: S) {
        // Rows are shared out evenly, as a last tile of one or two would wait on its own sums.
        let tiles = self.rows.div_ceil(MAX_ROWS);
        let (short, tall_tiles) = (self.rows / tiles, self.rows % tiles);
        // Each tile fetches its share of the next block, so memory and arithmetic overlap.
        let fetch_step = (UNROLL * lanes(simd)).div_ceil(tiles).min(CACHE_LINE_FLOATS);
        for (height, count) in [(short + 1, tall_tiles), (short, tiles - tall_tiles)] {
            let run = match (height, self.columns.div_ceil(lanes(simd))) {
                _ if count == 0 => continue,
                (1, 1) => Self::run_tiles::<S, 1, 1>,
                (2, 1) => Self::run_tiles::<S, 2, 1>,
                (3, 1) => Self::run_tiles::<S, 3, 1>,
                (4, 1) => Self::run_tiles::<S, 4, 1>,
                (5, 1) => Self::run_tiles::<S, 5, 1>,
                (6, 1) => Self::run_tiles::<S, 6, 1>,
                (1, 2) => Self::run_tiles::<S, 1, 2>,
                (2, 2) => Self::run_tiles::<S, 2, 2>,
                (3, 2) => Self::run_tiles::<S, 3, 2>,
                (4, 2) => Self::run_tiles::<S, 4, 2>,
                (5, 2) => Self::run_tiles::<S, 5, 2>,
                (6, 2) => Self::run_tiles::<S, 6, 2>,
                (1, 8) => Self::run_tiles::<S, 1, 8>,
                (2, 4) => Self::run_tiles::<S, 2, 4>,
                (3, 4) => Self::run_tiles::<S, 3, 4>,
                #[cfg(target_arch = "aarch64")]
                (4, 4) => Self::run_tiles::<S, 4, 4>,
                #[cfg(target_arch = "aarch64")]
                (5, 4) => Self::run_tiles::<S, 5, 4>,
                #[cfg(target_arch = "aarch64")]
                (6, 4) => Self::run_tiles::<S, 6, 4>,
                _ => unreachable!("no tile has that shape"),
            };
            // SAFETY: the two runs together cover exactly `rows`.
            unsafe { run(&mut self, simd, count, fetch_step) };
        }
    }

    /// Computes `count` tiles, and moves the strip's pointers past them.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the strip must have `count * ROWS` rows left.
    unsafe fn run_tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        count: usize,
        fetch_step: usize,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                // Shallow tiles spend a third of their time on starting and finishing, and less
                // where the compiler knows these.
                let whole = Self { columns: VECTORS * lanes(simd), ..self.clone() };
                let simple = Self { segments_per_row: 1, segments: 0..1, ..whole.clone() };
                // SAFETY: each is this strip, for which the caller vouches.
                *self = unsafe {
                    match (ROWS == MAX_ROWS && self.columns == whole.columns, self.segments_per_row)
                    {
                        (true, 1) => {
                            simple.after_tiles::<S, ROWS, VECTORS>(simd, count, fetch_step)
                        }
                        (true, _) => whole.after_tiles::<S, ROWS, VECTORS>(simd, count, fetch_step),
                        _ => self.clone().after_tiles::<S, ROWS, VECTORS>(simd, count, fetch_step),
                    }
                };
            },
        );
    }

    /// # Safety
    ///
    /// As for [`run_tiles`](Self::run_tiles).
    #[inline(always)]
    unsafe fn after_tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
        mut self,
        simd: S,
        count: usize,
        fetch_step: usize,
    ) -> Self {
        for _ in 0..count {
            // SAFETY: the tile lies within the strip, for which the caller vouches.
            unsafe {
                let sums = self.accumulate::<S, ROWS, VECTORS>(simd, fetch_step);
                self.store(simd, sums);
            }
            self.table = self.table.wrapping_add(ROWS * self.segments_per_row);
            self.skip_rows(ROWS);
        }
        self
    }

    #[inline(always)]
    pub fn prefetch_output(&self, rows: usize) {
        for offset in (0..rows).map(|row| row * self.row_stride) {
            prefetch::<L1>(self.output.wrapping_add(offset));
            self.addend.inspect(|addend| prefetch::<L1>(addend.wrapping_add(offset)));
        }
    }

    /// # Safety
    ///
    /// The table must have that row and segment.
    #[inline(always)]
    pub unsafe fn segment(&self, row: usize, segment: usize) -> *const f32 {
        // SAFETY: the caller vouches for it.
        unsafe { *self.table.add(row * self.segments_per_row + segment) }
    }

    /// The same rows, with at most `len` of the columns from `first` on.
    #[inline(always)]
    pub fn narrowed(&self, first: usize, len: usize) -> Self {
        Self {
            columns: self.columns.checked_sub(first).expect("the strip has that column").min(len),
            output: self.output.wrapping_add(first),
            bias: self.bias.map(|bias| bias.wrapping_add(first)),
            addend: self.addend.map(|addend| addend.wrapping_add(first)),
            ..self.clone()
        }
    }

    /// Moves the output and the addend on.
    #[inline(always)]
    pub fn skip_rows(&mut self, rows: usize) {
        self.output = self.output.wrapping_add(rows * self.row_stride);
        self.addend = self.addend.map(|addend| addend.wrapping_add(rows * self.row_stride));
    }

    /// The sums of the strip's first rows.
    ///
    /// # Safety
    ///
    /// The table must have `ROWS` rows, and there must be panels for `VECTORS`.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        fetch_step: usize,
    ) -> [[Native<S>; VECTORS]; ROWS] {
        self.prefetch_output(ROWS);
        let mut sums = [[Native::<S>::splat(simd, 0.0); VECTORS]; ROWS];
        let (mut panel, mut upcoming) = (self.panel, self.upcoming);
        let Range { start, end } = self.depth;
        let strides =
            [self.panel_stride, if ROWS <= FEW_ROWS { self.panel_step } else { 2 * lanes(simd) }];
        for segment in self.segments.clone() {
            // SAFETY: the table has this segment for each row, each segment reaches to `end`, and
            // the panel's block has a row for each step of each segment.
            unsafe {
                let rows: [_; ROWS] = std::array::from_fn(|row| self.segment(row, segment));
                let mut k = start;
                while k + UNROLL <= end {
                    // Whole panels in a row are streams that the processor fetches better itself.
                    if VECTORS <= 2 {
                        prefetch::<L2>(upcoming);
                        prefetch::<L2>(upcoming.wrapping_add(fetch_step));
                    }
                    upcoming = upcoming.wrapping_add(2 * fetch_step);
                    for step in 0..UNROLL {
                        multiply_add(simd, &mut sums, &rows, k + step, &mut panel, strides);
                    }
                    k += UNROLL;
                }
                for k in k..end {
                    multiply_add(simd, &mut sums, &rows, k, &mut panel, strides);
                }
            }
        }
        self.upcoming = upcoming;
        sums
    }

    /// Finishes a strip of one panel from sums that were computed elsewhere.
    ///
    /// # Safety
    ///
    /// The output, bias and addend must be valid for as many rows as `sums` has.
    #[inline(always)]
    pub unsafe fn store_rows<S: Simd>(mut self, simd: S, sums: &[f32]) {
        for sums in sums.chunks_exact(2 * lanes(simd)) {
            let halves = [vector::load(simd, sums, 0), vector::load(simd, sums, lanes(simd))];
            // SAFETY: the caller vouches for the row, and no more vectors are stored than it needs.
            unsafe {
                if self.columns > lanes(simd) {
                    self.store(simd, [halves]);
                } else {
                    self.store(simd, [[halves[0]]]);
                }
            }
            self.skip_rows(1);
        }
    }

    /// Finishes the strip's first rows from their sums.
    ///
    /// # Safety
    ///
    /// The output, bias and addend must be valid for `ROWS` rows, whose columns must reach into the
    /// last of the `VECTORS`, and fill it if there are more than two.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[Native<S>; VECTORS]; ROWS],
    ) {
        // SAFETY: each is called only with the columns of this tile, or of the bias.
        unsafe {
            if VECTORS > 2 || self.columns == VECTORS * lanes(simd) {
                return self.finish(
                    simd,
                    sums,
                    #[inline(always)]
                    |from, column| load_unchecked(simd, from.add(column)),
                    #[inline(always)]
                    |sum, to, column| vector::store_unchecked(sum, to.add(column)),
                );
            }
            // Only the last vector is cut.
            let len = |column: usize| match column + lanes(simd) < VECTORS * lanes(simd) {
                true => lanes(simd),
                false => self.columns - column,
            };
            self.finish(
                simd,
                sums,
                #[inline(always)]
                |from, column| load_up_to(simd, slice(from.add(column), len(column))),
                #[inline(always)]
                |sum, to, column| store_up_to(simd, sum, slice_mut(to.add(column), len(column))),
            );
        }
    }

    /// Applies the epilogue. `load` and `store` take the start of a row, and a column.
    #[inline(always)]
    fn finish<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[Native<S>; VECTORS]; ROWS],
        load: impl Fn(*const f32, usize) -> Native<S>,
        store: impl Fn(Native<S>, *mut f32, usize),
    ) {
        macro_rules! each {
            (|$sum:ident, $offset:pat_param, $column:pat_param| $body:expr) => {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (vector, $sum) in sums.iter_mut().enumerate() {
                        let ($offset, $column) = (row * self.row_stride, vector * lanes(simd));
                        $body;
                    }
                }
            };
        }
        if self.unsigns_zeros {
            each!(|sum, _, _| *sum += 0.0);
        }
        if self.scale != 1.0 {
            each!(|sum, _, _| *sum *= self.scale);
        }
        if let Some(bias) = self.bias {
            each!(|sum, _, column| *sum += load(bias, column));
        }
        if let Some(addend) = self.addend {
            each!(|sum, offset, column| *sum += load(addend.wrapping_add(offset), column));
        }
        if let Some([low, high]) = self.clamp {
            // In this order, x86 keeps a NaN.
            each!(|sum, _, _| *sum = Native::<S>::splat(simd, low).max(*sum));
            if high != f32::INFINITY {
                each!(|sum, _, _| *sum = Native::<S>::splat(simd, high).min(*sum));
            }
        }
        let output = self.output;
        each!(|sum, offset, column| store(*sum, output.wrapping_add(offset), column));
    }
}

const UNROLL: usize = 4;
pub(super) const CACHE_LINE_FLOATS: usize = 16;

/// Adds column `k` of the rows times the panel's next row, and moves `panel` on.
///
/// # Safety
///
/// Each row must have element `k`, and each panel under the `VECTORS` one more row.
#[inline(always)]
unsafe fn multiply_add<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[Native<S>; VECTORS]; ROWS],
    rows: &[*const f32; ROWS],
    k: usize,
    panel: &mut *const f32,
    [panel_stride, panel_step]: [usize; 2],
) {
    // SAFETY: the caller vouches for element `k` of each row, and for one row of the panel.
    unsafe {
        let mut weights = [Native::<S>::splat(simd, 0.0); VECTORS];
        for (vector, weight) in weights.iter_mut().enumerate() {
            *weight = load_unchecked(
                simd,
                panel.add(vector / 2 * panel_stride + vector % 2 * lanes(simd)),
            );
        }
        for (sums, row) in sums.iter_mut().zip(rows) {
            let value = Native::<S>::splat(simd, *row.add(k));
            for (sum, weight) in sums.iter_mut().zip(weights) {
                *sum = value.mul_add(weight, *sum);
            }
        }
        *panel = panel.wrapping_add(panel_step);
    }
}
