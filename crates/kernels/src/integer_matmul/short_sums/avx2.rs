//! The two loops that need AVX2's own instructions: shuffles within halves, and every register.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Energies, RUNS};

/// How many of the lengths of runs keep a row's energies within `most`.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn safe_lengths(row: &[i32], centre: u8, most: Energies) -> usize {
    let zero = _mm256_setzero_si256();
    let (mut highest, mut before, centres) =
        ([zero; RUNS.len()], zero, _mm256_set1_epi16(centre.into()));
    let squares = |codes| {
        let distances = _mm256_sub_epi16(codes, centres);
        _mm256_madd_epi16(distances, distances)
    };
    // Each 64 bits have the energies of two dwords, for both halves of a lane.
    let twos = |dwords: [i32; 8]| {
        let codes = bytemuck::cast(dwords);
        _mm256_add_epi32(
            squares(_mm256_unpacklo_epi8(codes, zero)),
            squares(_mm256_unpackhi_epi8(codes, zero)),
        )
    };
    let (whole, rest) = row.as_chunks::<16>();
    let mut last = [i32::from_le_bytes([centre; 4]); 16];
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
    }
    for index in 0..row.len().div_ceil(16) {
        let [near, far] = bytemuck::cast(*whole.get(index).unwrap_or(&last));
        let (near, far) = (twos(near), twos(far));
        let fours =
            _mm256_add_epi32(_mm256_unpacklo_epi64(near, far), _mm256_unpackhi_epi64(near, far));
        let eights = _mm256_add_epi32(fours, _mm256_permute2x128_si256::<1>(fours, fours));
        let sixteen = _mm256_add_epi32(eights, _mm256_shuffle_epi32::<0b0100_1110>(eights));
        let found = [fours, eights, sixteen, _mm256_add_epi32(sixteen, before)];
        for (highest, found) in highest.iter_mut().zip(found) {
            *highest = _mm256_max_epi32(*highest, found);
        }
        before = if index % 2 == 0 { sixteen } else { zero };
    }
    // A length is safe only if the shorter ones are, since energies grow with it on both sides.
    let mut count = 0;
    for (highest, most) in highest.into_iter().zip(most) {
        count += usize::from(
            _mm256_movemask_epi8(_mm256_cmpgt_epi32(highest, _mm256_set1_epi32(most))) == 0,
        );
    }
    count
}

/// One row's share of a dword, if the tile has that row. Registers 12 and 13 have the weights.
macro_rules! row {
    ($row:literal, $near:literal, $far:literal, $address:literal, $dword:literal) => {
        concat!(
            concat!(".if ", $row, " < {rows}\n"),
            concat!("vpbroadcastd ymm14, dword ptr [", $address, " + 4 * ", $dword, "]\n"),
            "vpmaddubsw ymm15, ymm14, ymm12\n",
            concat!("vpaddw ", $near, ", ", $near, ", ymm15\n"),
            "vpmaddubsw ymm14, ymm14, ymm13\n",
            concat!("vpaddw ", $far, ", ", $far, ", ymm14\n"),
            ".endif\n",
        )
    };
}

macro_rules! dword {
    ($dword:literal) => {
        concat!(
            concat!("vmovdqu ymm12, [{panel} + 64 * ", $dword, "]\n"),
            concat!("vmovdqu ymm13, [{panel} + 64 * ", $dword, " + 32]\n"),
            row!(0, "ymm0", "ymm1", "{top}", $dword),
            row!(1, "ymm2", "ymm3", "{top} + {stride}", $dword),
            row!(2, "ymm4", "ymm5", "{top} + 2 * {stride}", $dword),
            row!(3, "ymm6", "ymm7", "{low}", $dword),
            row!(4, "ymm8", "ymm9", "{low} + {stride}", $dword),
            row!(5, "ymm10", "ymm11", "{low} + 2 * {stride}", $dword),
        )
    };
}

/// [`Shares::accumulate`](super::Shares::accumulate), for the first `fours` times four dwords.
///
/// # Safety
///
/// The processor must have AVX2, `ROWS` must be at most 6, `fours` must not be 0, and `run` must be a
/// length of runs. `sums` must have two vectors for each row. The rows, which lie `stride` apart from
/// `top` on, must have those dwords, and the panel and the shares must be theirs.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn add_runs<const ROWS: usize>(
    sums: *mut __m256i,
    (top, stride): (*const i32, usize),
    (panel, shares): (*const __m256i, *const __m256i),
    fours: usize,
    run: usize,
) {
    // SAFETY: the caller vouches for all that is read and written.
    unsafe {
        asm!(
            // Lengths are counted in the bytes of their shares.
            "2:",
            "mov {len}, {run}",
            "cmp {len}, {left}",
            "cmova {len}, {left}",
            "sub {left}, {len}",
            "vmovdqu ymm0, [{shares}]",
            "vmovdqu ymm1, [{shares} + 32]",
            "add {shares}, {len}",
            "vpsubw ymm0, ymm0, [{shares}]",
            "vpsubw ymm1, ymm1, [{shares} + 32]",
            ".irp sum, 2, 4, 6, 8, 10",
            r"vmovdqa ymm\sum, ymm0",
            ".endr",
            ".irp sum, 3, 5, 7, 9, 11",
            r"vmovdqa ymm\sum, ymm1",
            ".endr",
            "3:",
            dword!(0),
            dword!(1),
            dword!(2),
            dword!(3),
            "add {top}, 16",
            "add {low}, 16",
            "add {panel}, 256",
            "sub {len}, 64",
            "jnz 3b",
            "vmovdqu ymm12, [{ones}]",
            ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
            r".if \sum < 2 * {rows}",
            r"vpmaddwd ymm\sum, ymm\sum, ymm12",
            r"vpaddd ymm\sum, ymm\sum, [{sums} + 32 * \sum]",
            r"vmovdqu [{sums} + 32 * \sum], ymm\sum",
            ".endif",
            ".endr",
            "test {left}, {left}",
            "jnz 2b",
            rows = const ROWS,
            top = inout(reg) top => _,
            low = inout(reg) top.wrapping_add(3 * stride) => _,
            panel = inout(reg) panel => _,
            shares = inout(reg) shares => _,
            left = inout(reg) 64 * fours => _,
            len = out(reg) _,
            run = in(reg) 64 * (run / 4),
            stride = in(reg) stride * size_of::<i32>(),
            sums = in(reg) sums,
            ones = in(reg) &[1_i16; 16],
            out("ymm0") _,
            out("ymm1") _,
            out("ymm2") _,
            out("ymm3") _,
            out("ymm4") _,
            out("ymm5") _,
            out("ymm6") _,
            out("ymm7") _,
            out("ymm8") _,
            out("ymm9") _,
            out("ymm10") _,
            out("ymm11") _,
            out("ymm12") _,
            out("ymm13") _,
            out("ymm14") _,
            out("ymm15") _,
            options(nostack),
        );
    }
}
