//! Builds seeded graphs, and compares the CPU back end with the reference on them.

use std::num::NonZeroUsize;

use bayplan_cpu::{Banding, CpuBackend, Isa};
use bayplan_graph::backend::{self, Backend, Call, Strategy};
use bayplan_graph::ops::Window;
use bayplan_graph::size::{SizeValues, Source};
use bayplan_graph::{
    Budget, Builder, Graph, InputAxis, ReferenceBackend, Room, Signature, ValueId,
};
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::{ElementType, Tensor};
use fastrand::Rng;

/// A graph under construction, with a value for each of its inputs.
pub struct Case {
    pub rng: Rng,
    pub builder: Builder,
    seed: u64,
    inputs: Vec<Tensor>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), builder: Builder::default(), seed, inputs: Vec::new() }
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        self.rng.shuffle(&mut axes);
        axes
    }

    pub fn window(&mut self, axes: usize) -> Window {
        let mut list =
            |options: &[usize]| (0..axes).map(|_| self.pick(options)).collect::<Vec<_>>();
        Window {
            strides: list(&[1, 1, 2, 3]),
            dilations: list(&[1, 1, 1, 2]),
            before: list(&[0, 1, 1, 3]).into_iter().map(Into::into).collect(),
            after: list(&[0, 1, 1, 3]).into_iter().map(Into::into).collect(),
        }
    }

    fn tensor(&mut self, shape: &[usize]) -> Tensor {
        let values =
            (0..shape.iter().product()).map(|_: usize| Scalar::Float(self.rng.f64() * 2.0 - 1.0));
        scalar::collect(ElementType::F32, shape, values).unwrap()
    }

    /// An input whose first `free` axes are left free.
    pub fn input(&mut self, shape: &[usize], free: usize) -> ValueId {
        let axis =
            |(axis, &len)| if axis < free { InputAxis::Free(None) } else { InputAxis::Fixed(len) };
        let axes: Vec<_> = shape.iter().enumerate().map(axis).collect();
        let (name, tensor) = (format!("x{}", self.inputs.len()), self.tensor(shape));
        self.inputs.push(tensor);
        self.builder.input(&name, ElementType::F32, &axes).unwrap()
    }

    pub fn constant(&mut self, shape: &[usize]) -> ValueId {
        let tensor = self.tensor(shape);
        self.builder.constant(tensor)
    }

    pub fn input_or_constant(&mut self, shape: &[usize]) -> ValueId {
        if self.rng.bool() { self.input(shape, 0) } else { self.constant(shape) }
    }

    /// The lengths that `value` has for this case's inputs.
    pub fn dims(&mut self, value: ValueId) -> Vec<usize> {
        let mut sizes = SizeValues::default();
        assert!(sizes.evaluate(self.builder.sizes(), 0, |source| match source {
            Source::Axis { input, axis } => self.inputs[input].shape()[axis] as i64,
            _ => unreachable!(),
        }));
        sizes.dims(&self.builder.ty(value).shape).to_vec()
    }

    /// Runs the graph on the reference, and `prepare` of it on every instruction set and on one and
    /// three threads, and in tiny bands. Debug assertions have each memory plan replayed by the
    /// checker. Returns how many steps ran in groups.
    pub fn check(mut self, outputs: &[ValueId], prepare: impl Fn(Graph) -> Graph) -> usize {
        let named = outputs.iter().enumerate().map(|(index, &value)| (format!("y{index}"), value));
        let graph = std::mem::take(&mut self.builder).finish(named.collect());
        self.check_graph(graph, prepare)
    }

    /// The same for a graph with this case's inputs.
    pub fn check_graph(mut self, graph: Graph, prepare: impl Fn(Graph) -> Graph) -> usize {
        let bands = Banding { least_bytes: 1, band_bytes: self.pick(&[1, 1, 300, 2000]) };
        let seed = self.seed;
        let expected =
            run(ReferenceBackend::new(graph.clone()), &Signature::of(&graph), &self.inputs);
        let prepared = prepare(graph.clone());
        let (signature, mut grouped) = (Signature::of(&prepared), 0);
        for isa in Isa::available() {
            let whole = Strategy::LocalIsolated.into();
            let [alone, threaded, banded] =
                [(1, whole), (3, whole), (1, bands)].map(|(threads, banding)| {
                    let threads = NonZeroUsize::new(threads).unwrap();
                    let backend =
                        CpuBackend::compile(prepared.clone(), isa, threads).with_banding(banding);
                    let plan = backend.plan(&evaluate(&signature, &self.inputs)).unwrap().unwrap();
                    grouped = plan.steps.iter().filter(|step| step.group.is_some()).count();
                    run(backend, &signature, &self.inputs)
                });
            let is_right =
                alone.iter().zip(&expected).all(|(found, expected)| agree(found, expected));
            assert!(is_right, "seed {seed} on {isa:?}:\n{graph}\nran as\n{prepared}");
            assert!(
                same_bits(&alone, &threaded),
                "seed {seed} depends on the thread count:\n{prepared}"
            );
            assert!(same_bits(&alone, &banded), "seed {seed} depends on {bands:?}:\n{prepared}");
        }
        grouped
    }
}

fn evaluate(signature: &Signature, inputs: &[Tensor]) -> SizeValues {
    let mut sizes = SizeValues::default();
    signature.evaluate(|position| inputs[position].shape(), &mut sizes).unwrap();
    sizes
}

/// Runs twice, so that the second run finds the arena and the outputs full of stale values.
fn run(mut backend: impl Backend, signature: &Signature, inputs: &[Tensor]) -> Vec<Tensor> {
    let mut sizes = evaluate(signature, inputs);
    let allocate = |port: &bayplan_graph::Port| {
        Tensor::zeros(port.ty.element, &sizes.dims(&port.ty.shape)).unwrap()
    };
    let mut outputs: Vec<Tensor> = signature.outputs.iter().map(allocate).collect();

    backend.setup_runs().unwrap();
    let (mut runner, mut room, mut budget) = (backend.runner(), Room::default(), Budget::UNLIMITED);
    for _ in 0..2 {
        let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
        let mut views: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        views.iter_mut().for_each(|view| view.as_mut_bytes().fill(0x7e));
        let (sizes, room, budget) = (&mut sizes, &mut room, &mut budget);
        let mut call =
            Call { signature, sizes, room, budget, inputs: &inputs, outputs: &mut views };
        backend::run(&mut *runner, &mut call).unwrap();
    }
    outputs
}

/// All NaNs count as one, since which of two a sum keeps is up to the compiler.
fn same_bits(a: &[Tensor], b: &[Tensor]) -> bool {
    let bits = |tensor: &Tensor| -> Vec<_> {
        tensor.view().to_f64_vec().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits())).collect()
    };
    a.iter().zip(b).all(|(a, b)| a == b || (a.element_type().is_float() && bits(a) == bits(b)))
}

/// Within 1e-4 of the largest value, or of 1 where a sum has cancelled to less.
fn agree(found: &Tensor, expected: &Tensor) -> bool {
    let (a, b) = (found.view().to_f64_vec(), expected.view().to_f64_vec());
    let peak =
        b.iter().filter(|value| value.is_finite()).fold(1.0, |peak, value| value.abs().max(peak));
    found.shape() == expected.shape()
        && a.into_iter()
            .zip(b)
            .all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-4 * peak)
}
