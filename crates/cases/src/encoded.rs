//! Products whose weights stay in a narrow format.

use bayplan_graph::ops::{Conv, Gather, MatMul};
use bayplan_graph::{Constant, Encoded, ValueId, WeightFormat};
use bayplan_tensor::{ElementType, Tensor, scalar};

use crate::Case;
use crate::nodes::{operand, values, with_epilogue};

pub const FORMATS: [WeightFormat; 9] = {
    use WeightFormat::*;
    [F16, BF16, U8, I8, U4, I4, U2, FP4, NF4]
};

/// Seeds take the formats in turn.
pub fn format_of(case: &Case) -> WeightFormat {
    FORMATS[case.seed as usize % FORMATS.len()]
}

fn floats(case: &mut Case, element: ElementType, shape: &[usize], limit: f64) -> Constant {
    let values =
        (0..shape.iter().product()).map(|_: usize| ((case.rng.f64() * 2.0 - 1.0) * limit).into());
    scalar::collect(element, shape, values).unwrap().into()
}

/// Any codes, in rows that may be longer than the shape needs.
fn codes(case: &mut Case, shape: &[usize], row_len: usize) -> Encoded {
    let (format, rows) = (format_of(case), shape[..shape.len() - 1].iter().product::<usize>());
    let stored = match format {
        WeightFormat::F16 => floats(case, ElementType::F16, &[rows * row_len], 1.0),
        WeightFormat::BF16 => floats(case, ElementType::BF16, &[rows * row_len], 1.0),
        _ => {
            let len = (rows * row_len * format.bits()).div_ceil(8);
            Tensor::new(&[len], &Vec::from_iter((0..len).map(|_| case.rng.u8(..)))).unwrap().into()
        }
    };
    Encoded::new(format, stored, shape, row_len).unwrap()
}

/// Weights with every kind of zero point and scale. `per_block` is the shape of those.
fn with_grid(case: &mut Case, mut weights: Encoded, per_block: &[usize]) -> ValueId {
    if weights.format().is_integer() {
        let zero_points = match case.rng.u8(..4) {
            0 => None,
            1 => Some(Tensor::new(&[], &[f32::from(case.rng.i8(-3..4))]).unwrap().into()),
            2 => Some(codes(case, per_block, per_block[per_block.len() - 1]).into()),
            _ => Some(floats(case, ElementType::F32, per_block, 3.0)),
        };
        weights =
            zero_points.into_iter().fold(weights, |it, zeros| it.with_zero_points(&zeros).unwrap());
    }
    if case.rng.u8(..4) > 0 {
        let (element, shape) = case.pick(&[
            (ElementType::F32, per_block),
            (ElementType::F16, per_block),
            (ElementType::BF16, per_block),
            (ElementType::F32, &[]),
        ]);
        weights = weights.with_scales(&floats(case, element, shape, 0.1)).unwrap();
    }
    case.builder.constant(weights)
}

/// A matrix whose `column_axis` has `columns`.
fn matrix(case: &mut Case, [depth, columns]: [usize; 2], column_axis: usize) -> ValueId {
    let block_len = case.pick(&[16, 32, 48, 2048]);
    matrix_in_blocks(case, [depth, columns], column_axis, block_len)
}

pub fn matrix_in_blocks(
    case: &mut Case,
    [depth, columns]: [usize; 2],
    column_axis: usize,
    block_len: usize,
) -> ValueId {
    let (mut shape, mut per_block) = ([depth; 2], [depth.div_ceil(block_len); 2]);
    (shape[column_axis], per_block[column_axis]) = (columns, columns);
    let row_len = shape[1] + case.pick(&[0, 0, 3, 16]);
    let weights = codes(case, &shape, row_len).in_blocks(1 - column_axis, block_len);
    with_grid(case, weights, &per_block)
}

pub fn encoded_product(case: &mut Case) -> Option<ValueId> {
    let rows = case.pick(&[1, 1, 2, 3, 4, 7, 13, 150]);
    encoded_product_of(case, rows)
}

pub fn encoded_product_of(case: &mut Case, rows: usize) -> Option<ValueId> {
    let columns = case.pick(&[1, 4, 16, 17, 35, 70, 200]);
    let depth = case.pick(&[1, 8, 45, 128, 300, if columns * rows <= 200 { 1700 } else { 70 }]);
    let column_axis = case.pick(&[0, 1]);
    let rhs_axes = if column_axis == 0 { vec![1, 0] } else { Vec::new() };
    let factors = [operand(case, &[1, rows, depth]), matrix(case, [depth, columns], column_axis)];
    with_epilogue(case, factors, |epilogue| {
        MatMul { rhs_axes: rhs_axes.clone(), epilogue, ..MatMul::default() }.into()
    })
}

/// Of an image that has been through a ReLU, so that zeros may be skipped.
pub fn encoded_convolution(case: &mut Case) -> Option<ValueId> {
    let (inputs, outputs, side) = case.pick(&[(3, 8, 3), (17, 24, 2), (40, 70, 1), (100, 64, 3)]);
    let (shape, window) = ([outputs, inputs, side, side], case.window(2));
    let x = case.input(&[1, 7, 5, inputs], 1);
    let x = case.builder.unary(bayplan_graph::ops::Unary::Relu, x).ok()?;
    let weights = codes(case, &shape, side);
    let factors = [x, with_grid(case, weights, &[outputs, 1, 1, 1])];
    with_epilogue(case, factors, |epilogue| {
        Conv { window: window.clone(), groups: 1, epilogue }.into()
    })
}

pub fn encoded_gather(case: &mut Case) -> Option<ValueId> {
    let extents @ [_, rows] = [case.pick(&[1, 33, 100]), case.pick(&[2, 40])];
    let operands = [matrix(case, extents, 0), values(case, ElementType::I64, &[3, 5], rows as f64)];
    case.builder.add(Gather { axis: 0 }, &operands).ok()
}
