//! The micro-kernel. It pairs the first half of a panel's columns and multiplies the second plainly,
//! which keeps both the adders and the multipliers busy.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Pairing;
use super::rows::{Header, STEP, TILE_ROWS, position};
use crate::prefetch::{L1, L2, prefetch};
use crate::product::tile::{CACHE_LINE_FLOATS, Strip};
use crate::quantised_tile::with_constant;
use crate::vector::{Native, lanes, load, load_unchecked};

type Sums<S, const ROWS: usize> = [[Native<S>; 2]; ROWS];

impl Pairing<'_> {
    /// Computes a strip of the task's rows and of one `panel`.
    ///
    /// # Safety
    ///
    /// As for [`Strip::run`], but the strip needs no table.
    pub(in crate::product) unsafe fn run<S: Simd>(self, simd: S, mut strip: Strip, panel: usize) {
        assert!(lanes(simd) >= 8 && strip.depth.start.is_multiple_of(STEP));
        assert!(position(strip.depth.end.next_multiple_of(STEP)) <= self.len);
        let corrections = &self.corrections[panel * lanes(simd)..][..lanes(simd)];
        let fetch_step = (8 * lanes(simd)).div_ceil(strip.rows.div_ceil(TILE_ROWS));
        let (whole, rest) = self.tiles.split_at(strip.rows / TILE_ROWS * self.len);
        for (tiles, height) in [(whole, TILE_ROWS), (rest, strip.rows % TILE_ROWS)] {
            if height > 0 {
                let run =
                    with_constant!(height, [1, 2, 3, 4, 5], |ROWS| Self::run_tiles::<S, ROWS>
                        as unsafe fn(Self, S, &mut Strip, usize));
                let own = Self { tiles, corrections, ..self };
                // SAFETY: together these are the strip's rows, for which the caller vouches.
                unsafe { run(own, simd, &mut strip, fetch_step.min(CACHE_LINE_FLOATS)) };
            }
        }
    }

    /// Computes `ROWS` rows of each tile, for the panel whose corrections come first, and moves the
    /// strip on.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the strip must have those rows left.
    unsafe fn run_tiles<S: Simd, const ROWS: usize>(
        self,
        simd: S,
        strip: &mut Strip,
        fetch_step: usize,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let mut own = strip.clone();
                for tile in self.tiles.chunks_exact(self.len) {
                    own.prefetch_output(ROWS);
                    // SAFETY: the tile lies within the strip, for which the caller vouches.
                    unsafe {
                        let sums = self.sums::<S, ROWS>(simd, tile, &mut own, fetch_step);
                        let mut first_halves = [[sums[0][0]]; ROWS];
                        for row in 0..ROWS {
                            first_halves[row] = [sums[row][0]];
                        }
                        match own.columns > lanes(simd) {
                            true => own.store(simd, sums),
                            false => own.store(simd, first_halves),
                        }
                    }
                    own.skip_rows(ROWS);
                }
                *strip = own;
            },
        );
    }

    /// # Safety
    ///
    /// The tile and the strip's panel must have the strip's depth.
    #[inline(always)]
    unsafe fn sums<S: Simd, const ROWS: usize>(
        self,
        simd: S,
        tile: &[f32],
        strip: &mut Strip,
        fetch_step: usize,
    ) -> Sums<S, ROWS> {
        let (zero, header) = (Native::<S>::splat(simd, 0.0), &tile[..2 * ROWS]);
        let scaled = (0..ROWS).filter(|&row| Header::of(header, row).factor != 0.0).count();
        let is_paired = scaled > 0 && !self.corrections[0].is_nan();
        let mut sums = [[zero; 2]; ROWS];
        if is_paired && strip.depth.start == 0 {
            let columns: Native<S> = load(simd, self.corrections, 0);
            for (row, sums) in sums.iter_mut().enumerate() {
                sums[0] = -(columns + Header::of(header, row).correction);
            }
        }
        // SAFETY: the caller vouches for the depth.
        sums = unsafe { accumulate(simd, sums, tile, strip, is_paired, fetch_step) };
        if scaled == ROWS {
            for (row, sums) in sums.iter_mut().enumerate() {
                let factor = Header::of(header, row).factor;
                *sums = [sums[0] * factor, sums[1] * factor];
            }
            return sums;
        }
        let mut plain = sums;
        if is_paired {
            // SAFETY: as above.
            plain = unsafe { accumulate(simd, [[zero; 2]; ROWS], tile, strip, false, 0) };
        }
        for (row, (sums, plain)) in sums.iter_mut().zip(plain).enumerate() {
            let factor = Header::of(header, row).factor;
            *sums = if factor == 0.0 { plain } else { [sums[0] * factor, sums[1] * factor] };
        }
        sums
    }
}

/// # Safety
///
/// The tile and the strip's panel must have the strip's depth, which must start at a whole step.
#[inline(always)]
unsafe fn accumulate<S: Simd, const ROWS: usize>(
    simd: S,
    mut sums: Sums<S, ROWS>,
    tile: &[f32],
    strip: &mut Strip,
    is_paired: bool,
    fetch_step: usize,
) -> Sums<S, ROWS> {
    let (mut panel, mut upcoming, half) = (strip.panel, strip.upcoming, lanes(simd));
    let (start, len) = (strip.depth.start, strip.depth.len());
    // SAFETY: the tile reaches to the depth's end, and the panel's block has a row for each element.
    unsafe {
        let (mut values, mut steps) = (tile.as_ptr().add(position(start)), len / STEP);
        #[cfg(target_arch = "x86_64")]
        if is_paired && steps > 0 && (ROWS, half) == (TILE_ROWS, 8) && !cfg!(miri) {
            // Eight lanes are those of AVX2, whose registers have the same layout.
            let own = &mut *(&raw mut sums).cast();
            super::avx2::add_steps(own, values, panel, steps, (upcoming, fetch_step));
            (values, panel) = (values.add(steps * STEP * TILE_ROWS), panel.add(8 * half * steps));
            (upcoming, steps) = (upcoming.wrapping_add(steps * fetch_step), 0);
        }
        for _ in 0..steps {
            prefetch::<L1>(values.wrapping_add(8 * CACHE_LINE_FLOATS));
            prefetch::<L2>(upcoming);
            upcoming = upcoming.wrapping_add(fetch_step);
            if is_paired {
                // Every other pair is subtracted, so that the corrections of positive values cancel.
                add_pair::<S, ROWS, false>(simd, &mut sums, values, panel);
                add_pair::<S, ROWS, true>(simd, &mut sums, values.add(2), panel.add(4 * half));
            } else {
                add_plainly(simd, &mut sums, values, panel, STEP);
            }
            (values, panel) = (values.add(STEP * TILE_ROWS), panel.add(8 * half));
        }
        add_plainly(simd, &mut sums, values, panel, len % STEP);
    }
    strip.upcoming = upcoming;
    sums
}

/// # Safety
///
/// `values` must start a step of a tile, and the panel must have `len` rows, which are at most a step.
#[inline(always)]
unsafe fn add_plainly<S: Simd, const ROWS: usize>(
    simd: S,
    sums: &mut Sums<S, ROWS>,
    values: *const f32,
    panel: *const f32,
    len: usize,
) {
    for k in 0..len {
        // SAFETY: the caller vouches for all that is read.
        unsafe {
            let line = panel.add(2 * k * lanes(simd));
            let weights = [load_unchecked(simd, line), load_unchecked(simd, line.add(lanes(simd)))];
            for (row, sums) in sums.iter_mut().enumerate() {
                let value = Native::<S>::splat(simd, *values.add(row * STEP + k));
                *sums = [value.mul_add(weights[0], sums[0]), value.mul_add(weights[1], sums[1])];
            }
        }
    }
}

/// # Safety
///
/// `values` must be at a pair in the first row of a tile, and the panel must have two rows.
#[inline(always)]
unsafe fn add_pair<S: Simd, const ROWS: usize, const SUBTRACTS: bool>(
    simd: S,
    sums: &mut Sums<S, ROWS>,
    values: *const f32,
    panel: *const f32,
) {
    let half = lanes(simd);
    // SAFETY: the caller vouches for all that is read.
    unsafe {
        let (b0, c0) = (load_unchecked(simd, panel), load_unchecked(simd, panel.add(half)));
        let next = panel.add(2 * half);
        let (b1, c1) = (load_unchecked(simd, next), load_unchecked(simd, next.add(half)));
        for (row, [paired, plain]) in sums.iter_mut().enumerate() {
            let a0 = Native::<S>::splat(simd, *values.add(row * STEP));
            let a1 = Native::<S>::splat(simd, *values.add(row * STEP + 1));
            *plain = a1.mul_add(c1, a0.mul_add(c0, *plain));
            *paired = match SUBTRACTS {
                true => (a0 - b1).mul_add(b0 - a1, *paired),
                false => (a0 + b1).mul_add(b0 + a1, *paired),
            };
        }
    }
}
