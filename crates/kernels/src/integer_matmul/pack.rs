//! Puts both factors in the form that tiles read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8};

use super::Image;
use super::short_sums::{Bounds, Energies, weight_energies};
use crate::copy::contiguous;
use crate::dot::{self, Dot};
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::{Cpu, Isa};

/// Columns that are packed together: a cache line of each row, and a whole number of panels.
const BAND: usize = 64;

/// With fewer weights, measuring a row takes longer than its short sums save.
const LEAST_FOR_SHORT_SUMS: usize = 2048;

const TRAILER: usize = size_of::<Energies>() / size_of::<i32>() + 1;

/// A matrix of weights. Packed, it is `[panel][1 + dwords][two vectors]` of words: each column's
/// sum, and then its dwords of `i8`, with zeros past the last row and column. The last words have
/// their energies, where short sums may use them, and their largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weights {
    pub depth: usize,
    pub columns: usize,
    /// Whether the stored bytes are `i8`.
    pub is_signed: bool,
    /// Present if they are stored as a convolution's, `[columns, channels, taps]`. The depth then has
    /// each tap's channels together. Otherwise they are row-major.
    pub taps: Option<usize>,
}

impl Weights {
    /// The length of what [`pack`](Self::pack) writes.
    pub fn packed_len(self, isa: Isa) -> usize {
        (1 + self.dwords()) * self.columns.next_multiple_of(2 * isa.lanes()) + TRAILER
    }

    pub fn pack(self, cpu: &Cpu, codes: &[u8], packed: &mut [i32]) {
        let (band_len, width) = ((1 + self.dwords()) * BAND, 2 * cpu.isa.lanes());
        let (panels, trailer) = packed.split_at_mut(self.packed_len(cpu.isa) - TRAILER);
        let (largest, energies) = (AtomicU8::new(0), Energies::default().map(AtomicI32::new));
        cpu.threads.for_each_chunk(panels, CHUNK.next_multiple_of(band_len), |start, bands| {
            for (band, panels) in (start / band_len..).zip(bands.chunks_mut(band_len)) {
                let magnitude =
                    vectorize!(cpu.isa, |_simd| self.pack_band(codes, band * BAND, width, panels));
                largest.fetch_max(magnitude, Relaxed);
                if !dot::may_have_short_sums(cpu.isa, magnitude) {
                    continue;
                }
                let found =
                    vectorize!(cpu.isa, |simd| weight_energies(simd, panels, self.dwords()));
                for (energy, found) in energies.iter().zip(found) {
                    energy.fetch_max(found, Relaxed);
                }
            }
        });
        trailer[..TRAILER - 1].copy_from_slice(&energies.map(AtomicI32::into_inner));
        trailer[TRAILER - 1] = largest.into_inner().into();
    }

    /// The bounds on short sums of rows whose zero point is about this one.
    pub(super) fn bounds(self, packed: &[i32], zero: u8, is_signed: bool) -> Bounds {
        let energies = packed[..packed.len() - 1].last_chunk().expect("weights have a trailer");
        let pays = self.depth * self.columns >= LEAST_FOR_SHORT_SUMS;
        Bounds::new(zero ^ flip(is_signed, false), pays.then_some(*energies))
    }

    pub(super) fn largest(packed: &[i32]) -> u8 {
        packed[packed.len() - 1] as u8
    }

    pub(super) fn dwords(self) -> usize {
        self.depth.div_ceil(4)
    }

    /// What a stored code or zero point is among the packed weights.
    #[inline(always)]
    pub(super) fn value(self, code: u8) -> i8 {
        (code ^ flip(self.is_signed, true)).cast_signed()
    }

    /// Returns the largest magnitude.
    #[inline(always)]
    fn pack_band(self, codes: &[u8], left: usize, width: usize, panels: &mut [i32]) -> u8 {
        let (columns, panel_len) = (BAND.min(self.columns - left), (1 + self.dwords()) * width);
        let mut store = |line: usize, words: &[i32; BAND]| {
            for (panel, words) in panels.chunks_mut(panel_len).zip(words.chunks(width)) {
                panel[line * width..][..width].copy_from_slice(words);
            }
        };
        let (mut sums, mut largest) = ([0_i32; BAND], [0; BAND]);
        for dword in 0..self.dwords() {
            let mut words = [0; BAND];
            for (byte, row) in (4 * dword..self.depth).take(4).enumerate() {
                let mut gathered = [0; BAND];
                let row = match self.taps {
                    None => &codes[row * self.columns + left..][..columns],
                    Some(taps) => {
                        let channels = self.depth / taps;
                        let first = left * self.depth + row % channels * taps + row / channels;
                        let own = codes[first..].chunks(self.depth);
                        gathered.iter_mut().zip(own).for_each(|(to, from)| *to = from[0]);
                        &gathered[..columns]
                    }
                };
                for ((word, sum), &code) in words.iter_mut().zip(&mut sums).zip(row) {
                    *word |= i32::from(self.value(code).cast_unsigned()) << (8 * byte);
                    *sum = sum.wrapping_add(self.value(code).into());
                }
                for (largest, &code) in largest.iter_mut().zip(row) {
                    *largest = self.value(code).unsigned_abs().max(*largest);
                }
            }
            store(1 + dword, &words);
        }
        store(0, &sums);
        largest.into_iter().fold(0, u8::max)
    }
}

/// A prepared row of the left operand begins with its zero point, the sum of its codes less that
/// zero point, and the longest run of its [short sums](super::short_sums).
pub(super) const ROW_HEADER: usize = 3;

/// Writes a row's header, and then the parts of each of its dwords. The sum counts only if the weights
/// have zero points.
#[inline(always)]
pub(super) fn prepare_row<D: Dot<PARTS>, const PARTS: usize>(
    dot: D,
    Image { codes, zero, is_signed }: Image<'_>,
    bounds: &Bounds,
    needs_sum: bool,
    row: &mut [i32],
) {
    let (header, parts) = row.split_at_mut(ROW_HEADER);
    let (parts, _) = parts.as_chunks_mut::<PARTS>();
    let (dwords, rest) = codes.as_chunks::<4>();
    let flips = i32::from_le_bytes([flip(is_signed, D::IS_LHS_SIGNED); 4]);
    if (PARTS, flips) == (1, 0) {
        contiguous(dwords, bytemuck::cast_slice_mut(&mut parts.as_flattened_mut()[..dwords.len()]));
    } else {
        for (parts, &dword) in parts.iter_mut().zip(dwords) {
            *parts = D::lhs_parts(i32::from_le_bytes(dword) ^ flips);
        }
    }
    if let Some(parts) = parts.get_mut(dwords.len()) {
        // The padding meets weights of zero, and as the zero point it shortens no run.
        let dword = std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(zero));
        *parts = D::lhs_parts(i32::from_le_bytes(dword) ^ flips);
    }

    if D::HAS_SHORT_SUMS {
        header[2] = bounds.longest_run(dot.simd(), parts.as_flattened()) as i32;
    }
    let unsigned = |code: u8| i32::from(code ^ flip(is_signed, false));
    let summed = if needs_sum { codes } else { &[] };
    let sum = summed.iter().fold(0_i32, |sum, &code| sum.wrapping_add(unsigned(code)));
    header[0] = unsigned(zero) - if D::IS_LHS_SIGNED { 128 } else { 0 };
    header[1] = sum.wrapping_sub(unsigned(zero).wrapping_mul(codes.len() as i32));
}

/// Flipping the top bit turns `u8` into `i8` or back. It moves a code and its zero point by the
/// same 128.
#[inline(always)]
fn flip(is_signed: bool, wants_signed: bool) -> u8 {
    u8::from(is_signed != wants_signed) << 7
}
