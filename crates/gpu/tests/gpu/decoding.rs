//! The kernels for a few rows and a few queries, against the reference at ragged sizes.

use std::convert::identity;

use bayplan_cases::Case;
use bayplan_cases::encoded::{encoded_product_of, matrix_in_blocks};
use bayplan_cases::nodes::{in_arena, values};
use bayplan_gpu::Settings;
use bayplan_graph::ops::*;
use bayplan_graph::{Size, ValueId, passes};
use bayplan_plan::backend::Backend;
use bayplan_tensor::{ElementType, Tensor};

use crate::kernels::for_nodes;
use crate::support::*;

/// Those of a card, or the least that WebGPU promises. Either has other shaders than lavapipe's own.
fn other_settings(is_small: bool) -> Settings {
    let mut abilities = gpu().adapter().abilities;
    abilities.is_software = false;
    if is_small {
        (abilities.workgroup_bytes, abilities.storage_bindings) = (16 << 10, 8);
        abilities.has_subgroups = false;
    }
    Settings::new(abilities)
}

#[test]
#[ignore = "needs a GPU adapter"]
fn few_rows_read_every_format() {
    for_nodes(9, "few rows", |case| encoded_product_of(case, [1, 6][case.seed as usize % 2]));
}

/// Cases that differ only in their sizes share their shaders, so there can be many.
#[test]
#[ignore = "needs a GPU adapter"]
fn few_rows_at_many_sizes() {
    let epilogue = Epilogue { bias: true, residual: true, ..Epilogue::default() };
    for seed in seeds(40) {
        let mut case = Case::new(seed);
        let (rows, depth, columns) = match seed {
            // Wide enough for each shape of workgroup.
            0 => (1, 3, 8193),
            1 => (2, 5, 16_389),
            _ => (
                case.pick(&[1, 1, 2, 4, 5, 8]),
                case.pick(&[1, 7, 130, 1030, 4100]),
                case.pick(&[1, 6, 19]),
            ),
        };
        let operands = [
            case.input(&[rows, depth], 0),
            case.constant(&[depth, columns]),
            case.constant(&[columns]),
            case.input(&[rows, columns], 0),
        ];
        let result = case.builder.add(MatMul { epilogue, ..MatMul::default() }, &operands).unwrap();
        let settings = if seed % 2 == 0 && seed > 1 { settings() } else { other_settings(true) };
        let graph = case.finish(&[result]);
        assert_eq!(count_on_gpu(&check(&case, graph, identity, &settings), "few rows"), 1);
    }
}

fn norm(case: &mut Case, x: ValueId, center: bool) -> ValueId {
    let depth = case.dims(x)[1];
    let operands = [x, case.constant(&[depth]), case.constant(&[depth])];
    let norm = Normalize { center, epsilon: 1e-3, scale: true, bias: center };
    case.builder.add(norm, &operands[..2 + usize::from(center)]).unwrap()
}

/// `silu(a) * b` of the two halves of each row.
fn gate(case: &mut Case, x: ValueId) -> ValueId {
    let half = Size::from(case.dims(x)[1] / 2);
    let [a, b] = [Size::ZERO, half].map(|start| case.builder.narrow(x, 1, start, half).unwrap());
    let a = case.builder.unary(Unary::Silu, a).unwrap();
    case.builder.binary(Binary::Mul, a, b).unwrap()
}

fn rounded(case: &mut Case, x: ValueId) -> ValueId {
    let narrow = case.builder.cast(x, ElementType::BF16).unwrap();
    case.builder.cast(narrow, ElementType::F32).unwrap()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn few_rows_absorb_the_node_before_them_unless_another_needs_it() {
    let nodes: [fn(&mut Case, ValueId) -> ValueId; 4] =
        [|case, x| norm(case, x, false), |case, x| norm(case, x, true), gate, rounded];
    for (number, node) in nodes.into_iter().enumerate() {
        let settings = other_settings(number == 1);
        let cases = [(1, false, 1), (7, false, 1), (9, false, 0), (1, true, 0)];
        // Only the first node takes each case, since each has shaders of its own.
        let cases = if number == 0 { &cases[..] } else { &cases[number % 2..][..1] };
        for &(rows, is_output, absorbed) in cases {
            let mut case = Case::new(4);
            let x = case.input(&[rows, 2 * 1051], 1);
            let lhs = node(&mut case, x);
            let depth = case.dims(lhs)[1];
            let weights = matrix_in_blocks(&mut case, [depth, 13], 1, 32);
            let y = case.builder.add(MatMul::default(), &[lhs, weights]).unwrap();
            let graph = case.finish(&[y, lhs][..1 + usize::from(is_output)]);
            let steps = check(&case, graph, passes::fuse_formulas, &settings);
            let counts =
                ["in the next product", "few rows with"].map(|it| count_on_gpu(&steps, it));
            assert_eq!(counts, [absorbed; 2], "node {number} with {rows} rows");
        }
    }
}

/// Each of `shared` heads for three heads of queries, as exporters spell it.
fn repeated(case: &mut Case, x: ValueId) -> ValueId {
    let [batch, shared, keys, size] = case.builder.ty(x).shape[..] else { unreachable!() };
    let (b, group) = (&mut case.builder, Size::from(3));
    let x = b.reshape(x, vec![batch, shared, Size::ONE, keys, size]).unwrap();
    let x = b.add(Expand { shape: vec![group, keys, size] }, &[x]).unwrap();
    let heads = b.sizes().mul(shared, group);
    b.reshape(x, vec![batch, heads, keys, size]).unwrap()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn few_queries_split_their_keys_and_read_shared_heads_in_place() {
    let mut split = 0;
    for seed in seeds(36) {
        let (mut case, has_quads) = (Case::new(seed), seed % 2 == 0);
        let (queries, keys) = (case.pick(&[1, 1, 2, 4]), case.pick(&[1, 63, 64, 130, 300]));
        let (depth, width) = if has_quads {
            (case.pick(&[4, 20]), case.pick(&[4, 12, 260]))
        } else {
            (7, case.pick(&[1, 9]))
        };
        // So many lines that each part has several blocks.
        let (batch, keys, depth) =
            if seed < 2 { (20, 700, depth.min(7)) } else { (2, keys, depth) };
        let (queries, width) = if seed < 2 { (4, 4 - seed as usize) } else { (queries, width) };
        let query = case.input(&[batch, 6, queries, depth], 0);
        let [key, value] = [depth, width].map(|size| {
            let x = case.input(&[batch, 2, keys, size], 0);
            let x = if has_quads { case.builder.cast(x, ElementType::F16).unwrap() } else { x };
            let x = in_arena(&mut case, x);
            repeated(&mut case, x)
        });
        let key = case.builder.transpose(key, &[0, 1, 3, 2]).unwrap();
        let [from, before] = [0, keys as i64].map(|middle| {
            let limits = (0..batch * queries).map(|_| middle + case.rng.i64(-70..70));
            let limits = Tensor::new(&[batch, 1, queries, 1], &Vec::from_iter(limits));
            case.builder.constant(limits.unwrap())
        });
        let attention = Attention {
            scale: 3.0,
            limits: 2,
            visible: KeySpan { from: 0b01, before: 0b10 },
            zeroed: Zeroed::FullyMasked,
            tokens_first: seed % 4 < 2,
            sinks: !has_quads,
            ..Attention::default()
        };
        let sinks = attention.sinks.then(|| case.input(&[6, 1, 1], 0));
        let operands = Vec::from_iter([query, key, value, from, before].into_iter().chain(sinks));
        let y = case.builder.add(attention, &operands).unwrap();
        let settings = if has_quads { other_settings(true) } else { settings() };
        let graph = case.finish(&[y]);
        let steps = check(&case, graph, identity, &settings);
        assert_eq!(["few queries", "expand"].map(|it| count_on_gpu(&steps, it)), [1, 0]);
        split += count_on_gpu(&steps, " parts");
    }
    assert!(split > 8, "only {split} cases split their keys");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_table_that_is_also_the_last_products_weights_is_stored_once() {
    let [alone, tied] = [false, true].map(|gathers| {
        let mut case = Case::new(4);
        let table = matrix_in_blocks(&mut case, [64, 50], 0, 32);
        let (x, ids) = (case.input(&[1, 64], 0), values(&mut case, ElementType::I64, &[3], 50.0));
        let product = MatMul { rhs_axes: vec![1, 0], ..MatMul::default() };
        let scores = case.builder.add(product, &[x, table]).unwrap();
        let rows = case.builder.add(Gather { axis: 0 }, &[table, ids]).unwrap();
        let graph = case.finish(&[scores, ids, rows][..2 + usize::from(gathers)]);
        let backend = compile(graph, &settings());
        assert!(backend.fallbacks().is_empty());
        backend.constants_bytes()
    });
    assert_eq!(alone, tied);
}
