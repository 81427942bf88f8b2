//! Transposes a matrix whose elements have 1, 2, 4 or 8 bytes.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4, u64x2};

use crate::Isa;
use crate::isa::vectorize;

/// The bytes along a side of the squares that are transposed in registers.
const SIDE_BYTES: usize = 16;

/// The rows of the output that are written together take a cache line of each row of the input.
const BAND_BYTES: usize = 64;

/// `output[row * output_stride + column] = input[column * input_stride + row]`.
pub(crate) fn transpose<const WIDTH: usize>(
    isa: Isa,
    [rows, columns]: [usize; 2],
    (input, input_stride): (&[[u8; WIDTH]], usize),
    (output, output_stride): (&mut [[u8; WIDTH]], usize),
) {
    assert!(reach(columns, input_stride, rows) <= input.len());
    assert!(reach(rows, output_stride, columns) <= output.len());
    let (from, to) = ((input.as_ptr(), input_stride), (output.as_mut_ptr(), output_stride));
    // SAFETY: the matrix's reach was checked on both sides.
    unsafe { transpose_unchecked(isa, [rows, columns], from, to) }
}

/// How many elements it takes to hold `lines` of `len` that lie `stride` apart.
fn reach(lines: usize, stride: usize, len: usize) -> usize {
    if lines.min(len) == 0 { 0 } else { (lines - 1).saturating_mul(stride).saturating_add(len) }
}

/// The same where other threads may have what lies between the output's rows.
///
/// # Safety
///
/// All of the matrix must be readable at `from` and writable at `to`.
pub(crate) unsafe fn transpose_unchecked<const WIDTH: usize>(
    isa: Isa,
    [rows, columns]: [usize; 2],
    from: (*const [u8; WIDTH], usize),
    to: (*mut [u8; WIDTH], usize),
) {
    let side = SIDE_BYTES / WIDTH;
    if rows < side || columns < side {
        for row in 0..rows {
            for column in 0..columns {
                // SAFETY: the element is the matrix's.
                unsafe { *to.0.add(row * to.1 + column) = *from.0.add(column * from.1 + row) };
            }
        }
        return;
    }
    #[cfg(target_arch = "x86_64")]
    if WIDTH == 4 && columns >= 8 && isa.lanes() >= 8 {
        // SAFETY: such vectors come with AVX2, and the caller vouches for the matrix.
        return unsafe { in_eights([rows, columns], (from.0.cast(), from.1), (to.0.cast(), to.1)) };
    }
    // SAFETY: the matrix has a square, and the caller vouches for it.
    vectorize!(isa, |simd| unsafe {
        match WIDTH {
            1 => in_squares::<_, WIDTH, 16>(simd, [rows, columns], from, to),
            2 => in_squares::<_, WIDTH, 8>(simd, [rows, columns], from, to),
            4 => in_squares::<_, WIDTH, 4>(simd, [rows, columns], from, to),
            _ => in_squares::<_, WIDTH, 2>(simd, [rows, columns], from, to),
        }
    });
}

/// The last squares overlap those before them.
///
/// # Safety
///
/// `SIDE` elements must have [`SIDE_BYTES`], the matrix must have as many rows and columns, and all of
/// it must be readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn in_squares<S: Simd, const WIDTH: usize, const SIDE: usize>(
    simd: S,
    [rows, columns]: [usize; 2],
    (from, from_stride): (*const [u8; WIDTH], usize),
    (to, to_stride): (*mut [u8; WIDTH], usize),
) {
    const SQUARES: usize = BAND_BYTES / SIDE_BYTES;
    for band in 0..rows.div_ceil(SQUARES * SIDE) {
        for across in 0..columns.div_ceil(SIDE) {
            let column = (across * SIDE).min(columns - SIDE);
            for down in 0..SQUARES.min(rows.div_ceil(SIDE)) {
                let row = ((band * SQUARES + down) * SIDE).min(rows - SIDE);
                let mut square = [u8x16::splat(simd, 0); SIDE];
                for (index, line) in square.iter_mut().enumerate() {
                    let start = from.wrapping_add((column + index) * from_stride + row);
                    // SAFETY: the square lies within the matrix.
                    *line =
                        u8x16::load_array(simd, unsafe { start.cast::<[u8; SIDE_BYTES]>().read() });
                }
                for (index, line) in transpose_square(square).iter().enumerate() {
                    let start = to.wrapping_add((row + index) * to_stride + column);
                    // SAFETY: as above.
                    unsafe { start.cast::<[u8; SIDE_BYTES]>().write(**line) };
                }
            }
        }
    }
}

/// The same with two squares side by side. Loading halves of registers spares shuffles across them.
///
/// # Safety
///
/// The processor must have AVX2, and the matrix eight columns. All else is as for [`in_squares`].
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn in_eights(
    [rows, columns]: [usize; 2],
    (from, from_stride): (*const f32, usize),
    (to, to_stride): (*mut f32, usize),
) {
    use std::arch::x86_64::*;
    for band in (0..rows).step_by(16) {
        for column in (0..columns).step_by(8).map(|it| it.min(columns - 8)) {
            for row in [0, 4, 8, 12].map(|down| (band + down).min(rows - 4)) {
                // SAFETY: these four rows of eight columns lie within the matrix.
                unsafe {
                    let line = |index: usize| from.add((column + index) * from_stride + row);
                    let pair = |index: usize| _mm256_loadu2_m128(line(index + 4), line(index));
                    let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
                    let (low, high) = (_mm256_unpacklo_ps(a, c), _mm256_unpackhi_ps(a, c));
                    let (other_low, other_high) =
                        (_mm256_unpacklo_ps(b, d), _mm256_unpackhi_ps(b, d));
                    let store = |index: usize, all| {
                        _mm256_storeu_ps(to.add((row + index) * to_stride + column), all)
                    };
                    store(0, _mm256_unpacklo_ps(low, other_low));
                    store(1, _mm256_unpackhi_ps(low, other_low));
                    store(2, _mm256_unpacklo_ps(high, other_high));
                    store(3, _mm256_unpackhi_ps(high, other_high));
                }
            }
        }
    }
}

/// Each round interleaves the first half of the lines with the second.
#[inline(always)]
fn transpose_square<S: Simd, const SIDE: usize>(mut lines: [u8x16<S>; SIDE]) -> [u8x16<S>; SIDE] {
    macro_rules! rounds {
        ($($vector:ident),+) => {{$(
            let before = lines;
            for pair in 0..SIDE / 2 {
                let [a, b] = [before[pair], before[pair + SIDE / 2]];
                let (low, high) = a.bitcast::<$vector<S>>().interleave(b.bitcast::<$vector<S>>());
                (lines[2 * pair], lines[2 * pair + 1]) = (low.bitcast(), high.bitcast());
            }
        )+}};
    }
    match SIDE {
        16 => rounds!(u8x16, u8x16, u8x16, u8x16),
        8 => rounds!(u16x8, u16x8, u16x8),
        4 => rounds!(u32x4, u32x4),
        _ => rounds!(u64x2),
    }
    lines
}
