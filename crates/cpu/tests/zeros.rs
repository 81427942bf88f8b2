//! Products that skip the zeros that a ReLU leaves, against the reference.

mod support;

use bayplan_graph::ValueId;
use bayplan_graph::ops::{Binary, Conv, MatMul, Unary};
use bayplan_graph::passes::optimize;
use bayplan_tensor::Tensor;
use support::{Case, Check};

/// Its first rows are nearly all zeros and its last nearly none, so tasks and bands choose
/// differently, and must still give the same bits.
fn rectified(case: &mut Case, shape: &[usize], rows: usize) -> ValueId {
    let x = case.input(shape, 1);
    let mut ramp_shape = vec![1; shape.len()];
    ramp_shape[1] = rows;
    let ramp: Vec<_> = (0..rows).map(|row| 2.0 * row as f32 / rows as f32 - 1.0).collect();
    let ramp = case.builder.constant(Tensor::new(&ramp_shape, &ramp).unwrap());
    let shifted = case.builder.binary(Binary::Add, x, ramp).unwrap();
    case.builder.unary(Unary::Relu, shifted).unwrap()
}

fn with_any_epilogue(case: &mut Case, mut y: ValueId) -> ValueId {
    let dims = case.dims(y);
    for (function, shape) in
        [(Binary::Mul, &[][..]), (Binary::Add, &dims[dims.len() - 1..]), (Binary::Add, &dims[1..])]
    {
        if case.rng.bool() {
            let operand = case.constant(shape);
            y = case.builder.binary(function, y, operand).unwrap();
        }
    }
    match case.pick(&[None, Some(Unary::Relu), Some(Unary::Silu)]) {
        Some(activation) => case.builder.unary(activation, y).unwrap(),
        None => y,
    }
}

#[test]
fn matrix_products_of_ragged_sizes() {
    for seed in 0..16 {
        let mut case = Case::new(seed);
        let (rows, depth) = case.pick(&[(7, 801), (13, 64), (31, 129), (301, 37)]);
        let columns = case.pick(&[64, 71, 96, 130]);
        let (x, weights) =
            (rectified(&mut case, &[1, rows, depth], rows), case.constant(&[1, depth, columns]));
        let y = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
        let y = with_any_epilogue(&mut case, y);
        case.check(&[y], optimize);
    }
}

#[test]
fn convolutions_with_padding_and_groups() {
    for seed in 0..10 {
        let mut case = Case::new(seed);
        let (groups, inputs, side) = case.pick(&[(1, 32, 3), (2, 41, 2), (1, 100, 3), (1, 70, 1)]);
        let (window, outputs) = (case.window(2), groups * case.pick(&[64, 75]));
        let x = rectified(&mut case, &[1, 9, 5, groups * inputs], 9);
        let weights = case.constant(&[outputs, inputs, side, side]);
        let y =
            case.builder.add(Conv { window, groups, ..Conv::default() }, &[x, weights]).unwrap();
        let y = with_any_epilogue(&mut case, y);
        case.check(&[y], optimize);
    }
}

#[test]
fn what_is_not_finite_is_not_skipped() {
    // The last leaves sums that underflow to -0, until a zero that may be skipped is added.
    for (value, weight) in [(1.0, f32::INFINITY), (f32::NAN, 1.0), (1e-30, -1e-30)] {
        let mut case = Case::new(0);
        let x = rectified(&mut case, &[1, 300, 32], 300);
        let scales = [&[1.0; 30][..], &[value, 0.0]].concat();
        let scales = case.builder.constant(Tensor::new(&[32], &scales).unwrap());
        let x = case.builder.binary(Binary::Mul, x, scales).unwrap();
        let x = case.builder.unary(Unary::Relu, x).unwrap();
        let weights: Vec<_> =
            (0..32 * 64).map(|at| if at / 64 == 30 { weight } else { 0.0 }).collect();
        let weights = case.builder.constant(Tensor::new(&[1, 32, 64], &weights).unwrap());
        let y = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
        case.check(&[y], optimize);
    }
}
