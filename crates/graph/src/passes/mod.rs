//! Passes: functions from a graph to one that computes the same outputs.

mod appends;
mod atan2;
mod attention;
mod best_scores;
mod bodies;
mod channels_last;
mod codes;
mod compound;
mod constants;
mod dead_code;
mod epilogues;
mod formulas;
mod half_floats;
mod half_weights;
mod hoisting;
mod joined_products;
mod last_token;
mod narrow_caches;
mod patterns;
mod positions;
mod quantisation;
mod repeats;
mod resampling;
mod rewrite;
mod rotations;
mod simplify;
mod tables_first;
mod transposes;
mod weight_scales;

pub use appends::{CacheState, InPlace, append_in_place, cache_states, mark_caches};
pub use atan2::repair_atan2;
pub use attention::{describe_masks, fuse_attention};
pub use best_scores::add_best_scores;
pub use bodies::move_constants_into_bodies;
pub use codes::keep_codes;
pub use compound::recognise_compounds;
pub use constants::{fold_constants, folded_bytes};
pub use dead_code::remove_dead_code;
pub use epilogues::{fuse_epilogues, fuse_product_operands};
pub use formulas::fuse_formulas;
pub use half_floats::widen_half_floats;
pub use half_weights::round_weights;
pub use hoisting::hoist_from_loops;
pub use joined_products::join_products;
pub use last_token::keep_last_token;
pub use narrow_caches::keep_caches_narrow;
pub use positions::{fuse_integers, join_checks};
pub use quantisation::fuse_quantisation;
pub use repeats::share_repeats;
pub use resampling::spell_out_resampling;
pub use rotations::recognise_rotations;
pub use simplify::simplify;
pub use tables_first::compute_tables_first;
pub use transposes::{pad_pixels, pool_planes, relax_transposes, sink_transposes};
pub use weight_scales::fold_weight_scales;

use crate::{Graph, verify};

pub type Pass = fn(Graph) -> Graph;

/// Calls a pass of the given name on a graph, and may time it.
pub type PassCaller<'a> = &'a dyn Fn(&'static str, Pass, Graph) -> Graph;

/// The optimisations for the CPU and GPUs, in order.
pub const PIPELINE: &[(&str, Pass)] = &[
    ("hoist_from_loops", hoist_from_loops),
    ("simplify", simplify),
    ("sink_transposes", sink_transposes),
    ("recognise_compounds", recognise_compounds),
    // Before folding, so that a transposed weight is read through its strides and never copied.
    ("fuse_product_operands", fuse_product_operands),
    ("fuse_attention", fuse_attention),
    ("describe_masks", describe_masks),
    ("keep_caches_narrow", keep_caches_narrow),
    ("pool_planes", pool_planes),
    ("pad_pixels", pad_pixels),
    ("relax_transposes", relax_transposes),
    ("recognise_rotations", recognise_rotations),
    ("fold_constants", fold_constants),
    ("fuse_quantisation", fuse_quantisation),
    ("keep_codes", keep_codes),
    ("fold_weight_scales", fold_weight_scales),
    ("fuse_epilogues", fuse_epilogues),
    // Late, since the passes above leave a value alone if it has a second reader.
    ("share_repeats", share_repeats),
    ("join_products", join_products),
    ("fuse_formulas", fuse_formulas),
    ("compute_tables_first", compute_tables_first),
    ("move_constants_into_bodies", move_constants_into_bodies),
];

/// The passes whose primitives only the CPU has kernels for.
pub const CPU_ONLY: &[&str] = &["keep_codes"];

/// The passes that are part of a model's meaning. Each takes in the bodies too.
const REQUIRED: &[(&str, Pass)] =
    &[("repair_atan2", repair_atan2), ("widen_half_floats", widen_half_floats)];

/// Runs every pass.
pub fn optimize(graph: Graph) -> Graph {
    optimize_with(graph, &|_, pass, graph| pass(graph))
}

/// Runs every pass through `call`.
pub fn optimize_with(graph: Graph, call: PassCaller<'_>) -> Graph {
    run_pipeline(run(graph, REQUIRED, call), call)
}

/// Runs only the passes that are part of a model's meaning.
pub fn leave_unoptimized(graph: Graph) -> Graph {
    run(graph, REQUIRED, &|_, pass, graph| pass(graph))
}

fn run_pipeline(graph: Graph, call: PassCaller<'_>) -> Graph {
    run(graph, PIPELINE, call).map_bodies(&mut |body| run_pipeline(body, call))
}

/// Builds with debug assertions verify the graph after each pass.
fn run(graph: Graph, passes: &[(&'static str, Pass)], call: PassCaller<'_>) -> Graph {
    passes.iter().fold(graph, |graph, &(name, pass)| {
        let graph = call(name, pass, graph);
        debug_assert_eq!(verify(&graph), Ok(()), "after {name}");
        graph
    })
}
