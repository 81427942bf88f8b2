//! Sums runs of dwords in 16-bit lanes, where widening each product would take as long as making it.
//!
//! Each half of a 32-bit lane sums two products of every dword, and may wrap on the way. Codes lie
//! around a *centre*, whose share is taken off at the start. What is left fits in 16 bits if the
//! *energies* of the run allow it, which are the sums of squares on either side:
//!
//! ```text
//! (Σ (a - c) b)² <= Σ (a - c)² Σ b²
//! ```
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;

use fearless_simd::prelude::*;

use super::block::BLOCK_DWORDS;
use super::tile::tile_rows;
use crate::dot::{Dot, Words};

/// The lengths that a run may have, in dwords. Runs start at multiples of their length.
const RUNS: [usize; 4] = [4, 8, 16, LONGEST];
const LONGEST: usize = 32;

/// For each length, the highest energy in half a lane of any run.
pub(super) type Energies = [i32; RUNS.len()];

/// The energies of packed panels, each of which has a line of sums and then `dwords` lines.
#[inline(always)]
pub(super) fn weight_energies<S: Simd>(simd: S, panels: &[i32], dwords: usize) -> Energies {
    let (zero, lanes) = (S::i32s::splat(simd, 0), S::i32s::LEN);
    let mut highest = [zero; RUNS.len()];
    for panel in panels.chunks((1 + dwords) * 2 * lanes) {
        for lines in panel[2 * lanes..].chunks(LONGEST * 2 * lanes) {
            for first in [0, lanes] {
                let mut runs = [[zero; 2]; LONGEST / RUNS[0]];
                for (index, line) in lines.chunks_exact(2 * lanes).enumerate() {
                    let pairs: S::i16s =
                        S::i32s::from_slice(simd, &line[first..][..lanes]).bitcast();
                    let (even, odd) = ((pairs << 8) >> 8, pairs >> 8);
                    let squares: S::u32s = (even * even + odd * odd).bitcast();
                    let [low, high] = &mut runs[index / RUNS[0]];
                    *low += (squares & 0xffff).bitcast::<S::i32s>();
                    *high += (squares >> 16).bitcast::<S::i32s>();
                }
                for (highest, run) in highest.iter_mut().zip(RUNS) {
                    for parts in runs.chunks(run / RUNS[0]) {
                        let (mut low, mut high) = (zero, zero);
                        for part in parts {
                            (low, high) = (low + part[0], high + part[1]);
                        }
                        *highest = highest.max(low.max(high));
                    }
                }
            }
        }
    }
    highest.map(
        #[inline(always)]
        |it| it.reduce_max(),
    )
}

/// What the rows that meet one matrix of weights are measured by.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// An unsigned code. Any will do, but the zero point gives the longest runs.
    pub centre: u8,
    /// The most that a row may have. Without them there are no short sums.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    energies: Option<Energies>,
}

impl Bounds {
    pub fn new(centre: u8, weights: Option<Energies>) -> Self {
        let most = |weights: i32| i32::from(i16::MAX).pow(2) / weights.max(1);
        Self { centre, energies: weights.map(|all| all.map(most)) }
    }

    /// The longest run that is safe all along a row of unsigned codes, or 0 if none is.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn longest_run<S: Simd>(&self, simd: S, row: &[i32]) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let (Some(_), Some(energies)) = (simd.level().as_avx2(), self.energies) {
            // SAFETY: the processor has AVX2.
            let count = unsafe { avx2::safe_lengths(row, self.centre, energies) };
            return count.checked_sub(1).map_or(0, |last| RUNS[last]);
        }
        0
    }
}

/// The centre times the weights of a block of a panel, from its start to each place where a run can end.
pub(super) struct Shares<S: Simd>([[S::i16s; 2]; BLOCK_DWORDS / RUNS[0] + 1]);

impl<S: Simd> Shares<S> {
    /// Those of a centre of 0.
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([[S::i16s::splat(simd, 0); 2]; _])
    }

    #[inline(always)]
    pub fn set<D: Dot<PARTS, Simd = S>, const PARTS: usize>(
        &mut self,
        dot: D,
        centre: u8,
        dwords: &[[S::i32s; 2]],
    ) {
        let centre = S::i32s::splat(dot.simd(), i32::from_le_bytes([centre; 4]));
        let mut total = self.0[0];
        for (share, run) in self.0[1..].iter_mut().zip(dwords.chunks(RUNS[0])) {
            for &[near, far] in run {
                total[0] += dot.multiply_short(centre, near);
                total[1] += dot.multiply_short(centre, far);
            }
            *share = total;
        }
    }

    /// Adds to `sums` some rows less their centre, times the block. `run` must be safe for all rows.
    #[inline(always)]
    pub fn accumulate<D: Dot<PARTS, Simd = S>, const PARTS: usize, const ROWS: usize>(
        &self,
        dot: D,
        sums: &mut [[S::i32s; 2]; ROWS],
        (lhs, stride): (&[i32], usize),
        (block, run): (&[[S::i32s; 2]], usize),
    ) {
        let rows = tile_rows::<ROWS, 1>((lhs, stride), block.len());
        let mut start = 0;
        #[cfg(target_arch = "x86_64")]
        if let (fours @ 1.., 8, false) = (block.len() / 4, S::i32s::LEN, cfg!(miri)) {
            assert!(ROWS <= 6 && fours < self.0.len() && RUNS.contains(&run));
            let (top, weights) = (lhs.as_ptr(), (block.as_ptr().cast(), self.0.as_ptr().cast()));
            // SAFETY: eight lanes are those of AVX2, and `tile_rows` has checked the rows.
            unsafe {
                avx2::add_runs::<ROWS>(sums.as_mut_ptr().cast(), (top, stride), weights, fours, run)
            };
            start = 4 * fours;
        }
        while start < block.len() {
            let end = block.len().min(start + run);
            let (before, after) = (self.0[start / RUNS[0]], self.0[end.div_ceil(RUNS[0])]);
            let mut short = [[before[0] - after[0], before[1] - after[1]]; ROWS];
            for index in start..end {
                let [near, far] = block[index];
                for (short, row) in short.iter_mut().zip(rows) {
                    let codes = Words::<D, PARTS>::splat(dot.simd(), row[index][0]);
                    short[0] += dot.multiply_short(codes, near);
                    short[1] += dot.multiply_short(codes, far);
                }
            }
            for (sums, short) in sums.iter_mut().zip(short) {
                sums[0] += short[0].pairwise_widening_add();
                sums[1] += short[1].pairwise_widening_add();
            }
            start = end;
        }
    }
}
