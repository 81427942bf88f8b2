//! Values of the graph that no layer computes yet, so that later nodes can still join them.

use bayplan_graph::Origin;
use bayplan_tensor::shape::{Dims, Offsets, permute, strides};

use crate::compiler::grid::Extent;
use crate::compiler::network::{Map, Source, Step, TensorId, Term};

/// A shape, and which of its axes goes along the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub shape: Dims,
    /// Whether that is axis 1, as in NCHW, rather than the last.
    is_planar: bool,
}

impl Frame {
    pub fn new(shape: Dims, is_planar: bool) -> Self {
        Self { shape, is_planar: is_planar && shape.len() > 2 }
    }

    pub fn is_planar(&self) -> bool {
        self.is_planar
    }

    pub fn channel_axis(&self) -> usize {
        if self.is_planar { 1 } else { self.shape.len().saturating_sub(1) }
    }

    /// The axes in the order in which they are stored.
    fn order(&self) -> Vec<usize> {
        let mut axes: Vec<_> = (0..self.shape.len()).collect();
        axes.sort_by_key(|&axis| axis == self.channel_axis());
        axes
    }

    pub fn extent(&self) -> Extent {
        let [images, height, width, channels] = match permute(&self.shape, &self.order())[..] {
            [] => [1; 4],
            [channels] => [1, 1, 1, channels],
            [images, channels] => [images, 1, 1, channels],
            [images, ref rows @ .., width, channels] => {
                [images, rows.iter().product(), width, channels]
            }
        };
        Extent { images, height, width, channels }
    }

    /// For each stored element, its offset in a tensor with these strides.
    pub fn offsets(&self, strides: &[isize]) -> Offsets {
        let order = self.order();
        Offsets::new(&permute(&self.shape, &order), &permute(strides, &order), 0)
    }

    /// For each stored element, its position in row-major order.
    pub fn positions(&self) -> Offsets {
        self.offsets(&strides(&self.shape))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Pending {
    pub origin: Origin,
    pub frame: Frame,
    pub source: Source,
    pub steps: Vec<Step>,
}

impl Pending {
    pub fn stored(origin: Origin, frame: Frame, tensor: TensorId) -> Self {
        let source = Source::copy(tensor, frame.extent().channels);
        Self { origin, frame, source, steps: Vec::new() }
    }

    pub fn as_stored(&self) -> Option<TensorId> {
        self.source.copied().filter(|_| self.steps.is_empty())
    }

    /// Whether more terms can be added to it.
    pub fn is_sum(&self) -> bool {
        self.steps.is_empty() && matches!(self.source, Source::Sum { .. })
    }

    /// Whether each of its elements is a sum of single elements, so that it can be moved about.
    pub fn is_movable(&self) -> bool {
        let mut filters = self.source.terms().iter().filter_map(|term| term.filters());
        self.is_sum() && filters.all(|filters| filters.is_diagonal())
    }

    /// The tensor whose elements this only moves and scales, and the source of each of its own.
    #[expect(clippy::type_complexity, reason = "it is that of `Map::Shuffle`")]
    pub fn as_shuffle(&self) -> Option<(TensorId, &[Option<(u32, f32)>])> {
        let Source::Sum { terms, bias } = &self.source else { return None };
        let [Term { input, map: Map::Shuffle(sources) }] = &terms[..] else { return None };
        (self.steps.is_empty() && bias.iter().all(|&it| it == 0.0)).then_some((*input, sources))
    }
}
