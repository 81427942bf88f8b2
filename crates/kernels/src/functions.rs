//! Transcendental functions, written once for every instruction set.
//!
//! The polynomials are minimax fits, highest power first. NaN passes through every function.

use fearless_simd::prelude::*;

use crate::vector::{Wide, clamp, splat};

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: Wide<S>, coefficients: [f32; N]) -> Wide<S> {
    let mut sum = splat(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

/// `2^n`, given `n + ROUNDER`.
#[inline(always)]
fn power_of_two<S: Simd>(biased: Wide<S>) -> Wide<S> {
    Wide::<S>::from_bits(biased.to_bits() << 23)
}

/// Splits `e^x` into a mantissa and a power of two, `n`, which is returned as `n + ROUNDER`.
#[inline(always)]
fn split_exp<S: Simd>(simd: S, x: Wide<S>) -> (Wide<S>, Wide<S>) {
    // `ln 2` in two parts, the first short enough that `n` times it is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const EXP: [f32; 7] = [0.001381461, 0.0083687175, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0];
    let biased = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = biased - ROUNDER;
    let rest = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    (polynomial(simd, rest, EXP), biased)
}

#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let (mantissa, biased) = split_exp(simd, clamp(x, -105.0, 89.0));
    // In two halves, since the whole power can be out of range when the result is not.
    let first = (biased - ROUNDER).mul_add(0.5, ROUNDER);
    let second = biased - first + ROUNDER;
    mantissa * power_of_two::<S>(first) * power_of_two::<S>(second)
}

/// A faster `exp` for `x <= 0`. Results too small to be normal numbers become 0.
#[inline(always)]
pub(crate) fn exp_of_negative<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    // At -88 the power's exponent field is 0, which makes it 0.
    let (mantissa, biased) = split_exp(simd, splat(simd, -88.0).max(x));
    mantissa * power_of_two::<S>(biased)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let small = exp_of_negative(simd, -x.abs());
    x.simd_lt(0.0).select(small, splat(simd, 1.0)) / (small + 1.0)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const NEAR_ZERO: [f32; 5] = [0.016437434, -0.052671738, 0.13320725, -0.33332947, 1.0];
    let small = exp_of_negative(simd, x.abs() * -2.0);
    let far = ((splat(simd, 1.0) - small) / (small + 1.0)).copysign(x);
    x.abs().simd_lt(0.55).select(x * polynomial(simd, x * x, NEAR_ZERO), far)
}

/// The chance that a standard normal variable is further than `t >= 0` from 0.
#[inline(always)]
fn normal_tails<S: Simd>(simd: S, t: Wide<S>) -> Wide<S> {
    const LOGARITHM: [f32; 8] = [
        -5.386224e-7,
        9.446261e-6,
        -4.167335e-5,
        -0.000308337,
        0.0051707528,
        -0.03656817,
        -0.31824547,
        -0.79789037,
    ];
    exp_of_negative(simd, t * polynomial(simd, t, LOGARITHM))
}

#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const NEAR_ZERO: [f32; 5] =
        [0.0045123375, -0.026646974, 0.11280991, -0.37612513, std::f32::consts::FRAC_2_SQRT_PI];
    let tails = normal_tails(simd, x.abs() * std::f32::consts::SQRT_2);
    let far = (splat(simd, 1.0) - tails).copysign(x);
    x.abs().simd_lt(0.6).select(x * polynomial(simd, x * x, NEAR_ZERO), far)
}

#[inline(always)]
pub(crate) fn gelu<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let tail = normal_tails(simd, x.abs()) * 0.5;
    x * x.simd_lt(0.0).select(tail, splat(simd, 1.0) - tail)
}

#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const SQRT_8_OVER_PI: f32 = 1.595_769;
    x * sigmoid(simd, x * (x * x).mul_add(SQRT_8_OVER_PI * 0.044715, SQRT_8_OVER_PI))
}
