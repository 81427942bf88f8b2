//! Formulas and joins that span blocks and threads, against the separate nodes on the reference.

mod support;

use bayplan_cases::formulas::random_formula;
use bayplan_graph::ops::Concat;
use bayplan_graph::passes::fuse_formulas;
use support::{Case, Check};

#[test]
fn a_formula_gives_what_its_nodes_do() {
    for seed in 0..300 {
        let (case, y) = random_formula(seed);
        case.check(&[y], fuse_formulas);
    }
}

#[test]
fn the_reference_of_a_formula_agrees_with_its_kernel() {
    for seed in 300..400 {
        let (mut case, y) = random_formula(seed);
        let graph = std::mem::take(&mut case.builder).finish(vec![("y".to_owned(), y)]);
        case.check_graph(fuse_formulas(graph), |graph| graph);
    }
}

#[test]
fn joins_of_short_and_long_rows_are_right() {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let (rows, inner) =
            case.pick(&[(1, 1), (9000, 1), (5, 3), (70, 100), (3, 7001), (1, 20_000)]);
        let parts: Vec<_> = (0..case.rng.usize(2..5))
            .map(|_| {
                let len = case.pick(&[0, 1, 1, 2, 3]);
                case.input(&[rows, len, inner], 0)
            })
            .collect();
        let y = case.builder.add(Concat { axis: 1 }, &parts).unwrap();
        case.check(&[y], |graph| graph);
    }
}
