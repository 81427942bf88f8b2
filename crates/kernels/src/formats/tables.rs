//! Codes of 4 bits that index a table, as bitsandbytes has them.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::{Code, words};
use crate::product::Format;
use crate::vector::Native;

pub const FP4: Format = Format::of::<Table<false>>();
pub const NF4: Format = Format::of::<Table<true>>();

struct Table<const IS_NORMAL: bool>;

impl<const IS_NORMAL: bool> Code for Table<IS_NORMAL> {
    const BITS: usize = 4;

    #[inline(always)]
    fn decode<S: Simd>(simd: S, step: &[u32], row: usize, half: usize, _: f32) -> Native<S> {
        let table: &[f32; 16] = if IS_NORMAL { &NORMAL_FLOATS } else { &FLOATS };
        let codes = words(simd, step, half) >> (4 * row as u32);
        #[cfg(target_arch = "x86_64")]
        if codes.as_slice().len() >= 8 {
            use std::arch::x86_64::*;
            let mut values = Native::<S>::splat(simd, 0.0);
            let pieces =
                values.as_mut_slice().chunks_exact_mut(8).zip(codes.as_slice().chunks_exact(8));
            for (values, codes) in pieces {
                // SAFETY: vectors this wide come with AVX2, and each slice has eight lanes.
                unsafe {
                    let codes = _mm256_loadu_si256(codes.as_ptr().cast());
                    let low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr()), codes);
                    let high =
                        _mm256_permutevar8x32_ps(_mm256_loadu_ps(table[8..].as_ptr()), codes);
                    let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes));
                    _mm256_storeu_ps(values.as_mut_ptr(), _mm256_blendv_ps(low, high, is_high));
                }
            }
            return values;
        }
        Native::<S>::from_fn(
            simd,
            #[inline(always)]
            |lane| table[codes.as_slice()[lane] as usize % 16],
        )
    }
}

const FLOATS: [f32; 16] = {
    let (twelfths, mut all, mut code) =
        ([0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0], [0.0; 16], 0);
    while code < 8 {
        (all[code], all[code + 8], code) =
            (twelfths[code] / 12.0, twelfths[code] / -12.0, code + 1);
    }
    all
};

const NORMAL_FLOATS: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];
