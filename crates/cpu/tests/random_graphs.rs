//! Optimised, planned graphs against the reference's run of the graph as it was written.

mod support;

use bayplan_cases::graphs::random_graph;
use bayplan_graph::{passes, text};
use support::Check;

#[test]
fn optimising_and_planning_change_no_result() {
    for seed in 0..1500 {
        let (case, outputs) = random_graph(seed);
        case.check(&outputs, passes::optimize);
    }
}

/// Near misses prove nothing unless hits are common too.
#[test]
fn each_pass_finds_work_in_the_random_graphs() {
    let mut changes = vec![0; passes::PIPELINE.len()];
    for seed in 0..500 {
        let (case, outputs) = random_graph(seed);
        let named = outputs.iter().map(|&value| ("y".to_owned(), value)).collect();
        let mut graph = passes::remove_dead_code(case.builder.finish(named));
        for (count, (_, pass)) in changes.iter_mut().zip(passes::PIPELINE) {
            let before = graph.to_string();
            graph = pass(graph);
            *count += usize::from(graph.to_string() != before);
        }
    }
    // These graphs have no integers, masks, caches, loops or tables, so the passes for those have
    // seeded tests of their own.
    let elsewhere = [
        "fuse_quantisation",
        "describe_masks",
        "keep_caches_narrow",
        "join_products",
        "hoist_from_loops",
        "pool_planes",
        "pad_pixels",
        "keep_codes",
        "compute_tables_first",
    ];
    let mut passes = passes::PIPELINE.iter().map(|(name, _)| name).zip(changes);
    assert_eq!(passes.find(|(name, count)| *count < 5 && !elsewhere.contains(name)), None);
}

#[test]
fn the_text_form_of_an_optimised_graph_means_the_same() {
    for seed in 2000..2200 {
        let (case, outputs) = random_graph(seed);
        case.check(&outputs, |graph| {
            text::parse(&format!("{:#}", passes::optimize(graph))).unwrap()
        });
    }
}
