//! Element-wise nodes and views that fuse into formulas.

use bayplan_graph::ops::{Binary, Rotate, Select, Slice, Unary};
use bayplan_graph::{Size, ValueId};

use crate::Case;

/// A value that broadcasts to `shape`, and may be a view of an input.
fn operand(case: &mut Case, shape: &[usize]) -> ValueId {
    let is_whole = case.rng.bool();
    let own = shape.iter().map(|&len| if is_whole { len } else { case.pick(&[1, len]) });
    let mut own: Vec<_> = own.collect();
    own.drain(..if is_whole { 0 } else { case.rng.usize(..=own.len()) });
    let (rank, mut x) = (own.len(), None);
    if rank > 0 && case.rng.u8(..3) == 0 {
        let axes = [case.permutation(rank - 1), vec![rank - 1]].concat();
        let steps: Vec<i64> = (0..rank).map(|_| case.pick(&[1, 1, 1, 2, -1])).collect();
        let mut stored = vec![0; rank];
        (0..rank).for_each(|at| stored[axes[at]] = own[at] * steps[at].unsigned_abs() as usize + 1);
        let starts = own.iter().zip(&steps).map(|(&len, &step)| if step < 0 { len } else { 1 });
        let (starts, shape) =
            (starts.map(Size::from).collect(), own.iter().map(|&it| it.into()).collect());
        let input = case.input(&stored, 0);
        let turned = case.builder.transpose(input, &axes).unwrap();
        x = case.builder.add(Slice { starts, steps, shape }, &[turned]).ok();
    }
    let mut x = x.unwrap_or_else(|| case.input(&own, 0));
    if case.rng.u8(..3) == 0 {
        // It joins no formula, so its result is in the arena, where it can be overwritten.
        x = case.builder.unary(Unary::Atan, x).unwrap();
    }
    match own.last() {
        Some(&width) if width > 1 && case.rng.u8(..4) == 0 => {
            let by = case.rng.usize(1..width);
            case.builder.add(Rotate { by }, &[x]).unwrap()
        }
        _ => x,
    }
}

pub fn random_formula(seed: u64) -> (Case, ValueId) {
    let mut case = Case::new(seed);
    let shape: &[usize] = case.pick(&[
        &[][..],
        &[7],
        &[3, 1],
        &[5, 3, 1],
        &[2, 3, 4, 5],
        &[40, 2, 2],
        &[9, 5, 64],
        &[3, 1100],
        &[2, 2100],
        &[2, 9001],
        &[3, 61, 96],
    ]);
    let mut values = vec![operand(&mut case, shape)];
    for _ in 0..case.rng.usize(2..12) {
        let x = values[values.len() - 1];
        let other = if case.rng.bool() { case.pick(&values) } else { operand(&mut case, shape) };
        let mut pair = [x, other];
        case.rng.shuffle(&mut pair);
        let next = match case.rng.u8(..6) {
            0 | 1 => {
                let clip = Unary::Clip { low: -0.5, high: 0.7 };
                let function = case.pick(&[Unary::Neg, Unary::Tanh, Unary::Silu, clip]);
                case.builder.unary(function, x)
            }
            2 => {
                // Inputs, so that no rounding can change the condition.
                let rest = case.rng.usize(..=shape.len());
                let [a, b] = [shape, &shape[rest..]].map(|shape| case.input(shape, 0));
                let compare = case.pick(&[Binary::Less, Binary::LessEqual, Binary::Equal]);
                let [a, b] = case.pick(&[[a, b], [a, b], [b, b]]);
                let condition = case.builder.binary(compare, a, b).unwrap();
                case.builder.add(Select, &[condition, pair[0], pair[1]])
            }
            _ => case.builder.add(
                case.rng.choice([Binary::Add, Binary::Sub, Binary::Mul, Binary::Max]).unwrap(),
                &pair,
            ),
        };
        values.push(next.unwrap());
    }
    let mut y = values[values.len() - 1];
    if let rank @ 1.. = case.builder.ty(y).rank() {
        let axes = [case.permutation(rank - 1), vec![rank - 1]].concat();
        y = case.builder.transpose(y, &axes).unwrap();
    }
    let y = case.builder.unary(Unary::Atan, y).unwrap();
    (case, y)
}
