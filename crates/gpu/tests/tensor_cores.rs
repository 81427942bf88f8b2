//! The cooperative shaders against the reference, at ragged sizes. These fail on an adapter without
//! tensor cores. Operands are exact in `f16` unless a test says otherwise, so nothing is rounded.

use std::num::NonZeroUsize;

use bayplan_cases::attention_masks::limited_attention;
use bayplan_cases::{Case, agree, evaluate, run};
use bayplan_cpu::{CpuHost, Isa};
use bayplan_gpu::{Adapter, Gpu, Settings, TensorCores, Tile};
use bayplan_graph::ops::{Attention, Conv, Epilogue, MatMul, Op, Unary};
use bayplan_graph::{Constant, Encoded, Graph, ValueId, WeightFormat};
use bayplan_plan::backend::Backend;
use bayplan_plan::report::StepReport;
use bayplan_plan::{ReferenceBackend, Signature};
use bayplan_tensor::{ElementType, Tensor};
use half::f16;

const EPILOGUE: Epilogue =
    Epilogue { scale: 0.5, bias: true, residual: true, then: Some(Unary::Relu) };

fn host() -> CpuHost {
    CpuHost::new(Isa::from_environment().unwrap(), NonZeroUsize::MIN)
}

/// Each test has its own device, since lavapipe compiles on a device's one thread.
struct Bench {
    gpu: Gpu,
    cores: TensorCores,
}

/// What a case gave on the GPU and on the reference.
struct Outcome {
    found: Tensor,
    expected: Tensor,
    has_used_tensor_cores: bool,
    steps: Vec<StepReport>,
}

impl Bench {
    fn new() -> Self {
        let adapter = Adapter::best().unwrap();
        let cores = adapter.abilities.tensor_cores.expect("the adapter has no tensor cores");
        Self { gpu: Gpu::open(adapter).unwrap(), cores }
    }

    /// A software adapter takes seconds for each shader, so it gets fewer unless more are asked for.
    fn is_quick(&self) -> bool {
        self.gpu.adapter().abilities.is_software && std::env::var_os("BAYPLAN_GPU_SEEDS").is_none()
    }

    /// With one tile, the smallest. The estimate has no other to choose.
    fn settings(&self, parts: usize) -> Settings {
        let mut all = Settings::new(self.gpu.adapter().abilities).with_tensor_cores(self.cores);
        let cooperative_tiles = vec![all.cooperative_tiles.pop().unwrap()];
        Settings { tiles: Vec::new(), cooperative_tiles, depth_parts: vec![parts], ..all }
    }

    fn run(&self, case: &mut Case, result: ValueId, settings: &Settings) -> Outcome {
        let graph = case.finish(&[result]);
        self.run_graph(&graph, &case.inputs, settings)
    }

    fn run_graph(&self, graph: &Graph, inputs: &[Tensor], settings: &Settings) -> Outcome {
        let (signature, mut inputs) = (Signature::of(graph), inputs.to_vec());
        for input in &mut inputs {
            input
                .as_mut_slice::<f32>()
                .unwrap()
                .iter_mut()
                .for_each(|it| *it = f16::from_f32(*it).to_f32());
        }
        let backend = bayplan_gpu::compile(graph.clone(), &self.gpu, settings, host());
        let steps = backend.plan(&evaluate(&signature, &inputs)).unwrap().unwrap().steps;
        Outcome {
            found: run(backend, &signature, &inputs).remove(0),
            expected: run(ReferenceBackend::new(graph.clone()), &signature, &inputs).remove(0),
            has_used_tensor_cores: steps.iter().any(|step| step.kernel.contains("tensor cores")),
            steps,
        }
    }
}

impl Outcome {
    #[track_caller]
    fn check(&self, name: impl std::fmt::Debug) {
        assert!(self.has_used_tensor_cores, "{name:?} took the plain shader");
        assert!(agree(&self.found, &self.expected), "{name:?}");
    }

    /// Attention rounds its softmax's weights, each by up to half a unit in an `f16`'s last place. That
    /// moves their mean of values within ±1 by no more than the same.
    #[track_caller]
    fn check_attention(&self, name: impl std::fmt::Debug) {
        assert!(self.has_used_tensor_cores, "{name:?} took the plain shader");
        let [found, expected] = [&self.found, &self.expected].map(|it| it.view().to_f64_vec());
        for (a, b) in found.into_iter().zip(expected) {
            let is_close = (a - b).abs() <= f16::EPSILON.to_f64() / 2.0;
            assert!(is_close || (a.is_nan() && b.is_nan()), "{name:?} gave {a} for {b}");
        }
    }
}

fn halves(case: &mut Case, shape: &[usize]) -> Encoded {
    let values = (0..shape.iter().product()).map(|_: usize| f16::from_f32(case.rng.f32() - 0.5));
    Encoded::of(Tensor::new(shape, &Vec::from_iter(values)).unwrap().into()).unwrap()
}

fn filled(shape: &[usize], value: impl FnMut() -> f32) -> Constant {
    let values = std::iter::repeat_with(value).take(shape.iter().product());
    Tensor::new(shape, &Vec::from_iter(values)).unwrap().into()
}

#[test]
fn the_check_passes_only_where_the_results_are_right() {
    let Bench { gpu, cores } = Bench::new();
    assert_eq!(gpu.tensor_cores(host).unwrap(), cores);
    let refusal = |claimed| {
        let mut adapter = gpu.adapter().clone();
        adapter.abilities.tensor_cores = claimed;
        Gpu::open(&adapter).unwrap().tensor_cores(host).unwrap_err().to_string()
    };
    assert!(refusal(None).contains("offers no"));
    // Too few threads leave a tile short of subgroups. A card might hang on that.
    if gpu.adapter().abilities.is_software {
        assert!(refusal(Some(TensorCores { threads: 4, ..cores })).contains("wrong results"));
    }
}

/// Cases that differ only in their sizes share a few shaders, so there can be many.
#[test]
fn products_and_convolutions_at_many_sizes() {
    let bench = Bench::new();
    for seed in 0..40 {
        let (mut case, is_conv) = (Case::new(seed), seed % 2 == 0);
        let (depth, columns) = (4 * case.rng.usize(4..40), 4 * case.rng.usize(1..20));
        let (groups, image) = (case.pick(&[1, 3]), [2, case.rng.usize(5..9), case.rng.usize(5..9)]);
        // Products have no whole quads, and convolutions do.
        let (op, inputs, weights, channels): (Op, _, _, _) = if is_conv {
            let weights = vec![groups * columns, depth, case.rng.usize(2..4), case.rng.usize(1..4)];
            let conv = Conv { window: case.window(2), groups, epilogue: EPILOGUE };
            (conv.into(), groups * depth, weights, groups * columns)
        } else {
            let [depth, columns] = [depth + case.rng.usize(1..4), columns - case.rng.usize(1..4)];
            (
                MatMul { epilogue: EPILOGUE, ..MatMul::default() }.into(),
                depth,
                vec![depth, columns],
                columns,
            )
        };
        let (x, weights) =
            (case.input(&[&image[..], &[inputs]].concat(), 3), halves(&mut case, &weights));
        let operands = [
            x,
            case.builder.constant(weights),
            case.constant(&[channels]),
            case.input(&[2, 1, 1, channels], 0),
        ];
        let (result, parts) = (case.builder.add(op, &operands).unwrap(), case.pick(&[1, 2, 7]));
        bench.run(&mut case, result, &bench.settings(parts)).check(seed);
    }
}

/// Several tiles each way, with a ragged last one. The quick form takes the defaults, one tile with
/// two buffers and one with wider subgroups.
#[test]
fn every_tile_covers_a_larger_product() {
    let bench = Bench::new();
    let abilities = bench.gpu.adapter().abilities;
    let mut tiles = Tile::candidates(&abilities, Some(bench.cores));
    if bench.is_quick() {
        let buffered = tiles.iter().rfind(|tile| tile.buffers == 2).copied();
        tiles = Vec::from_iter(
            Tile::defaults(&abilities, Some(bench.cores)).into_iter().chain(buffered),
        );
    }
    tiles
        .extend(Tile::defaults(&abilities, Some(TensorCores { threads: 64, ..bench.cores })).pop());
    for (tile, seed) in tiles.into_iter().zip(0..) {
        for parts in [1, 2] {
            let mut case = Case::new(seed);
            let (rows, depth, columns) =
                (tile.rows() + 19, 3 * tile.slice + 4, tile.columns() + 12);
            let (x, weights) =
                (case.input(&[rows, depth], 1), halves(&mut case, &[depth, columns]));
            let weights = case.builder.constant(weights);
            let result = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
            let settings = Settings { cooperative_tiles: vec![tile], ..bench.settings(parts) };
            bench.run(&mut case, result, &settings).check((tile, parts));
        }
    }
}

/// Lavapipe ends a thread's loops early, and without a word, once they have gone on for too long. This
/// is about the greatest depth that is not refused there.
#[test]
fn a_very_deep_product_is_summed_to_its_end() {
    let (bench, mut case) = (Bench::new(), Case::new(0));
    let (x, weights) = (case.input(&[9, 12_800], 1), halves(&mut case, &[12_800, 4]));
    let weights = case.builder.constant(weights);
    let result = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
    bench.run(&mut case, result, &bench.settings(1)).check("a depth of 12,800");
}

#[test]
fn right_operands_of_other_kinds() {
    let (bench, [depth, columns]) = (Bench::new(), [77, 35]);
    for kind in ["computed", "4 bits", "scaled f16"] {
        let mut case = Case::new(0);
        let x = case.input(&[2, 41, depth], 2);
        let rhs = match kind {
            "computed" => case.input(&[2, depth, columns], 1),
            "4 bits" => {
                let bytes = Vec::from_iter((0..depth * (columns + 1) / 2).map(|_| case.rng.u8(..)));
                let codes = Tensor::new(&[bytes.len()], &bytes).unwrap().into();
                let weights = Encoded::new(WeightFormat::I4, codes, &[depth, columns], columns + 1);
                let scales = filled(&[3, columns], || f32::from(case.rng.i8(-20..20)) / 64.0);
                case.builder
                    .constant(weights.unwrap().in_blocks(0, 32).with_scales(&scales).unwrap())
            }
            // Rounding after these scales would overflow.
            _ => {
                let scales = filled(&[1, columns], || case.rng.f32() * 1e6);
                let weights = halves(&mut case, &[depth, columns]).with_scales(&scales).unwrap();
                case.builder.constant(weights)
            }
        };
        let result = case.builder.add(MatMul::default(), &[x, rhs]).unwrap();
        bench.run(&mut case, result, &bench.settings(1)).check(kind);
    }
}

#[test]
fn weights_that_f16_cannot_hold_stay_off_tensor_cores() {
    let bench = Bench::new();
    let mut settings = Settings::new(bench.gpu.adapter().abilities).with_tensor_cores(bench.cores);
    settings.tiles.drain(..settings.tiles.len() - 1);
    for size in [1e6, 1e-6] {
        let mut case = Case::new(0);
        let (x, weights) =
            (case.input(&[200, 64], 0), filled(&[64, 200], || case.rng.f32() * size));
        let weights = case.builder.constant(weights);
        let result = case.builder.add(MatMul::default(), &[x, weights]).unwrap();
        let outcome = bench.run(&mut case, result, &settings);
        assert!(!outcome.has_used_tensor_cores && agree(&outcome.found, &outcome.expected));
    }
}

#[test]
fn a_nan_spoils_only_the_windows_that_hold_it() {
    let (bench, mut case) = (Bench::new(), Case::new(0));
    // Each group has an odd depth, so its weights do not begin with a word.
    let (x, weights) = (case.input(&[1, 9, 8, 6], 3), halves(&mut case, &[10, 3, 3, 3]));
    let (weights, window) = (case.builder.constant(weights), case.window(2));
    let result = case.builder.add(Conv { window, groups: 2, ..Conv::default() }, &[x, weights]);
    let graph = case.finish(&[result.unwrap()]);
    let mut telling = 0;
    for at in (0..9 * 8 * 6).step_by(37) {
        let mut inputs = case.inputs.clone();
        inputs[0].as_mut_slice::<f32>().unwrap()[at] = f32::NAN;
        let outcome = bench.run_graph(&graph, &inputs, &bench.settings(1));
        outcome.check(at);
        telling += usize::from(outcome.found.view().to_f64_vec().iter().any(|it| it.is_nan()));
    }
    assert!(telling >= 3);
}

#[test]
fn attention_at_many_sizes() {
    let bench = Bench::new();
    for (depth, width, threads) in [(40, 132, bench.cores.threads), (19, 7, 64)] {
        let settings = Settings {
            tensor_cores: Some(TensorCores { threads, ..bench.cores }),
            ..bench.settings(1)
        };
        for [queries, keys] in [[130, 70], [64, 32], [17, 33], [65, 1], [20, 0]] {
            let mut case = Case::new(0);
            let [query, key, value] = [[2, queries, depth], [2, keys, depth], [2, keys, width]]
                .map(|it| case.input(&it, 2));
            let key = case.builder.transpose(key, &[0, 2, 1]).unwrap();
            let result = case.builder.add(Attention::default(), &[query, key, value]).unwrap();
            bench.run(&mut case, result, &settings).check_attention([queries, keys, depth, width]);
        }
    }
}

/// Each case has windows, and a NaN among the keys or the values that only some queries see.
#[test]
fn attention_with_masks_and_sinks() {
    let bench = Bench::new();
    let is_large = |(case, _): &(Case, ValueId)| {
        matches!(case.inputs[0].shape(), [_, _, 70, (16..)]) && case.inputs[1].shape()[2] > 32
    };
    let cases = (0..).map(|seed| limited_attention(seed, false)).filter(is_large);
    for (mut case, result) in cases.take(if bench.is_quick() { 2 } else { 12 }) {
        bench.run(&mut case, result, &bench.settings(1)).check_attention(case.seed);
    }
}

#[test]
fn a_product_in_panels_and_in_parts_stores_halves() {
    let (bench, mut case) = (Bench::new(), Case::new(0));
    let (x, weights) = (case.input(&[171, 120], 1), halves(&mut case, &[120, 292]));
    // The results are within ±1, where an `f16` has the steps that attention is allowed.
    let epilogue = Epilogue { scale: 1.0 / 64.0, ..Epilogue::default() };
    let operands = [x, case.builder.constant(weights)];
    let y = case.builder.add(MatMul { epilogue, ..MatMul::default() }, &operands).unwrap();
    let y = case.builder.cast(y, ElementType::F16).unwrap();
    let y = case.builder.cast(y, ElementType::F32).unwrap();
    let mut settings = bench.settings(1);
    settings.abilities.binding_bytes = 64 << 10;
    let outcome = bench.run(&mut case, y, &settings);
    outcome.check_attention("the product");
    let product = outcome.steps.iter().find(|step| step.flops > 0.0).unwrap();
    assert!(product.kernel.contains("2 panels") && product.kernel.contains("bound in"));
    assert_eq!(product.result, "f16[171, 292]");
}
