//! Transcendental functions of `f64` without branches, so that a loop over one is vectorised.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E};

use crate::Isa;
use crate::isa::autovectorize;

/// Adding this rounds to an integer, and leaves that in the low bits.
pub(crate) const ROUNDER: f64 = (3_u64 << 51) as f64;

/// `1 / n!`.
const TAYLOR: [f64; 19] = {
    let (mut terms, mut n) = ([1.0; 19], 1);
    while n < terms.len() {
        (terms[n], n) = (terms[n - 1] / n as f64, n + 1);
    }
    terms
};

/// The sum of `x^k / (first + 2k)!` over `count` terms.
#[inline(always)]
fn series(x: f64, first: usize, count: usize) -> f64 {
    let mut sum = TAYLOR[first + 2 * (count - 1)];
    for term in (0..count - 1).rev() {
        sum = sum * x + TAYLOR[first + 2 * term];
    }
    sum
}

/// Splits `e^x` into `(1 + rest) * 2^n`. Returns `rest` and `n`.
#[inline(always)]
fn split_exp(x: f64) -> (f64, f64) {
    // `ln 2` in two parts, the first short enough that `n` times it is exact.
    const SHORT: f64 = LN_2 as f32 as f64;
    const REST: f64 = -1.904_654_299_957_768e-9;
    let n = x * LOG2_E + ROUNDER - ROUNDER;
    let r = x - n * SHORT - n * REST;
    (r + r * r * (series(r * r, 2, 6) + r * series(r * r, 3, 6)), n)
}

#[inline(always)]
fn power_of_two(n: f64) -> f64 {
    f64::from_bits((n + (ROUNDER + 1023.0)).to_bits() << 52)
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (rest, n) = split_exp(x.clamp(-750.0, 710.0));
    // In two halves, since the whole power can be out of range when the result is not.
    let half = n * 0.5 + ROUNDER - ROUNDER;
    (1.0 + rest) * power_of_two(half) * power_of_two(n - half)
}

#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let (rest, n) = split_exp((2.0 * x.abs()).clamp(0.0, 50.0));
    let grown = power_of_two(n) * rest + (power_of_two(n) - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// Sets `output` to the sines of `input`, or to its cosines.
pub fn sinusoids(isa: Isa, is_cosine: bool, input: &[f64], output: &mut [f64]) {
    // Beyond this, the parts of pi are too few.
    const LIMIT: f64 = 1e5;
    let is_usual = |x: f64| x.abs() < LIMIT && x != 0.0;
    let are_usual = autovectorize!(isa, {
        output.iter_mut().zip(input).for_each(|(y, &x)| *y = sine(x, is_cosine.into()));
        input.iter().fold(true, |all, &x| all & is_usual(x))
    });
    for (y, &x) in
        output.iter_mut().zip(input).take_while(|_| !are_usual).filter(|it| !is_usual(*it.1))
    {
        *y = if is_cosine { x.cos() } else { x.sin() };
    }
}

/// `sin(x + quarters * pi / 2)`.
#[inline(always)]
fn sine(x: f64, quarters: u64) -> f64 {
    // A quarter turn in parts, all but the last short enough that a count times them is exact.
    const QUARTER: [f64; 3] = [1.5707963267923333, 2.5633441515839558e-12, 1.0562999066987428e-23];
    let biased = x * FRAC_2_PI + ROUNDER;
    let rest = QUARTER.into_iter().fold(x, |rest, part| rest - (biased - ROUNDER) * part);
    let (square, quarters) = (-rest * rest, biased.to_bits().wrapping_add(quarters));
    let (sine, cosine) =
        (rest + rest * square * series(square, 3, 8), 1.0 + square * series(square, 2, 8));
    let size = if quarters & 1 == 0 { sine } else { cosine };
    f64::from_bits(size.to_bits() ^ (quarters >> 1 << 63))
}
