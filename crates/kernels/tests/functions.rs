//! Vector functions against the C library's, in `f64`.

use std::num::NonZeroUsize;

use bayplan_kernels::unary::{self, Function};
use bayplan_kernels::{Cpu, Isa, Operand, Threads, reduce};

fn cpus() -> impl Iterator<Item = Cpu> {
    Isa::available()
        .into_iter()
        .map(|isa| Cpu { isa, threads: Threads::new(NonZeroUsize::MIN).unwrap() })
}

/// Every magnitude, a dense sweep of where the functions bend, and the special values.
fn arguments() -> Vec<f32> {
    let magnitudes = (0..u32::MAX).step_by(100_003).map(f32::from_bits);
    let sweep = (-55_000..55_000).map(|step| step as f32 / 500.0);
    magnitudes
        .chain(sweep)
        .chain([-0.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN])
        .collect()
}

fn check(function: Function, exact: fn(f64) -> f64, relative: f64, absolute: f64) {
    let arguments = arguments();
    for cpu in cpus() {
        let mut results = vec![0.0; arguments.len()];
        unary::map(&cpu, function, Operand::Slice(&arguments), &mut results);
        for (&x, found) in arguments.iter().zip(results) {
            let expected = exact(x.into());
            let is_right = found == expected as f32
                || (found.is_nan() && expected.is_nan())
                || (expected.is_finite()
                    && (f64::from(found) - expected).abs() <= absolute + relative * expected.abs());
            assert!(
                is_right,
                "{function:?}({x:e}) is {found:e}, not {expected:e}, on {:?}",
                cpu.isa
            );
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[test]
fn transcendental_functions_are_within_a_few_roundings() {
    check(Function::Exp, f64::exp, 3e-7, 2e-45);
    check(Function::Sigmoid, sigmoid, 4e-7, 2e-38);
    check(Function::Tanh, f64::tanh, 4e-7, 2e-45);
    check(Function::Erf, libm::erf, 5e-7, 2e-45);
    check(Function::Silu, |x| x * sigmoid(x), 5e-7, 2e-36);
}

#[test]
fn both_gelus_follow_their_definitions() {
    check(Function::Gelu, |x| 0.5 * x * (1.0 + libm::erf(x / 2_f64.sqrt())), 4e-7, 1e-7);
    let by_tanh = |x: f64| {
        0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    };
    check(Function::GeluTanh, by_tanh, 4e-7, 1e-7);
}

#[test]
fn a_clamp_keeps_nan() {
    check(Function::Clamp { low: 0.0, high: 6.0 }, |x| x.clamp(0.0, 6.0), 0.0, 0.0);
}

#[test]
fn a_long_mean_does_not_drift() {
    let values = vec![0.1_f32; 1 << 22];
    for cpu in cpus() {
        for inner in [1, 2] {
            let (len, mut means) = (values.len() / inner, vec![0.0; inner]);
            reduce::reduce(&cpu, reduce::Function::Mean, len, inner, &values, &mut means);
            assert!(means.iter().all(|mean| (mean - 0.1).abs() < 1e-7), "{means:?}");
        }
    }
}
