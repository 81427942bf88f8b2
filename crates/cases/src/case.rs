//! What seeded graphs are built with.

use bayplan_graph::ops::Window;
use bayplan_graph::size::{SizeValues, Source};
use bayplan_graph::{Builder, Graph, InputAxis, ValueId};
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::{ElementType, Tensor};
use fastrand::Rng;

/// A graph under construction, with a value for each of its inputs.
#[derive(Debug)]
pub struct Case {
    pub rng: Rng,
    pub builder: Builder,
    pub seed: u64,
    pub inputs: Vec<Tensor>,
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

    /// Takes the graph out.
    pub fn finish(&mut self, outputs: &[ValueId]) -> Graph {
        let named = outputs.iter().enumerate().map(|(index, &value)| (format!("y{index}"), value));
        std::mem::take(&mut self.builder).finish(named.collect())
    }
}
