//! A model as layers that the hardware can compute. It is the same for every strategy.

use bayplan_graph::Origin;
use bayplan_graph::ops::Pooling;

use super::curves::Curve;
use super::grid::{Extent, Grid};
use crate::{DataType, SimdOp};

pub(crate) type TensorId = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Network {
    pub tensors: Vec<Grid>,
    pub layers: Vec<Layer>,
    /// The model's multiply-adds, without those on padding.
    pub true_macs: u64,
}

/// Fills the accumulators from its source, and then takes its steps there.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub origin: Origin,
    /// What it computes: all that any of its stores needs.
    pub grid: Grid,
    pub source: Source,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// The bias repeats through the elements: it has one value for each channel, or for each
    /// element.
    Sum {
        terms: Vec<Term>,
        bias: Vec<f32>,
    },
    Pool(Pool),
}

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub input: TensorId,
    pub map: Map,
}

#[derive(Clone, Debug)]
pub(crate) enum Map {
    Filters(Filters),
    /// For each element, the input's element that it is a multiple of, if any.
    Shuffle(Vec<Option<(u32, f32)>>),
}

/// A convolution.
#[derive(Clone, Debug)]
pub(crate) struct Filters {
    pub taps: [Taps; 2],
    pub groups: usize,
    /// The input channels of one group.
    pub depth: usize,
    /// `[outputs, depth, taps along y, taps along x]`.
    pub weights: Vec<f32>,
    /// For each input channel, the value that stands for zero. Empty if that is zero for all.
    pub zero_points: Vec<f32>,
    pub unit: Unit,
}

/// What computes a convolution. For all but the first, it must be its layer's only term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// The array, with tiles of weights.
    Array,
    /// The SIMD unit, for a depthwise one.
    Simd,
    /// The array, with tiles of inputs, for a dense layer.
    Stream,
}

/// A window along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Taps {
    pub count: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub input: TensorId,
    pub function: Pooling,
    pub taps: [Taps; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// With a constant for each channel.
    Constant(SimdOp, Vec<f32>),
    Tensor(SimdOp, TensorId),
    /// Multiplies by a tensor with one pixel in each image.
    Gate(TensorId),
    /// With a slope for each channel.
    LeakyRelu(Vec<f32>),
    Curve(Curve),
    Store(TensorId),
}

impl Step {
    pub fn is_relu(&self) -> bool {
        matches!(self, Self::Constant(SimdOp::Max, low) if low.iter().all(|&it| it == 0.0))
    }
}

impl Taps {
    pub const POINT: Self = Self::whole(1);

    /// One window over all of an axis.
    pub const fn whole(count: usize) -> Self {
        Self { count, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// The position that a tap of the window at `at` reads, if that is within `len`.
    pub fn source(self, at: usize, tap: usize, len: usize) -> Option<usize> {
        (at * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&it| it < len)
    }

    /// Each tap that is within `len`, with its position.
    pub fn sources(self, at: usize, len: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).filter_map(move |tap| Some((tap, self.source(at, tap, len)?)))
    }

    /// How many taps are within `len` or its padding.
    pub fn padded_count(self, at: usize, len: usize) -> usize {
        Self { before: 0, ..self }.sources(at, self.before + len + self.after).count()
    }
}

impl Filters {
    pub fn new(taps: [Taps; 2], groups: usize, depth: usize, weights: Vec<f32>) -> Self {
        Self { taps, groups, depth, weights, zero_points: Vec::new(), unit: Unit::Array }
    }

    /// The weights of one output channel.
    pub fn filter_len(&self) -> usize {
        self.depth * self.taps[0].count * self.taps[1].count
    }

    /// The first input channel that an output channel reads.
    pub fn first_input(&self, output: usize) -> usize {
        output / (self.weights.len() / self.filter_len() / self.groups) * self.depth
    }

    /// The input channel that the weight at `index` multiplies.
    pub fn input_of(&self, index: usize) -> usize {
        let (output, within) = (index / self.filter_len(), index % self.filter_len());
        self.first_input(output) + within / (self.filter_len() / self.depth)
    }

    /// Whether it is depthwise with one weight throughout, as the levels of a mean are.
    pub fn is_mean(&self) -> bool {
        self.depth == 1 && self.weights.iter().all(|&weight| weight == self.weights[0])
    }

    /// Whether it only scales each channel.
    pub fn is_diagonal(&self) -> bool {
        self.taps == [Taps::POINT; 2] && self.depth == 1 && self.groups == self.weights.len()
    }
}

impl Term {
    pub fn copy(input: TensorId, channels: usize) -> Self {
        let filters = Filters::new([Taps::POINT; 2], channels, 1, vec![1.0; channels]);
        Self { input, map: Map::Filters(filters) }
    }

    pub fn filters(&self) -> Option<&Filters> {
        if let Map::Filters(filters) = &self.map { Some(filters) } else { None }
    }
}

impl Source {
    pub fn copy(input: TensorId, channels: usize) -> Self {
        Self::Sum { terms: vec![Term::copy(input, channels)], bias: vec![0.0; channels] }
    }

    /// The tensor that this is an unchanged copy of.
    pub fn copied(&self) -> Option<TensorId> {
        let Self::Sum { terms, bias } = self else { return None };
        let [term] = &terms[..] else { return None };
        let filters = term.filters().filter(|filters| filters.is_diagonal())?;
        let is_plain = filters.weights.iter().all(|&it| it == 1.0)
            && bias.iter().chain(&filters.zero_points).all(|&it| it == 0.0);
        is_plain.then_some(term.input)
    }

    pub fn terms(&self) -> &[Term] {
        if let Self::Sum { terms, .. } = self { terms } else { &[] }
    }

    pub fn simd_filters(&self) -> Option<&Filters> {
        self.terms().first()?.filters().filter(|filters| filters.unit == Unit::Simd)
    }

    pub fn is_stream(&self) -> bool {
        self.terms().first().and_then(Term::filters).is_some_and(|it| it.unit == Unit::Stream)
    }

    pub fn terms_mut(&mut self) -> &mut [Term] {
        if let Self::Sum { terms, .. } = self { terms } else { &mut [] }
    }
}

impl Layer {
    /// A sum's bias as the program holds it: less what the inputs add at their zero points, with
    /// the weights as they will be rounded.
    pub fn stored_bias(&self, ty: DataType) -> Vec<f32> {
        let Source::Sum { terms, bias } = &self.source else { return Vec::new() };
        let mut offsets = vec![0.0; self.grid.extent.channels];
        for filters in
            terms.iter().filter_map(Term::filters).filter(|it| !it.zero_points.is_empty())
        {
            for (at, &weight) in filters.weights.iter().enumerate() {
                let zero = ty.round(filters.zero_points[filters.input_of(at)]);
                offsets[at / filters.filter_len()] += ty.round(weight) * zero;
            }
        }
        bias.iter().zip(offsets.iter().cycle()).map(|(bias, offset)| bias - offset).collect()
    }

    /// The tensors that the SIMD unit reads, and whose lanes it therefore cannot move.
    pub fn unmoved_reads(&self) -> impl Iterator<Item = TensorId> {
        let pooled = if let Source::Pool(pool) = &self.source { Some(pool.input) } else { None };
        self.operands().chain(pooled)
    }

    /// The tensors that its steps read.
    pub fn operands(&self) -> impl Iterator<Item = TensorId> {
        self.steps.iter().filter_map(|step| match step {
            Step::Tensor(_, operand) | Step::Gate(operand) => Some(*operand),
            _ => None,
        })
    }

    /// Changes each tensor that it reads or stores.
    pub fn rename(&mut self, new: impl Fn(TensorId) -> TensorId) {
        self.source.terms_mut().iter_mut().for_each(|term| term.input = new(term.input));
        if let Source::Pool(pool) = &mut self.source {
            pool.input = new(pool.input);
        }
        for step in &mut self.steps {
            if let Step::Tensor(_, tensor) | Step::Gate(tensor) | Step::Store(tensor) = step {
                *tensor = new(*tensor);
            }
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = TensorId> {
        self.source.terms().iter().map(|term| term.input).chain(self.unmoved_reads())
    }

    pub fn stores(&self) -> impl Iterator<Item = TensorId> {
        self.steps.iter().filter_map(|it| if let Step::Store(id) = it { Some(*id) } else { None })
    }
}

impl Network {
    pub fn add_tensor(&mut self, extent: Extent, lanes: usize, is_port: bool) -> TensorId {
        self.tensors.push(Grid::whole(extent, lanes, is_port));
        self.tensors.len() - 1
    }

    pub fn weight_count(&self) -> usize {
        let terms = self.layers.iter().flat_map(|layer| layer.source.terms());
        terms.filter_map(Term::filters).map(|filters| filters.weights.len()).sum()
    }

    /// Makes a new first layer that copies an input, and returns the copy. Nothing reads that yet.
    pub fn copy_input(&mut self, input: TensorId, origin: &str) -> TensorId {
        let Grid { extent, lanes, .. } = self.tensors[input];
        let copy = self.add_tensor(extent, lanes, false);
        let (grid, source) = (self.tensors[copy].clone(), Source::copy(input, extent.channels));
        let (origin, steps) = (origin.into(), vec![Step::Store(copy)]);
        self.layers.insert(0, Layer { origin, grid, source, steps });
        copy
    }

    /// For each tensor, the layers that read it.
    pub fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.tensors.len()];
        for (index, layer) in self.layers.iter().enumerate() {
            layer.reads().for_each(|tensor| readers[tensor].push(index));
        }
        readers.iter_mut().for_each(Vec::dedup);
        readers
    }
}
