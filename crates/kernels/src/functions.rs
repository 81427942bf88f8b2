//! Transcendental functions, written once for every instruction set.
//!
//! The polynomials are minimax fits or Taylor series, highest power first. NaN passes through every
//! function of one argument.

use std::f64::consts::{FRAC_1_PI, PI};

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, mask32x16};

use crate::vector::{WIDE, Wide, clamp, splat};

#[inline(always)]
fn polynomial<S: Simd, V: SimdFloat<S>, const N: usize>(
    simd: S,
    x: V,
    coefficients: [V::Element; N],
) -> V {
    let mut sum = V::splat(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(simd, coefficient));
    }
    sum
}

/// The same for an even `N`, with pairs of terms worked out side by side.
#[inline(always)]
fn polynomial_in_halves<S: Simd, const N: usize>(simd: S, x: Wide<S>, terms: [f32; N]) -> Wide<S> {
    let (square, mut sum) = (x * x, x.mul_add(terms[0], splat(simd, terms[1])));
    for &[odd, even] in &terms.as_chunks().0[1..] {
        sum = sum.mul_add(square, x.mul_add(odd, splat(simd, even)));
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

/// Splits `x` into `rest + n ln 2`. Returns `rest` and `n + ROUNDER`.
#[inline(always)]
fn reduce_exp<S: Simd>(x: Wide<S>) -> (Wide<S>, Wide<S>) {
    // `ln 2` in two parts, the first short enough that `n` times it is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let biased = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = biased - ROUNDER;
    (n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x)), biased)
}

/// `e^x - 1` for the rest of [`reduce_exp`], in a short chain of steps.
#[inline(always)]
fn small_expm1<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let square = x * x;
    let high = square.mul_add(0.001381461, polynomial(simd, x, [0.0083687175, 0.04166839]));
    square.mul_add(square.mul_add(high, polynomial(simd, x, [0.16666521, 0.49999994])), x)
}

/// Splits `e^x` into a mantissa and a power of two, `n`, which is returned as `n + ROUNDER`.
#[inline(always)]
fn split_exp<S: Simd>(simd: S, x: Wide<S>) -> (Wide<S>, Wide<S>) {
    let (rest, biased) = reduce_exp(x);
    (small_expm1(simd, rest) + 1.0, biased)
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

/// `2^x` for `x <= 0`, to within 2e-7, in a shorter chain of steps than the other powers.
#[inline(always)]
pub(crate) fn exp2_of_negative<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    #[expect(clippy::approx_constant, reason = "it is part of a minimax fit")]
    const POWER: [f32; 6] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0];
    let x = splat(simd, -127.0).max(x);
    let biased = x + ROUNDER;
    polynomial_in_halves(simd, x - (biased - ROUNDER), POWER) * power_of_two::<S>(biased)
}

#[inline(always)]
pub(crate) fn expm1<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const NEAR_ZERO: [f32; 10] = [
        1.0 / 3_628_800.0,
        1.0 / 362_880.0,
        1.0 / 40_320.0,
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
    ];
    x.abs().simd_lt(1.0).select(x * polynomial(simd, x, NEAR_ZERO), exp(simd, x) - 1.0)
}

/// Splits a positive, finite `x` into `(1 + rest) * 2^n`, with `rest` as near 0 as can be. Returns
/// `rest` and `n`.
#[inline(always)]
fn split_log<S: Simd>(x: Wide<S>) -> (Wide<S>, Wide<S>) {
    let is_subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits = is_subnormal.select(x * (1 << 23) as f32, x).to_bits().cast_signed();
    let n = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
    let mantissa = Wide::<S>::from_bits((bits - (n << 23)).cast_unsigned());
    let n: Wide<S> = n.to_float();
    (mantissa - 1.0, is_subnormal.select(n - 23.0, n))
}

/// `ln x`, plus a correction that is ignored unless that is finite.
#[inline(always)]
fn corrected_log<S: Simd>(simd: S, x: Wide<S>, correction: Wide<S>) -> Wide<S> {
    const ATANH: [f32; 4] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0];
    let (rest, n) = split_log(x);
    // `ln(1 + rest)` is `2 atanh s`, here arranged so that its leading term is exact.
    let s = rest / (rest + 2.0);
    let small = s.mul_add((s * s).mul_sub(polynomial(simd, s * s, ATANH), rest), correction);
    let finite = n.mul_add(std::f32::consts::LN_2, rest + small);
    let not_positive = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), splat(simd, f32::NAN));
    x.simd_gt(0.0).select(x.simd_lt(f32::INFINITY).select(finite, x), not_positive)
}

#[inline(always)]
pub(crate) fn log<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    corrected_log(simd, x, splat(simd, 0.0))
}

#[inline(always)]
pub(crate) fn log1p<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let sum = x + 1.0;
    let lost = x - (sum - 1.0);
    corrected_log(simd, sum, lost / sum).copysign(x)
}

#[inline(always)]
pub(crate) fn softplus<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    x.max(0.0) + log1p(simd, exp(simd, -x.abs()))
}

/// Adding this to an `f64` rounds it to an integer, and leaves that in the low bits.
const DOUBLE_ROUNDER: f64 = (3_u64 << 51) as f64;

/// Replaces the `unusual` lanes with what `scalar` gives for them. The others stay, so that no
/// result depends on its neighbours.
#[inline(always)]
fn patch<S: Simd>(mut y: Wide<S>, unusual: mask32x16<S>, scalar: impl Fn(usize) -> f32) -> Wide<S> {
    if unusual.any_true() {
        (0..WIDE).filter(|&lane| unusual.test(lane)).for_each(|lane| y[lane] = scalar(lane));
    }
    y
}

/// `sin(x + phase * pi)`. It needs `f64`, as taking whole half turns from `x` cancels many digits.
#[inline(always)]
fn double_sine<S: Simd>(simd: S, x: f64x8<S>, phase: f64) -> f64x8<S> {
    // Pi in two parts, the first short enough that `half_turns` times it is exact.
    const PI_PARTS: [f64; 2] = [PI as f32 as f64, -8.742_278_000_372_485e-8];
    const SINE: [f64; 7] = [
        1.0 / 6_227_020_800.0,
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let biased = x.mul_add(FRAC_1_PI, phase) + DOUBLE_ROUNDER;
    let half_turns = biased - DOUBLE_ROUNDER - phase;
    let rest = half_turns.mul_add(-PI_PARTS[1], half_turns.mul_add(-PI_PARTS[0], x));
    let sine = rest * polynomial(simd, rest * rest, SINE);
    f64x8::from_bits(sine.to_bits() ^ (biased.to_bits() << 63))
}

#[inline(always)]
fn sinusoid<S: Simd>(simd: S, x: Wide<S>, phase: f64, scalar: fn(f32) -> f32) -> Wide<S> {
    // Beyond this, two parts of pi are too few.
    const LIMIT: f32 = (1 << 24) as f32;
    let (low, high) = x.widen();
    let y = double_sine(simd, low, phase).narrow(double_sine(simd, high, phase));
    patch(y, x.abs().simd_gt(LIMIT), move |lane| scalar(x[lane]))
}

#[inline(always)]
pub(crate) fn sin<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    x.simd_eq(0.0).select(x, sinusoid(simd, x, 0.0, f32::sin))
}

#[inline(always)]
pub(crate) fn cos<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    sinusoid(simd, x, 0.5, f32::cos)
}

/// `((1 + rest) * 2^n)^y`. It needs `f64`, as the logarithm's error is multiplied by up to 100.
#[inline(always)]
fn double_power<S: Simd>(simd: S, rest: f64x8<S>, n: f64x8<S>, y: f64x8<S>) -> f64x8<S> {
    use std::f64::consts::{LN_2, LOG2_E};
    const ATANH: [f64; 6] = [2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    const EXP: [f64; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    const BIASED_ROUNDER: f64 = DOUBLE_ROUNDER + 1023.0;
    let s = rest / (rest + 2.0);
    let log2 = (s * LOG2_E).mul_add(polynomial(simd, s * s, ATANH), n);
    let exponent = (y * log2).max(-200.0).min(200.0);
    let biased = exponent + BIASED_ROUNDER;
    let fraction = exponent - (biased - BIASED_ROUNDER);
    polynomial(simd, fraction * LN_2, EXP) * f64x8::from_bits(biased.to_bits() << 52)
}

#[inline(always)]
pub(crate) fn pow<S: Simd>(simd: S, x: Wide<S>, y: Wide<S>) -> Wide<S> {
    let (rest, n) = split_log(x.abs());
    let n = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), n);
    let (rests, ns, ys) = (rest.widen(), n.widen(), y.widen());
    let size =
        double_power(simd, rests.0, ns.0, ys.0).narrow(double_power(simd, rests.1, ns.1, ys.1));

    let (is_whole, is_even) = (y.trunc().simd_eq(y), ((y * 0.5).trunc() * 2.0).simd_eq(y));
    let signed = (is_whole & !is_even).select(size.copysign(x), size);
    let power = (x.simd_lt(0.0) & !is_whole).select(splat(simd, f32::NAN), signed);
    let unusual = !(x.is_finite() & y.is_finite()) | y.simd_eq(0.0);
    // Widening quiets a signalling NaN, whose power of 0 would otherwise not be 1.
    patch(power, unusual, move |lane| f64::from(x[lane]).powf(y[lane].into()) as f32)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let small = exp_of_negative(simd, -x.abs());
    x.simd_lt(0.0).select(small, splat(simd, 1.0)) / (small + 1.0)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    // One formula for all sizes: `e^2x - 1` is put together without cancelling.
    let (rest, biased) = reduce_exp(splat(simd, 20.0).min(x.abs() * 2.0));
    let power = power_of_two::<S>(biased);
    let grown = small_expm1(simd, rest).mul_add(power, power - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// The chance that a standard normal variable is above `t >= 0`.
#[inline(always)]
fn normal_tail<S: Simd>(simd: S, t: Wide<S>) -> Wide<S> {
    const LOGARITHM: [f32; 8] = [
        -7.7706784e-07,
        1.3628074e-05,
        -6.0121936e-05,
        -0.00044483627,
        0.0074598193,
        -0.05275672,
        -0.45913115,
        -1.1511124,
    ];
    exp2_of_negative(simd, t.mul_add(polynomial(simd, t, LOGARITHM), splat(simd, -1.0)))
}

#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const NEAR_ZERO: [f32; 5] =
        [0.0045123375, -0.026646974, 0.11280991, -0.37612513, std::f32::consts::FRAC_2_SQRT_PI];
    let tails = normal_tail(simd, x.abs() * std::f32::consts::SQRT_2) * 2.0;
    let far = (splat(simd, 1.0) - tails).copysign(x);
    x.abs().simd_lt(0.6).select(x * polynomial(simd, x * x, NEAR_ZERO), far)
}

#[inline(always)]
pub(crate) fn gelu<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let tail = normal_tail(simd, x.abs());
    x * x.simd_lt(0.0).select(tail, splat(simd, 1.0) - tail)
}

#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const SQRT_8_OVER_PI: f32 = 1.595_769;
    x * sigmoid(simd, x * (x * x).mul_add(SQRT_8_OVER_PI * 0.044715, SQRT_8_OVER_PI))
}

/// The angle of a point whose coordinates are not negative.
#[inline(always)]
fn angle<S: Simd>(simd: S, across: Wide<S>, up: Wide<S>) -> Wide<S> {
    const ATAN: [f32; 8] = [
        0.0029206856,
        -0.016367903,
        0.04321182,
        -0.07552212,
        0.10666003,
        -0.14211056,
        0.19993773,
        -0.33333153,
    ];
    let is_steep = up.simd_gt(across);
    let slope = is_steep.select(across, up) / is_steep.select(up, across);
    let square = slope * slope;
    let small = (slope * square).mul_add(polynomial(simd, square, ATAN), slope);
    is_steep.select(splat(simd, std::f32::consts::FRAC_PI_2) - small, small)
}

#[inline(always)]
pub(crate) fn atan<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    angle(simd, splat(simd, 1.0), x.abs()).copysign(x)
}

/// `sqrt(1 - x * x)`, without cancelling digits.
#[inline(always)]
fn other_leg<S: Simd>(x: Wide<S>) -> Wide<S> {
    ((-x + 1.0) * (x + 1.0)).sqrt()
}

#[inline(always)]
pub(crate) fn asin<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    angle(simd, other_leg(x), x.abs()).copysign(x)
}

#[inline(always)]
pub(crate) fn acos<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let acute = angle(simd, x.abs(), other_leg(x));
    x.simd_lt(0.0).select(splat(simd, std::f32::consts::PI) - acute, acute)
}

/// `e^|x| / 2`, which is finite for a while after `e^|x|` is not.
#[inline(always)]
fn half_exp<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let root = exp(simd, x.abs() * 0.5);
    root * 0.5 * root
}

#[inline(always)]
pub(crate) fn cosh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let large = half_exp(simd, x);
    large + splat(simd, 0.25) / large
}

#[inline(always)]
pub(crate) fn sinh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    const NEAR_ZERO: [f32; 5] = [1.0 / 362_880.0, 1.0 / 5040.0, 1.0 / 120.0, 1.0 / 6.0, 1.0];
    let large = half_exp(simd, x);
    let far = (large - splat(simd, 0.25) / large).copysign(x);
    x.abs().simd_lt(1.0).select(x * polynomial(simd, x * x, NEAR_ZERO), far)
}

/// `ln(1 + near)`, or `ln 2x` where `x` is so large that working out `near` could overflow.
#[inline(always)]
fn log_of_sum<S: Simd>(simd: S, x: Wide<S>, near: Wide<S>) -> Wide<S> {
    let is_large = x.simd_gt((1 << 26) as f32);
    log1p(simd, is_large.select(x, near))
        + is_large.select(splat(simd, std::f32::consts::LN_2), splat(simd, 0.0))
}

#[inline(always)]
pub(crate) fn asinh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let square = x * x;
    log_of_sum(simd, x.abs(), x.abs() + square / ((square + 1.0).sqrt() + 1.0)).copysign(x)
}

#[inline(always)]
pub(crate) fn acosh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    let above = x - 1.0;
    let y = log_of_sum(simd, x, above + (above * (x + 1.0)).sqrt());
    x.simd_lt(1.0).select(splat(simd, f32::NAN), y)
}

#[inline(always)]
pub(crate) fn atanh<S: Simd>(simd: S, x: Wide<S>) -> Wide<S> {
    (log1p(simd, x.abs() * 2.0 / (-x.abs() + 1.0)) * 0.5).copysign(x)
}
