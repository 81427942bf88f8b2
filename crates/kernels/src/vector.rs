//! Loads, stores and loops over vectors.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use crate::Operand;

/// One register.
pub(crate) type Native<S> = <S as Simd>::f32s;

/// Several registers. A polynomial is a chain of dependent steps, so one register would mostly
/// wait.
pub(crate) type Wide<S> = fearless_simd::f32x16<S>;

pub(crate) const WIDE: usize = 16;

pub(crate) trait Floats<S: Simd>: SimdFloat<S, Element = f32> {}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Floats<S> for V {}

/// How many `f32` fit in one register.
#[inline(always)]
pub(crate) const fn lanes<S: Simd>(_: S) -> usize {
    Native::<S>::LEN
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> Wide<S> {
    Wide::splat(simd, value)
}

/// Loads the vector at `at`.
#[inline(always)]
pub(crate) fn load<S: Simd, V: Floats<S>>(simd: S, values: &[f32], at: usize) -> V {
    V::from_slice(simd, &values[at..at + V::LEN])
}

/// # Safety
///
/// A whole register must be readable at `from`.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) unsafe fn load_unchecked<S: Simd>(simd: S, from: *const f32) -> Native<S> {
    let mut vector = Native::<S>::splat(simd, 0.0);
    // SAFETY: the caller vouches for it.
    unsafe { from.copy_to_nonoverlapping(vector.as_mut_slice().as_mut_ptr(), lanes(simd)) };
    vector
}

/// # Safety
///
/// A whole vector must be writable at `to`.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) unsafe fn store_unchecked<S: Simd, V: Floats<S>>(vector: V, to: *mut f32) {
    // SAFETY: the caller vouches for it.
    unsafe { to.copy_from_nonoverlapping(vector.as_slice().as_ptr(), V::LEN) };
}

/// Loads less than a vector, with `padding` in the other lanes.
#[inline(always)]
pub(crate) fn load_partial<S: Simd, V: Floats<S>>(simd: S, values: &[f32], padding: f32) -> V {
    let mut vector = V::splat(simd, padding);
    #[cfg(target_arch = "x86_64")]
    if let Some(mask) = first_lanes::<S, V>(simd, values.len()) {
        #[allow(unsafe_code)]
        // SAFETY: the processor has AVX-512, and only lanes that `values` has are read.
        unsafe {
            let loaded = _mm512_mask_loadu_ps(_mm512_set1_ps(padding), mask, values.as_ptr());
            _mm512_storeu_ps(vector.as_mut_slice().as_mut_ptr(), loaded);
        }
        return vector;
    }
    #[cfg(target_arch = "x86_64")]
    if lanes(simd) == 8 && V::LEN >= 8 && !values.is_empty() && simd.level().as_avx2().is_some() {
        for (first, lanes) in (0..).step_by(8).zip(vector.as_mut_slice().chunks_exact_mut(8)) {
            #[allow(unsafe_code)]
            // SAFETY: the processor has AVX2, and only lanes that `values` has are read.
            unsafe {
                let mask = eight_lanes(values.len().saturating_sub(first));
                let loaded = _mm256_maskload_ps(values.as_ptr().wrapping_add(first), mask);
                let all =
                    _mm256_blendv_ps(_mm256_set1_ps(padding), loaded, _mm256_castsi256_ps(mask));
                _mm256_storeu_ps(lanes.as_mut_ptr(), all);
            }
        }
        return vector;
    }
    vector.as_mut_slice().iter_mut().zip(values).for_each(|(lane, value)| *lane = *value);
    vector
}

/// Stores the first lanes of a vector.
#[inline(always)]
pub(crate) fn store_partial<S: Simd, V: Floats<S>>(vector: V, values: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(mask) = first_lanes::<S, V>(vector.token(), values.len()) {
        #[allow(unsafe_code)]
        // SAFETY: the processor has AVX-512, and only lanes that `values` has are written.
        return unsafe {
            let lanes = _mm512_loadu_ps(vector.as_slice().as_ptr());
            _mm512_mask_storeu_ps(values.as_mut_ptr(), mask, lanes);
        };
    }
    // Masked stores are slow on AMD's processors, and a loop would become a call.
    let (mut from, mut to) = (vector.as_slice(), values);
    for len in [16, 8, 4, 2, 1] {
        if len <= V::LEN && from.len().min(to.len()) >= len {
            to[..len].copy_from_slice(&from[..len]);
            (from, to) = (&from[len..], &mut to[len..]);
        }
    }
}

/// A mask of up to `len` of AVX2's lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn eight_lanes(len: usize) -> __m256i {
    const RAMP: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&RAMP[8 - len.min(8)..][..8]))
}

/// A mask of up to `len` lanes, if `V` is an AVX-512 register.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn first_lanes<S: Simd, V: Floats<S>>(simd: S, len: usize) -> Option<u16> {
    let is_avx512 = V::LEN == WIDE && lanes(simd) == WIDE && simd.level().as_avx512().is_some();
    is_avx512.then_some(((1_u32 << len.min(WIDE)) - 1) as u16)
}

/// Sets `output` to `f` of `input`.
#[inline(always)]
pub(crate) fn map<S: Simd>(
    simd: S,
    input: Operand<'_>,
    output: &mut [f32],
    f: impl Fn(Wide<S>) -> Wide<S>,
) {
    let Some(last) = output.len().checked_sub(WIDE) else {
        return store_partial(f(load_partial(simd, input.or(output), 0.0)), output);
    };
    // The last vector may overlap the one before, so it is read before that is overwritten.
    let last_input = load(simd, input.or(output), last);
    for at in (0..last).step_by(WIDE) {
        f(load(simd, input.or(output), at)).store_slice(&mut output[at..at + WIDE]);
    }
    f(last_input).store_slice(&mut output[last..]);
}

/// Combines `f` of `values`, lane by lane. Lanes beyond the end are `identity`.
#[inline(always)]
pub(crate) fn fold<S: Simd>(
    simd: S,
    values: &[f32],
    identity: f32,
    f: impl Fn(Wide<S>) -> Wide<S>,
    combine: impl Fn(Wide<S>, Wide<S>) -> Wide<S>,
) -> Wide<S> {
    let (vectors, rest) = values.as_chunks::<WIDE>();
    let mut total = splat(simd, identity);
    if !rest.is_empty() {
        let lane = Wide::from_fn(simd, |lane| lane as f32);
        total = match values.last_chunk() {
            Some(&last) => lane
                .simd_ge((WIDE - rest.len()) as f32)
                .select(f(Wide::load_array(simd, last)), total),
            None => lane.simd_lt(rest.len() as f32).select(f(load_partial(simd, rest, 0.0)), total),
        };
    }
    for &vector in vectors {
        total = combine(total, f(Wide::load_array(simd, vector)));
    }
    total
}

/// The sum of `f` over `values`.
#[inline(always)]
pub(crate) fn sum<S: Simd>(simd: S, values: &[f32], f: impl Fn(Wide<S>) -> Wide<S> + Copy) -> f64 {
    // Block sums are added in `f64`, so the error does not grow with the length.
    const BLOCK: usize = 1024;
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += f64::from(
            fold(
                simd,
                block,
                0.0,
                f,
                #[inline(always)]
                |a, b| a + b,
            )
            .reduce_sum(),
        );
    }
    total
}

/// The greatest of `values`. It may or may not be NaN if one of them is.
#[inline(always)]
pub(crate) fn max<S: Simd>(simd: S, values: &[f32]) -> f32 {
    fold(
        simd,
        values,
        f32::NEG_INFINITY,
        #[inline(always)]
        |x| x,
        #[inline(always)]
        |a, b| a.max(b),
    )
    .reduce_max()
}

/// Updates each of `totals` with its counterpart in `values`, in a loop that the compiler
/// vectorises.
#[inline(always)]
pub(crate) fn combine<T: Copy>(totals: &mut [T], values: &[f32], f: impl Fn(T, f32) -> T) {
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total = f(*total, value));
}

/// Limits `x` to the bounds. x86 keeps the second operand if either is NaN, and Arm keeps the NaN.
#[inline(always)]
pub(crate) fn clamp<S: Simd, V: Floats<S>>(x: V, low: f32, high: f32) -> V {
    V::splat(x.token(), high).min(V::splat(x.token(), low).max(x))
}

/// The greater of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn max_or_nan(a: f32, b: f32) -> f32 {
    crate::element::Element::greater(a, b)
}

/// The lesser of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn min_or_nan(a: f32, b: f32) -> f32 {
    crate::element::Element::lesser(a, b)
}
