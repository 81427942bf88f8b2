//! The micro-kernel. It pairs the first half of a panel's columns and multiplies the second plainly,
//! which keeps both the adders and the multipliers busy.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Pairing;
use super::rows::Header;
use crate::prefetch::{L1, L2, prefetch};
use crate::product::tile::{CACHE_LINE_FLOATS, Strip};
use crate::quantised_tile::{tiles, with_constant};
use crate::vector::{Native, lanes, load, load_unchecked};

/// Five rows of two vectors, four vectors of the panel and two broadcasts fill 16 registers.
const MAX_ROWS: usize = 5;

type Sums<S, const ROWS: usize> = [[Native<S>; 2]; ROWS];

impl Pairing<'_> {
    /// Computes a strip of the task's rows and of one `panel`.
    ///
    /// # Safety
    ///
    /// As for [`Strip::run`].
    pub(in crate::product) unsafe fn run<S: Simd>(self, simd: S, mut strip: Strip, panel: usize) {
        assert!(
            lanes(simd) >= 8 && strip.segments_per_row == 1 && strip.depth.start.is_multiple_of(4)
        );
        let is_scaled = |row: usize| Header::of(&self.rows[row * self.len..]).factor != 0.0;
        let corrections = &self.corrections[panel * lanes(simd)..][..lanes(simd)];
        let (mut row, end) = (0, strip.rows);
        let fetch_step = (8 * lanes(simd)).div_ceil(end.div_ceil(MAX_ROWS)).min(CACHE_LINE_FLOATS);
        while row < end {
            let alike = match self.are_all_scaled {
                true => end,
                false => (row..end).take_while(|&it| is_scaled(it) == is_scaled(row)).count(),
            };
            if !is_scaled(row) {
                // SAFETY: these are some of the strip's rows, for which the caller vouches.
                unsafe { Strip { rows: alike, ..strip.clone() }.run(simd) };
                strip.table = strip.table.wrapping_add(alike);
                strip.skip_rows(alike);
                row += alike;
                continue;
            }
            // Only the last two tiles share their rows evenly, since whole ones are the fastest.
            let whole = (alike / MAX_ROWS)
                .saturating_sub(usize::from(!alike.is_multiple_of(MAX_ROWS)))
                * MAX_ROWS;
            let last =
                (whole < alike).then(|| tiles(alike - whole, MAX_ROWS)).into_iter().flatten();
            let tops = (0..whole).step_by(MAX_ROWS).map(|top| top..top + MAX_ROWS);
            for tile in tops.chain(last.map(|it| whole + it.start..whole + it.end)) {
                let own =
                    Self { rows: &self.rows[(row + tile.start) * self.len..], corrections, ..self };
                let run = with_constant!(tile.len(), [1, 2, 3, 4, 5], |ROWS| Self::tile::<S, ROWS>
                    as unsafe fn(Self, S, &mut Strip, usize));
                // SAFETY: as above.
                unsafe { run(own, simd, &mut strip, fetch_step) };
            }
            row += alike;
        }
    }

    /// Computes the first rows, for the panel whose corrections come first, and moves the strip on.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the strip must have `ROWS` rows left.
    unsafe fn tile<S: Simd, const ROWS: usize>(
        self,
        simd: S,
        strip: &mut Strip,
        fetch_step: usize,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (zero, is_paired) =
                    (Native::<S>::splat(simd, 0.0), !self.corrections[0].is_nan());
                let mut sums = [[zero; 2]; ROWS];
                for (row, sums) in sums.iter_mut().enumerate() {
                    let offset = row * strip.row_stride;
                    prefetch::<L1>(strip.output.wrapping_add(offset));
                    strip.addend.inspect(|addend| prefetch::<L1>(addend.wrapping_add(offset)));
                    if is_paired && strip.depth.start == 0 {
                        let own = Header::of(&self.rows[row * self.len..]).correction;
                        sums[0] = -(load::<S, Native<S>>(simd, self.corrections, 0) + own);
                    }
                }
                // SAFETY: the tile lies within the strip, for which the caller vouches.
                unsafe {
                    sums = accumulate(simd, sums, (strip, self), is_paired, fetch_step);
                    let mut first_halves = [[zero]; ROWS];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let factor = Header::of(&self.rows[row * self.len..]).factor;
                        *sums = [sums[0] * factor, sums[1] * factor];
                        first_halves[row] = [sums[0]];
                    }
                    match strip.columns > lanes(simd) {
                        true => strip.store(simd, sums),
                        false => strip.store(simd, first_halves),
                    }
                }
                strip.table = strip.table.wrapping_add(ROWS);
                strip.skip_rows(ROWS);
            },
        );
    }
}

/// # Safety
///
/// The strip must be valid, and have `ROWS` rows of one segment, which are the first of `_pairing`.
#[inline(always)]
unsafe fn accumulate<S: Simd, const ROWS: usize>(
    simd: S,
    mut sums: Sums<S, ROWS>,
    (strip, _pairing): (&mut Strip, Pairing<'_>),
    is_paired: bool,
    fetch_step: usize,
) -> Sums<S, ROWS> {
    let (mut panel, mut upcoming, half) = (strip.panel, strip.upcoming, lanes(simd));
    let (mut k, end) = (strip.depth.start, strip.depth.end);
    // SAFETY: each row reaches to `end`, and the panel's block has a row for each step.
    unsafe {
        let rows: [_; ROWS] = std::array::from_fn(|row| strip.segment(row, 0));
        #[cfg(target_arch = "x86_64")]
        if is_paired && k + 4 <= end && (ROWS, half) == (MAX_ROWS, 8) && !cfg!(miri) {
            let fours = (end - k) / 4;
            // Eight lanes are those of AVX2, whose registers have the same layout.
            let (own, top) = (
                &mut *(&raw mut sums).cast(),
                (_pairing.rows[super::rows::HEADER + k..].as_ptr(), _pairing.len),
            );
            super::avx2::add_fours(own, top, panel, fours, (upcoming, fetch_step));
            (k, panel) = (k + 4 * fours, panel.add(8 * half * fours));
            upcoming = upcoming.wrapping_add(fours * fetch_step);
        }
        while is_paired && k + 4 <= end {
            prefetch::<L2>(upcoming);
            upcoming = upcoming.wrapping_add(fetch_step);
            // Every other pair is subtracted, so that the corrections of positive values cancel.
            add_pair::<S, ROWS, false>(simd, &mut sums, &rows, k, panel);
            add_pair::<S, ROWS, true>(simd, &mut sums, &rows, k + 2, panel.add(4 * half));
            (k, panel) = (k + 4, panel.add(8 * half));
        }
        for k in k..end {
            let weights = [load_unchecked(simd, panel), load_unchecked(simd, panel.add(half))];
            for (sums, row) in sums.iter_mut().zip(rows) {
                let value = Native::<S>::splat(simd, *row.add(k));
                *sums = [value.mul_add(weights[0], sums[0]), value.mul_add(weights[1], sums[1])];
            }
            prefetch::<L2>(upcoming);
            (panel, upcoming) = (panel.add(2 * half), upcoming.wrapping_add(fetch_step / 4));
        }
    }
    strip.upcoming = upcoming;
    sums
}

/// # Safety
///
/// Each row must have the two elements from `k` on, and the panel two rows.
#[inline(always)]
unsafe fn add_pair<S: Simd, const ROWS: usize, const SUBTRACTS: bool>(
    simd: S,
    sums: &mut Sums<S, ROWS>,
    rows: &[*const f32; ROWS],
    k: usize,
    panel: *const f32,
) {
    let half = lanes(simd);
    // SAFETY: the caller vouches for all that is read.
    unsafe {
        let (b0, c0) = (load_unchecked(simd, panel), load_unchecked(simd, panel.add(half)));
        let next = panel.add(2 * half);
        let (b1, c1) = (load_unchecked(simd, next), load_unchecked(simd, next.add(half)));
        for ([paired, plain], row) in sums.iter_mut().zip(rows) {
            let a0 = Native::<S>::splat(simd, *row.add(k));
            let a1 = Native::<S>::splat(simd, *row.add(k + 1));
            *plain = a1.mul_add(c1, a0.mul_add(c0, *plain));
            *paired = match SUBTRACTS {
                true => (a0 - b1).mul_add(b0 - a1, *paired),
                false => (a0 + b1).mul_add(b0 + a1, *paired),
            };
        }
    }
}
