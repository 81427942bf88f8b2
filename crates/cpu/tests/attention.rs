//! Attention, in the ways that exporters spell it, against the separate nodes on the reference.

mod support;

use bayplan_cases::attention::{fused, random_attention};
use bayplan_graph::ops::{Binary, MatMul, Select, Softmax};
use bayplan_tensor::{ElementType, Tensor};
use support::{Case, Check};

#[test]
fn every_spelling_is_fused_and_right() {
    for seed in 0..250 {
        let (case, y) = random_attention(seed);
        case.check(&[y], fused);
    }
}

#[test]
fn empty_axes_give_what_the_separate_nodes_do() {
    for (seed, [queries, keys, depth]) in (0..).zip([[0, 3, 4], [5, 0, 4], [5, 3, 0], [1, 3, 0]]) {
        let mut case = Case::new(seed);
        let [query, key, value] =
            [[2, queries, depth], [2, depth, keys], [2, keys, 6]].map(|it| case.input(&it, 3));
        let scores = case.builder.add(MatMul::default(), &[query, key]).unwrap();
        let weights = case.builder.add(Softmax { log: false }, &[scores]).unwrap();
        let y = case.builder.add(MatMul::default(), &[weights, value]).unwrap();
        case.check(&[y], fused);
    }
}

#[test]
fn masks_that_end_early_give_the_same_results() {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let (queries, keys) = (case.pick(&[5, 16, 37]), case.pick(&[9, 40, 151]));
        let (rows, past) = (case.pick(&[1, queries, queries]), case.pick(&[0, 3, keys / 2]));
        // One query may see nothing, and the last key or value may be too large to mask.
        let blind = case.pick(&[None, None, Some(rows / 2)]);
        let wild = case.pick(&[1.0, 1.0, 1.0, 1e36, f32::INFINITY, f32::NAN]);
        let (shut, spoiled) =
            (case.pick(&[-1e4, -1e30, f32::MIN, f32::NEG_INFINITY]), case.pick(&[0, 1]));

        let query = case.input(&[2, queries, 8], 1);
        let mut pair = [[2, keys, 8]; 2].map(|shape| case.input(&shape, 1));
        let scales: Vec<_> =
            (0..keys).map(|key| if key + 1 == keys { wild } else { 1.0 }).collect();
        let scales = case.builder.constant(Tensor::new(&[keys, 1], &scales).unwrap());
        pair[spoiled] = case.builder.binary(Binary::Mul, pair[spoiled], scales).unwrap();
        let key = case.builder.transpose(pair[0], &[0, 2, 1]).unwrap();
        let scores = case.builder.add(MatMul::default(), &[query, key]).unwrap();

        let is_shut = |at: usize| at % keys > at / keys + past || Some(at / keys) == blind;
        let scores = if case.rng.bool() {
            let mask: Vec<_> =
                (0..rows * keys).map(|at| if is_shut(at) { shut } else { 0.0 }).collect();
            let mask = case.builder.constant(Tensor::new(&[rows, keys], &mask).unwrap());
            case.builder.binary(Binary::Add, scores, mask).unwrap()
        } else {
            let hidden: Vec<_> = (0..rows * keys).map(is_shut).collect();
            let hidden = case.builder.constant(Tensor::new(&[rows, keys], &hidden).unwrap());
            let fill = case.builder.scalar(ElementType::F32, f64::from(shut)).unwrap();
            case.builder.add(Select, &[hidden, fill, scores]).unwrap()
        };
        let weights = case.builder.add(Softmax { log: false }, &[scores]).unwrap();
        let y = case.builder.add(MatMul::default(), &[weights, pair[1]]).unwrap();
        case.check(&[y], fused);
    }
}
