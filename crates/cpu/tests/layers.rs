//! Seeded integer convolutions, recurrences and resamplings, against their references.

mod support;

use std::convert::identity;

use bayplan_graph::ops::{Cell, IntegerConv, Recurrence, Resample};
use bayplan_graph::{InputAxis, ValueId};
use bayplan_tensor::ElementType::{self, F32, I8, I32, I64, U8};
use bayplan_tensor::{Tensor, scalar};
use support::{Case, Check};

fn whole(case: &mut Case, element: ElementType, shape: &[usize], [low, high]: [i64; 2]) -> Tensor {
    let values = (0..shape.iter().product()).map(|_: usize| case.rng.i64(low..=high).into());
    scalar::collect(element, shape, values).unwrap()
}

fn constant(case: &mut Case, element: ElementType, shape: &[usize], range: [i64; 2]) -> ValueId {
    let tensor = whole(case, element, shape, range);
    case.builder.constant(tensor)
}

/// The `count` least codes of a type.
fn codes(element: ElementType, count: i64) -> [i64; 2] {
    let least = if element == I8 { -128 } else { 0 };
    [least, least + count - 1]
}

#[test]
fn integer_convolutions() {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let (left, right, axes) =
            (case.pick(&[U8, I8]), case.pick(&[U8, I8]), case.pick(&[1, 2, 2]));
        let (channels, is_depthwise) = (case.pick(&[3, 8, 19, 64]), case.rng.usize(..3) == 0);
        let [groups, filters, depth] = if is_depthwise {
            [channels, channels, 1]
        } else {
            [1, case.pick(&[5, 32, 41]), channels]
        };
        let shape =
            [vec![case.pick(&[1, 2])], vec![case.rng.usize(5..10); axes], vec![channels]].concat();
        // Small codes take a quicker path than those whose sums could saturate.
        let count = case.pick(&[40, 128, 256]);
        let image = whole(&mut case, left, &shape, codes(left, count));
        case.inputs.push(image);
        let fixed: Vec<_> = shape.iter().map(|&len| InputAxis::Fixed(len)).collect();
        let x = case.builder.input("x", left, &fixed).unwrap();

        let kernel = [vec![filters, depth], vec![case.pick(&[1, 3]); axes]].concat();
        let (each, requantises) = ([case.pick(&[1, filters])], is_depthwise || case.rng.bool());
        let zeros = if right == I8 && case.rng.bool() { [0, 0] } else { codes(right, 256) };
        let mut operands = vec![
            x,
            constant(&mut case, right, &kernel, codes(right, 256)),
            constant(&mut case, left, &[], codes(left, count)),
            constant(&mut case, right, &each, zeros),
        ];
        if requantises {
            let factors: Vec<_> = (0..each[0]).map(|_| case.rng.f32() * 2e-3).collect();
            operands.extend([
                constant(&mut case, I32, &each, [-9000, 9000]),
                case.builder.constant(Tensor::new(&each, &factors).unwrap()),
                case.constant(&each),
                constant(&mut case, left, &[], codes(left, 256)),
            ]);
        }
        let (window, low) = (case.window(axes), case.pick(&[-128, 7]));
        let conv = IntegerConv { window, groups, requantises, low, ..IntegerConv::default() };
        let y = case.builder.add(conv, &operands).unwrap();
        case.check_tuned(&[y], identity);
    }
}

#[test]
fn recurrences() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let cell = case.pick(&[Cell::Tanh, Cell::Relu, Cell::Gru, Cell::LateGru, Cell::Lstm]);
        let (time, batch, hidden) =
            (case.rng.usize(1..5), case.pick(&[1, 2, 9]), case.pick(&[3, 16, 21]));
        let gates = cell.gates() * hidden;
        let mut operands = vec![
            case.input(&[time, batch, gates], 1),
            case.constant(&[if cell == Cell::Gru { 2 * hidden } else { gates }, hidden]),
            case.constant(&[gates]),
            case.input(&[batch, hidden], 0),
        ];
        match cell {
            Cell::Gru => operands.push(case.constant(&[hidden, hidden])),
            Cell::Lstm => operands.push(case.input(&[batch, hidden], 0)),
            _ => {}
        }
        let (is_backward, has_lengths) = (case.rng.bool(), case.rng.bool());
        if has_lengths {
            operands.push(constant(&mut case, I64, &[batch, 1], [0, time as i64]));
        }
        let y = case.builder.add(Recurrence { cell, is_backward, has_lengths }, &operands).unwrap();
        case.check_tuned(&[y], identity);
    }
}

#[test]
fn resampling_along_any_axis() {
    for seed in 0..80 {
        let mut case = Case::new(seed);
        let shape: Vec<_> = (0..3).map(|_| case.pick(&[1, 2, 7, 35])).collect();
        let (axis, table) =
            (case.rng.usize(..3), [case.pick(&[1, 2, 4, 5]), case.rng.usize(1..40)]);
        let x = case.input(&shape, 1);
        let positions = constant(&mut case, F32, &table, [-2, shape[axis] as i64 + 1]);
        let weights = case.constant(&table);
        let y =
            case.builder.add(Resample { axis, is_even: false }, &[x, positions, weights]).unwrap();
        case.check_tuned(&[y], identity);
    }
}
