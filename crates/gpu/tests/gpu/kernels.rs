//! Every kernel against its primitive's reference, at ragged sizes.

use std::convert::identity;

use bayplan_cases::Case;
use bayplan_cases::attention::{fused, random_attention};
use bayplan_cases::attention_masks::{computed_mask, described, limited_attention};
use bayplan_cases::encoded::{FORMATS, encoded_convolution, encoded_gather, encoded_product_of};
use bayplan_cases::formulas::random_formula;
use bayplan_cases::graphs::random_graph;
use bayplan_cases::nodes::*;
use bayplan_gpu::Settings;
use bayplan_graph::ops::*;
use bayplan_graph::{Graph, Size, ValueId, passes};
use bayplan_tensor::ElementType;

use crate::support::*;

/// Most of the cases must run a kernel with `name` in its description on the GPU.
pub fn for_cases(
    count: u64,
    name: &str,
    prepare: fn(Graph) -> Graph,
    make: impl Fn(u64) -> Option<(Case, ValueId)>,
) {
    let mut on_gpu = 0;
    for (mut case, result) in seeds(count).filter_map(make) {
        let (graph, settings) = (case.finish(&[result]), settings_for(&mut case));
        on_gpu += count_on_gpu(&check(&case, graph, prepare, &settings), name).min(1);
    }
    assert!(on_gpu > seeds(count).end / 2, "only {on_gpu} cases ran `{name}` on the GPU");
}

pub fn for_nodes(count: u64, name: &str, node: impl Fn(&mut Case) -> Option<ValueId>) {
    for_cases(count, name, identity, |seed| {
        let mut case = Case::new(seed);
        node(&mut case).map(|result| (case, result))
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn matrix_products() {
    for_nodes(8, "matmul", |case| matrix_product(case, ElementType::F32));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn convolutions() {
    for_nodes(6, "conv", convolution);
    for_nodes(3, "conv", convolution_over_three_axes);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn encoded_weights() {
    for_nodes(FORMATS.len() as u64, "matmul of ", |case| encoded_product_of(case, 13));
    for_nodes(3, "conv of ", encoded_convolution);
}

/// Cases that differ only in their sizes share a few shaders, so there can be many.
#[test]
#[ignore = "needs a GPU adapter"]
fn products_at_many_sizes() {
    let epilogue = Epilogue { bias: true, residual: true, ..Epilogue::default() };
    for seed in seeds(120) {
        let (mut case, has_quads) = (Case::new(seed), seed % 2 == 0);
        let [depth, columns] = [9, 20].map(|most| {
            4 * case.rng.usize(1..most) - if has_quads { 0 } else { case.rng.usize(1..4) }
        });
        let (groups, image) =
            (case.pick(&[1, 1, 3]), [2, case.rng.usize(5..9), case.rng.usize(5..9)]);
        let (op, x, weights): (Op, _, _) = if seed % 4 < 2 {
            (MatMul { epilogue, ..MatMul::default() }.into(), depth, vec![depth, columns])
        } else {
            let weights = vec![groups * columns, depth, case.rng.usize(2..4), case.rng.usize(1..4)];
            (Conv { window: case.window(2), groups, epilogue }.into(), groups * depth, weights)
        };
        let channels = weights[usize::from(weights.len() == 2)];
        let x = case.input(&[&image[..], &[x]].concat(), 3);
        let operands = [
            x,
            case.constant(&weights),
            case.constant(&[channels]),
            case.input(&[2, 1, 1, channels], 0),
        ];
        let result = case.builder.add(op, &operands).unwrap();
        let mut settings = Settings { depth_parts: vec![case.pick(&[1, 2, 7])], ..settings() };
        settings.tiles = vec![settings.tiles[settings.tiles.len() - 2]];
        let graph = case.finish(&[result]);
        assert_eq!(count_on_gpu(&check(&case, graph, identity, &settings), "bias + residual"), 1);
    }
}

/// Several tiles each way, with a ragged last one, in each tile's own shader.
#[test]
#[ignore = "needs a GPU adapter"]
fn every_tile_covers_a_larger_product() {
    for (seed, tile) in (0..).zip(settings().tiles) {
        let mut case = Case::new(seed);
        let (rows, depth, columns) = (2 * tile.rows() + 3, 3 * tile.slice + 4, tile.columns() + 12);
        let operands = [case.input(&[rows, depth], 1), case.constant(&[depth, columns])];
        let result = case.builder.add(MatMul::default(), &operands).unwrap();
        let graph = case.finish(&[result]);
        for parts in [1, 2] {
            let settings = Settings { tiles: vec![tile], depth_parts: vec![parts], ..settings() };
            let steps = check(&case, graph.clone(), identity, &settings);
            assert_eq!(count_on_gpu(&steps, "in 2 parts"), parts as u64 - 1);
        }
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn depthwise_convolutions() {
    for_nodes(4, "conv", depthwise_convolution);
    for_nodes(12, "depthwise", |case| {
        let (channels, window) = (case.pick(&[5, 8]), case.window(2));
        let operands = [case.input(&[2, 9, 11, channels], 3), case.constant(&[channels, 1, 3, 2])];
        case.builder.add(Conv { window, groups: channels, ..Conv::default() }, &operands).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn pools() {
    for_nodes(80, "pool", pool);
    for_nodes(20, "pool", |case| {
        let function = case.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanWithPadding]);
        let (x, window) = (sometimes_nan(case, &[2, 9, 7, 12]), case.window(2));
        case.builder.add(Pool { function, kernel: vec![3, 2], window, round_up: true }, &[x]).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn element_wise_functions() {
    for_nodes(40, "", element_wise_function);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn formulas() {
    for_cases(12, "formula", passes::fuse_formulas, |seed| {
        // Without the last node, which is the host's and would draw the formula there.
        let (case, last) = random_formula(seed);
        let result = case.builder.producer(last)?.1[0];
        Some((case, result))
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn softmax_and_norms() {
    for_nodes(24, "m", softmax_or_norm);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn reductions() {
    for_nodes(150, "reduce", reduction);
    for_nodes(10, "reduce", |case| {
        let (function, len) = case.pick(&[(Reduction::Product, 3), (Reduction::Mean, 300_001)]);
        let x = case.input(&[len, 2], 1);
        case.builder.add(Reduce { function, axes: vec![0] }, &[x]).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn strided_copies() {
    for_nodes(150, "", |case| strided_copy(case, &[ElementType::F32]));
    for_nodes(20, "", |case| strided_copy(case, &[ElementType::BF16, ElementType::I8]));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn gathers() {
    for_nodes(60, "gather", |case| gather(case, &[ElementType::F32]));
    for_nodes(12, "gather", |case| gather(case, &[ElementType::F16, ElementType::I64]));
    for_nodes(7, "gather of ", encoded_gather);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn casts_to_f32() {
    use ElementType::*;
    for_nodes(40, "cast", |case| {
        let (element, limit) = case.pick(&[
            (Bool, 1.0),
            (U8, 255.0),
            (I8, 127.0),
            (I32, 2e9),
            (I64, 9e18),
            (I64, 9.0),
            (F16, 6e4),
            (F16, 1e-4),
        ]);
        let shape = shape(case, 2);
        let x = values(case, element, &shape, limit);
        let x = case.builder.cast(x, F32).ok()?;
        case.builder.binary_scalar(Binary::Div, x, limit).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn joins() {
    for_nodes(40, "concat", |case| {
        let (mut shape, axis) = (shape(case, 3), case.rng.usize(..3));
        let mut parts = Vec::new();
        for _ in 0..case.rng.usize(2..12) {
            shape[axis] = case.pick(&[0, 1, 2, 5]);
            parts.push(operand(case, &shape));
        }
        parts.push(parts[0]);
        case.builder.add(Concat { axis }, &parts).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn pads() {
    for_nodes(80, "pad", |case| {
        let mode = case.pick(&[PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap]);
        let shape = [case.pick(&[3, 4]), case.pick(&[3, 5]), case.pick(&[3, 70])];
        let [before, after] =
            [(); 2].map(|()| shape.map(|_| Size::Fixed(case.pick(&[-1, 0, 0, 1, 2, 11]))).to_vec());
        let operands = [operand(case, &shape), case.input_or_constant(&[])];
        case.builder.add(Pad { mode, before, after }, &operands).ok()
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn attention() {
    for_cases(5, "attention", fused, |seed| Some(random_attention(seed)));
    for_cases(10, "attention", described, |seed| Some(computed_mask(seed)));
    for_cases(12, "attention", |graph| graph, |seed| Some(limited_attention(seed, seed % 2 == 1)));
    let sizes = [[130, 70, 64, 132], [0, 3, 4, 4], [5, 0, 4, 4], [5, 33, 0, 4]];
    for_cases(4, "attention", fused, |seed| {
        let (mut case, [queries, keys, depth, width]) = (Case::new(seed), sizes[seed as usize % 4]);
        let [query, key, value] =
            [[2, queries, depth], [2, keys, depth], [2, keys, width]].map(|it| case.input(&it, 2));
        let key = case.builder.transpose(key, &[0, 2, 1]).ok()?;
        let scores = case.builder.add(MatMul::default(), &[query, key]).ok()?;
        let weights = case.builder.add(Softmax { log: false }, &[scores]).ok()?;
        case.builder.add(MatMul::default(), &[weights, value]).ok().map(|result| (case, result))
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn optimised_graphs() {
    for seed in seeds(6) {
        let (mut case, outputs) = random_graph(seed);
        let graph = case.finish(&outputs);
        check(&case, graph, passes::optimize, &settings());
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn half_weights_are_rounded_where_they_fit() {
    for (size, is_rounded) in [(1.0, true), (1e5, false), (1e-5, false)] {
        let mut case = Case::new(0);
        let weights: Vec<_> = (0..30).map(|at| size * (at as f32).sin()).collect();
        let rounded = weights
            .iter()
            .map(|&it| if is_rounded { half::f16::from_f32(it).to_f32() } else { it });
        let operands = [case.input(&[6, 6], 0), case.builder.constant(floats(&[6, 5], &weights))];
        let result = case.builder.add(MatMul::default(), &operands).unwrap();
        let unit = floats(&[6, 6], &Vec::from_iter((0..36).map(|at| f32::from(at % 7 == 0))));
        let (found, _) = run_on_gpu(
            case.finish(&[result]),
            &[unit],
            &Settings { half_weights: true, ..settings() },
        );
        assert_eq!(found[0], floats(&[6, 5], &Vec::from_iter(rounded)));
    }
}
