//! The indices that the host checks for a device, whose kernels cannot fail.

use bayplan_graph::ops::{resolve_index, start_of};
use bayplan_graph::{Graph, Invalid, Op, Size, ValueId};
use bayplan_tensor::TensorView;
use bayplan_tensor::scalar::ReadScalars;

/// What an operand's elements must be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum IndexCheck {
    /// Indices along an axis of this length.
    Indices(Size),
    /// Starts of new rows in a cache of this length.
    Starts(Size),
}

impl IndexCheck {
    /// The operand of `value` that needs a check, unless a search has made it.
    pub fn of(graph: &Graph, value: ValueId) -> Option<(ValueId, Self)> {
        match graph.producer(value)? {
            (Op::Gather(gather), &[data, indices]) => {
                let len = graph.ty(data).shape[gather.axis];
                (!are_within(graph, indices, len)).then_some((indices, Self::Indices(len)))
            }
            (Op::Append(append), &[_, starts]) => Some((starts, Self::Starts(append.len))),
            (Op::UpdateCache(update), &[_, _, starts]) => Some((starts, Self::Starts(update.len))),
            _ => None,
        }
    }

    pub fn run(
        self,
        operand: TensorView<'_>,
        len_of: impl Fn(Size) -> usize,
    ) -> Result<(), Invalid> {
        (0..operand.len()).try_for_each(|at| match self {
            Self::Indices(len) => resolve_index(operand.get(at), len_of(len)).map(drop),
            Self::Starts(len) => start_of(operand, at, len_of(len)).map(drop),
        })
    }
}

/// Whether `indices` are known to be from 0 up to `len`, by how they are made.
pub fn are_within(graph: &Graph, mut indices: ValueId, len: Size) -> bool {
    while let Some((op, &[source])) = graph.producer(indices) {
        let shape = &graph.ty(source).shape;
        match op {
            Op::ArgExtreme(search) => return shape[search.axis] == len,
            Op::ArgSort(_) => return shape[shape.len() - 2] == len,
            Op::RavelAlong(ravel) => return graph.sizes().clone().product(&ravel.shape) == len,
            _ if op.is_forward_view() => indices = source,
            _ => break,
        }
    }
    false
}
