//! The loop of a whole tile on AVX2. It needs every register, and a compiler spills some.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__m256;

/// One row's share of a pair. Registers 10 to 13 have the panel's two rows.
macro_rules! row {
    ($paired:literal, $plain:literal, $row:literal, $at:literal, $join:literal) => {
        concat!(
            concat!("vbroadcastss ymm14, [{values} + 16 * ", $row, " + ", $at, "]\n"),
            concat!("vbroadcastss ymm15, [{values} + 16 * ", $row, " + ", $at, " + 4]\n"),
            concat!("vfmadd231ps ", $plain, ", ymm14, ymm11\n"),
            concat!("vfmadd231ps ", $plain, ", ymm15, ymm13\n"),
            concat!($join, " ymm14, ymm14, ymm12\n"),
            concat!($join, " ymm15, ymm10, ymm15\n"),
            concat!("vfmadd231ps ", $paired, ", ymm14, ymm15\n"),
        )
    };
}

/// `$at` is the pair's offset in each row's part of a step, and `$join` adds or subtracts.
macro_rules! pair {
    ($at:literal, $join:literal) => {
        concat!(
            concat!("vmovups ymm10, [{panel} + 16 * ", $at, "]\n"),
            concat!("vmovups ymm11, [{panel} + 16 * ", $at, " + 32]\n"),
            concat!("vmovups ymm12, [{panel} + 16 * ", $at, " + 64]\n"),
            concat!("vmovups ymm13, [{panel} + 16 * ", $at, " + 96]\n"),
            row!("ymm0", "ymm1", 0, $at, $join),
            row!("ymm2", "ymm3", 1, $at, $join),
            row!("ymm4", "ymm5", 2, $at, $join),
            row!("ymm6", "ymm7", 3, $at, $join),
            row!("ymm8", "ymm9", 4, $at, $join),
        )
    };
}

/// Adds `steps` times two pairs to five rows of sums. Each time, it prefetches `upcoming` and moves
/// that on by `fetch_step`.
///
/// # Safety
///
/// The processor must have AVX2 and FMA, and `steps` must not be 0. `values` must start so many steps
/// of a tile, and the panel must have that depth.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn add_steps(
    sums: &mut [__m256; 10],
    values: *const f32,
    panel: *const f32,
    steps: usize,
    (upcoming, fetch_step): (*const f32, usize),
) {
    // SAFETY: the caller vouches for all that is read, and a prefetch never faults.
    unsafe {
        asm!(
            ".p2align 5",
            "2:",
            pair!(0, "vaddps"),
            pair!(8, "vsubps"),
            "prefetcht0 [{values} + 512]",
            "prefetcht1 [{upcoming}]",
            "add {upcoming}, {fetch_step}",
            "add {values}, 80",
            "add {panel}, 256",
            "cmp {panel}, {end}",
            "jne 2b",
            values = inout(reg) values => _,
            panel = inout(reg) panel => _,
            upcoming = inout(reg) upcoming => _,
            end = in(reg) panel.add(64 * steps),
            fetch_step = in(reg) fetch_step * size_of::<f32>(),
            inout("ymm0") sums[0],
            inout("ymm1") sums[1],
            inout("ymm2") sums[2],
            inout("ymm3") sums[3],
            inout("ymm4") sums[4],
            inout("ymm5") sums[5],
            inout("ymm6") sums[6],
            inout("ymm7") sums[7],
            inout("ymm8") sums[8],
            inout("ymm9") sums[9],
            out("ymm10") _,
            out("ymm11") _,
            out("ymm12") _,
            out("ymm13") _,
            out("ymm14") _,
            out("ymm15") _,
            options(nostack, readonly),
        );
    }
}
