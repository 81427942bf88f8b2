use std::num::NonZeroUsize;

use bayplan_cases::{Case, agree, evaluate, run};
use bayplan_cpu::{CpuHost, Isa};
use bayplan_gpu::{Adapter, Gpu, GpuBackend, Settings};
use bayplan_graph::Graph;
use bayplan_plan::backend::Backend;
use bayplan_plan::report::{Site, StepReport};
use bayplan_plan::{ReferenceBackend, Signature};
use bayplan_tensor::Tensor;

/// Each test has its own, since lavapipe compiles on a device's one thread, and that takes longest.
pub fn gpu() -> Gpu {
    thread_local!(static GPU: Gpu = Gpu::open(Adapter::best().unwrap()).unwrap());
    GPU.with(Gpu::clone)
}

pub fn settings() -> Settings {
    Settings::new(gpu().adapter().abilities)
}

/// One tile, one cut, and subgroups or none.
pub fn settings_for(case: &mut Case) -> Settings {
    let mut settings = settings();
    settings.tiles = vec![settings.tiles[case.seed as usize % settings.tiles.len()]];
    settings.depth_parts = vec![case.pick(&[1, 1, 2, 7])];
    settings.abilities.has_subgroups &= case.rng.bool();
    // A few cases take the longer shaders of a real GPU.
    settings.abilities.is_software &= case.seed % 16 != 1;
    settings
}

/// The seeds from 0 up to `count`, or to `BAYPLAN_GPU_SEEDS` times that.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("BAYPLAN_GPU_SEEDS").map_or(1, |text| text.parse().unwrap())
}

/// Seeded inputs for a graph that is given as text.
pub fn case_with(shapes: &[&[usize]]) -> Case {
    let mut case = Case::new(0);
    for shape in shapes {
        case.input(shape, 0);
    }
    case
}

pub fn compile(graph: Graph, settings: &Settings) -> GpuBackend {
    let host = CpuHost::new(Isa::from_environment().unwrap(), NonZeroUsize::MIN);
    bayplan_gpu::compile(graph, &gpu(), settings, host)
}

pub fn run_on_gpu(
    graph: Graph,
    inputs: &[Tensor],
    settings: &Settings,
) -> (Vec<Tensor>, Vec<StepReport>) {
    let (signature, backend) = (Signature::of(&graph), compile(graph, settings));
    let steps = backend.plan(&evaluate(&signature, inputs)).unwrap().unwrap().steps;
    (run(backend, &signature, inputs), steps)
}

pub fn run_on_reference(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    run(ReferenceBackend::new(graph.clone()), &Signature::of(graph), inputs)
}

/// Runs the graph on the reference and `prepare` of it on the GPU, and returns the steps of that.
pub fn check(
    case: &Case,
    graph: Graph,
    prepare: impl Fn(Graph) -> Graph,
    settings: &Settings,
) -> Vec<StepReport> {
    let (expected, prepared) = (run_on_reference(&graph, &case.inputs), prepare(graph));
    let (found, steps) = run_on_gpu(prepared.clone(), &case.inputs, settings);
    let is_right = found.iter().zip(&expected).all(|(found, expected)| agree(found, expected));
    assert!(is_right, "seed {} with {settings:?}:\n{prepared}", case.seed);
    steps
}

/// How many of the GPU's steps have a kernel with `name` in its description.
pub fn count_on_gpu(steps: &[StepReport], name: &str) -> u64 {
    steps.iter().filter(|step| step.site == Site::Target && step.kernel.contains(name)).count()
        as u64
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_bytes(bayplan_tensor::ElementType::F32, shape, bytemuck::cast_slice(values))
        .unwrap()
}
