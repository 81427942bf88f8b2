//! Products large enough to be paired, on the processors that pair them, and thin ones.
//!
//! Each output is held to the error of a plain sum of its own terms, whatever other rows hold.

mod support;

use bayplan_graph::ops::MatMul;
use bayplan_tensor::Tensor;
use fastrand::Rng;
use support::{Case, Targets};

/// Changes the left operand and the weights, whose rows have `depth` and `columns` elements.
type Spoiler = fn(&mut Rng, [usize; 2], &mut [f32], &mut [f32]);

fn check(seed: u64, columns: &[usize], spoil: Spoiler) {
    let mut case = Case::new(seed);
    let (rows, depth) = (case.pick(&[24, 29, 50]), case.pick(&[96, 131, 520]));
    let columns = case.pick(columns);
    let mut draw = |len| (0..len).map(|_| case.rng.f32() * 2.0 - 1.0).collect::<Vec<_>>();
    let (mut lhs, mut rhs) = (draw(rows * depth), draw(depth * columns));
    spoil(&mut case.rng, [depth, columns], &mut lhs, &mut rhs);

    let x = case.input(&[rows, depth], 1);
    let weights = case.builder.constant(Tensor::new(&[depth, columns], &rhs).unwrap());
    let y = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
    let (graph, inputs) = (case.finish(&[y]), [Tensor::new(&[rows, depth], &lhs).unwrap()]);
    let sums = (0..rows * columns).map(|at| {
        let pairs =
            lhs[at / columns * depth..].iter().zip(rhs[at % columns..].iter().step_by(columns));
        let terms = pairs.map(|(&a, &b)| f64::from(a) * f64::from(b));
        terms.fold([0.0; 2], |[sum, size], term| [sum + term, size + term.abs()])
    });
    let sums: Vec<_> = sums.collect();
    Targets::new(&mut case, graph).run(&inputs, |isa, outputs| {
        for (found, &[sum, size]) in outputs[0].view().to_f64_vec().into_iter().zip(&sums) {
            let is_right = match sum.is_finite() {
                true => (found - sum).abs() <= 4e-6 * size,
                false => found == sum || (found.is_nan() && sum.is_nan()),
            };
            assert!(is_right, "seed {seed} on {isa:?} gave {found} for {sum}, of terms of {size}");
        }
    });
}

fn check_wide(spoil: Spoiler) {
    (0..4).for_each(|seed| check(seed, &[192, 203], spoil));
}

#[test]
fn like_sized_operands() {
    check_wide(|_, _, _, _| {});
}

#[test]
fn thin_products() {
    (0..12).for_each(|seed| check(seed, &[1, 2, 3, 4, 17, 20], |_, _, _, _| {}));
}

#[test]
fn rows_and_columns_of_any_size() {
    check_wide(|rng, [depth, _], lhs, _| {
        for row in lhs.chunks_mut(depth) {
            let factor = [0.0, 1e-30, 1e-6, 1.0, 1e9, 1e30][rng.usize(..6)];
            row.iter_mut().for_each(|it| *it *= factor);
        }
    });
    check_wide(|rng, [_, columns], _, rhs| {
        for column in (0..columns).step_by(37) {
            let factor = [0.0, 1e-8, 1e8][rng.usize(..3)];
            rhs[column..].iter_mut().step_by(columns).for_each(|it| *it *= factor);
        }
    });
}

#[test]
fn a_huge_feature_whose_weights_are_zero_changes_nothing() {
    check_wide(|rng, [depth, columns], lhs, rhs| {
        let feature = rng.usize(..depth);
        lhs[feature..].iter_mut().step_by(2 * depth).for_each(|it| *it = 1e7);
        rhs[feature * columns..][..columns].fill(0.0);
    });
}

#[test]
fn rows_with_one_number_pick_weights() {
    check_wide(|rng, [depth, _], lhs, _| {
        lhs.fill(0.0);
        lhs.chunks_mut(depth).for_each(|row| row[rng.usize(..depth)] = 1.0);
    });
}

#[test]
fn weights_that_pick_features() {
    check_wide(|rng, [depth, columns], _, rhs| {
        rhs.fill(0.0);
        (0..columns).for_each(|column| rhs[rng.usize(..depth) * columns + column] = 1.0);
    });
}

#[test]
fn what_is_not_finite_stays_in_its_row_or_column() {
    check_wide(|rng, _, lhs, rhs| {
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            lhs[rng.usize(..lhs.len())] = value;
        }
        if rng.bool() {
            rhs[rng.usize(..rhs.len())] = f32::INFINITY;
        }
    });
}
