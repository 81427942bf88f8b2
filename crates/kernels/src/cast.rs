//! Conversions between `f32` and other element types.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

use crate::Isa;
use crate::double_functions::ROUNDER;
use crate::isa::{autovectorize, vectorize};
use crate::vector::{Native, lanes, load_partial};

/// Rounds towards zero. What does not fit gives any value.
pub fn to_i32s(isa: Isa, input: &[f32], output: &mut [i32]) {
    let ((vectors, rest), (results, last)) =
        (input.as_chunks::<16>(), output.as_chunks_mut::<16>());
    vectorize!(isa, |simd| {
        for (result, x) in results.iter_mut().zip(vectors) {
            *result = whole_parts(f32x16::load_array_ref(simd, x));
        }
        // As a vector too, so that what is out of range does not depend on where a chunk ends.
        last.copy_from_slice(&whole_parts(load_partial(simd, rest, 0.0))[..rest.len()]);
    });
}

/// Rounds towards zero, and wraps as if through `i128`.
pub fn to_i64s(isa: Isa, input: &[f64], output: &mut [i64]) {
    let are_small = autovectorize!(isa, {
        output.iter_mut().zip(input).for_each(|(y, &x)| *y = small_whole_part(x));
        input.iter().fold(true, |all, x| all & (x.abs() < ROUNDER / 4.0))
    });
    if !are_small {
        output.iter_mut().zip(input).for_each(|(y, &x)| *y = x as i128 as i64);
    }
}

/// For magnitudes below 2^51. Unlike `as`, a loop over it is vectorised.
#[inline(always)]
pub fn small_whole_part(x: f64) -> i64 {
    (x.trunc() + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

/// Widens the bits of `f16`.
pub fn from_halves(isa: Isa, input: &[u16], output: &mut [f32]) {
    vectorize!(isa, |simd| {
        let whole = input.len() - input.len() % lanes(simd);
        for (from, to) in input.chunks_exact(lanes(simd)).zip(output.chunks_exact_mut(lanes(simd)))
        {
            load_halves(simd, from).store_slice(to);
        }
        output[whole..].iter_mut().zip(&input[whole..]).for_each(|(y, &x)| *y = from_half(x));
    });
}

/// Rounds to the bits of `f16`, with ties to even.
#[allow(unsafe_code)]
pub fn to_halves(isa: Isa, input: &[f32], output: &mut [u16]) {
    #[cfg(target_arch = "x86_64")]
    if !matches!(isa, Isa::Portable(_)) {
        use std::arch::x86_64::*;
        let ((vectors, rest), (results, last)) =
            (input.as_chunks::<8>(), output.as_chunks_mut::<8>());
        last.iter_mut().zip(rest).for_each(|(y, &x)| *y = to_half(x));
        return autovectorize!(
            isa,
            for (result, &x) in results.iter_mut().zip(vectors) {
                // SAFETY: the levels of AVX2 and AVX-512 include F16C.
                *result = bytemuck::cast(unsafe {
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(x))
                });
            }
        );
    }
    autovectorize!(isa, output.iter_mut().zip(input).for_each(|(y, &x)| *y = to_half(x)));
}

/// The bits of the nearest `bf16`, with ties to even.
#[inline(always)]
pub fn to_brain_float(x: f32) -> u16 {
    let bits = x.to_bits();
    (if x.is_nan() { bits | 1 << 22 } else { bits + 0x7fff + (bits >> 16 & 1) } >> 16) as u16
}

/// NaN gives 0, as with `as`. That also saturates, which keeps the compiler from vectorising it.
#[inline(always)]
fn whole_parts<S: Simd>(x: f32x16<S>) -> [i32; 16] {
    x.simd_eq(x).select(x, f32x16::splat(x.token(), 0.0)).to_int::<i32x16<S>>().to_array()
}

/// How far the exponent's bias in `f32` is above that in `f16`, in the exponent's place.
const REBIAS: u32 = (127 - 15) << 23;
/// How many more bits of fraction `f32` has.
const EXTRA_BITS: u32 = 13;
const HALF_INFINITY: u32 = 0x7c00;
const HALF_NAN: u32 = 0x7e00;
const LEAST_NORMAL_HALF: u32 = 0x0400;
/// The `f32` from here up are as far apart as the subnormal `f16`.
const SUBNORMAL_BASE: f32 = 0.5;

/// The value of the `f16` with these bits. A loop over it is vectorised.
#[inline(always)]
pub fn from_half(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let subnormal = f32::from_bits(SUBNORMAL_BASE.to_bits() + size) - SUBNORMAL_BASE;
    let rebias = if size < HALF_INFINITY { REBIAS } else { 2 * REBIAS };
    let normal = (size << EXTRA_BITS) + rebias;
    f32::from_bits(sign | if size < LEAST_NORMAL_HALF { subnormal.to_bits() } else { normal })
}

/// The first vector of `halves`, which are the bits of `f16`.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn load_halves<S: Simd>(simd: S, halves: &[u16]) -> Native<S> {
    let (halves, mut floats) = (&halves[..lanes(simd)], Native::<S>::splat(simd, 0.0));
    let (from, to) = (halves.as_ptr(), floats.as_mut_slice().as_mut_ptr());
    match lanes(simd) {
        // SAFETY: here and below, the level proves that the processor has the instructions, and both
        // pointers have an element for each lane.
        #[cfg(target_arch = "x86_64")]
        16 if simd.level().as_avx512().is_some() => unsafe {
            use std::arch::x86_64::*;
            _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        8 if simd.level().as_avx2().is_some() => unsafe {
            use std::arch::x86_64::*;
            _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        },
        // SAFETY: as above. Every AArch64 processor has `fcvtl`, whose intrinsic is not stable.
        #[cfg(target_arch = "aarch64")]
        4 => unsafe {
            use std::arch::aarch64::*;
            let wide: float32x4_t;
            std::arch::asm!(
                "fcvtl {wide:v}.4s, {narrow:v}.4h",
                wide = lateout(vreg) wide,
                narrow = in(vreg) vld1_u16(from),
                options(pure, nomem, nostack),
            );
            vst1q_f32(to, wide);
        },
        _ => {
            let _ = (from, to);
            floats.as_mut_slice().iter_mut().zip(halves).for_each(|(y, &x)| *y = from_half(x));
        }
    }
    floats
}

/// The same for the bits of `bf16`.
#[inline(always)]
pub(crate) fn load_brain_floats<S: Simd>(simd: S, bits: &[u16]) -> Native<S> {
    let bits = &bits[..lanes(simd)];
    let words = S::u32s::from_fn(
        simd,
        #[inline(always)]
        |lane| bits[lane].into(),
    );
    (words << 16).bitcast()
}

/// The bits of the nearest `f16`, with ties to even. A loop over it is vectorised.
#[inline(always)]
pub fn to_half(x: f32) -> u16 {
    let (sign, size) = (x.to_bits() >> 16 & 0x8000, x.abs().to_bits());
    let rounded = if x.is_nan() {
        HALF_NAN
    } else if size < (LEAST_NORMAL_HALF << EXTRA_BITS) + REBIAS {
        (x.abs() + SUBNORMAL_BASE).to_bits() - SUBNORMAL_BASE.to_bits()
    } else {
        let (under_half_a_step, is_odd) = ((1 << (EXTRA_BITS - 1)) - 1, size >> EXTRA_BITS & 1);
        ((size - REBIAS + under_half_a_step + is_odd) >> EXTRA_BITS).min(HALF_INFINITY)
    };
    (sign | rounded) as u16
}
