//! Functions of elements at the values where GPUs cut corners, each to its own size.

use bayplan_cases::nodes::UNARY;
use bayplan_graph::ops::{Binary, Unary};
use bayplan_graph::text::parse;
use bayplan_graph::{Builder, InputAxis, Op};
use bayplan_tensor::{ElementType, Tensor, scalar};

use crate::support::*;

fn hard_values() -> Vec<f32> {
    let sizes = [
        0.0, 1e-30, 1e-6, 1e-3, 0.24, 0.26, 0.49, 0.5, 0.9, 0.9999, 1.0, 1.0001, 1.5, 2.0, 2.5,
        3.0, 5.0, 9.0,
    ];
    let large = [12.0, 31.0, 80.0, 1000.5, 123_456.0, 3e9, 1e30, f32::INFINITY, f32::NAN];
    sizes.into_iter().chain(large).flat_map(|size| [size, -size]).collect()
}

fn compare(op: Op, inputs: &[Tensor], tolerance: f64) {
    let mut builder = Builder::default();
    let operands: Vec<_> = (inputs.iter().enumerate())
        .map(|(at, _)| {
            builder.input(&format!("x{at}"), ElementType::F32, &[InputAxis::Free(None)]).unwrap()
        })
        .collect();
    let result = builder.add(op.clone(), &operands).unwrap();
    let graph = builder.finish(vec![("y".to_owned(), result)]);
    let expected = run_on_reference(&graph, inputs)[0].view().to_f64_vec();
    let (found, steps) = run_on_gpu(graph, inputs, &settings());
    assert_eq!(count_on_gpu(&steps, op.name()), 1);
    for (at, (found, expected)) in
        found[0].view().to_f64_vec().into_iter().zip(expected).enumerate()
    {
        // A GPU may flush what is below the least normal float, and so lose it inside a function.
        let allowed = tolerance * expected.abs() + 1e-35;
        let is_right = found == expected
            || found.is_nan() && expected.is_nan()
            || expected.is_finite() && (found - expected).abs() <= allowed;
        let arguments = || Vec::from_iter(inputs.iter().map(|input| input.view().to_f64_vec()[at]));
        assert!(is_right, "{op:?} of {:?} is {found:e}, not {expected:e}", arguments());
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn functions_of_one_value() {
    let values = hard_values();
    for function in UNARY.into_iter().chain([Unary::Round]) {
        compare(function.into(), &[floats(&[values.len()], &values)], 3e-5);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn functions_of_two_values() {
    let values = hard_values();
    let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
    let (a, b): (Vec<_>, Vec<_>) = pairs.unzip();
    for function in [Binary::Div, Binary::Max, Binary::Min, Binary::Pow] {
        compare(function.into(), &[&a, &b].map(|it| floats(&[it.len()], it)), 3e-5);
    }
}

/// A floor or a comparison after them would show the least error.
#[test]
#[ignore = "needs a GPU adapter"]
fn whole_quotients_roots_and_powers_are_exact() {
    let list = |value: fn(f32, f32) -> f32| {
        floats(
            &[3600],
            &Vec::from_iter((0..3600).map(|at| value((at / 60 + 1) as f32, (at % 60 + 1) as f32))),
        )
    };
    compare(Binary::Div.into(), &[list(|a, b| a * b), list(|_, b| b)], 0.0);
    compare(Unary::Sqrt.into(), &[list(|a, b| a * a * b * b)], 0.0);
    compare(Binary::Pow.into(), &[list(|a, _| a), list(|_, b| b % 5.0)], 0.0);
}

/// Each half, each tie between two, and the floats on either side of that.
#[test]
#[ignore = "needs a GPU adapter"]
fn floats_are_rounded_to_the_nearest_half() {
    let half = |bits: u16| scalar::read(ElementType::F16, &bits.to_le_bytes(), 0).to_f64() as f32;
    let around = |bits| {
        let tie = (half(bits) + half(bits + 1).min(65_536.0)) / 2.0;
        [half(bits), -tie.next_down(), tie, tie.next_up()]
    };
    let values = Vec::from_iter((0..0x7c00).flat_map(around).chain(hard_values()).skip(1));
    let text = "graph(%x: f32[n]) { %y = cast %x {to = f16} return %y as y }";
    let (graph, inputs) = (parse(text).unwrap(), [floats(&[values.len()], &values)]);
    let (found, steps) = run_on_gpu(graph.clone(), &inputs, &settings());
    assert_eq!(count_on_gpu(&steps, "cast"), 1);
    assert_eq!(found, run_on_reference(&graph, &inputs));
}
