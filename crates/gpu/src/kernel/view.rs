//! Operands that a kernel reads through the transposes, slices and broadcasts before it.

use bayplan_graph::ops::{Reshape, Source, Transpose};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Op, Size, ValueId};
use bayplan_tensor::shape::{self, Dims, Strides, permute};

use super::Selector;
use crate::shader::{Walk, Width};

/// More nodes than this in a row are computed the usual way.
const MAX_CHAIN: usize = 12;

#[derive(Clone, Debug)]
pub(super) struct View {
    /// The value whose memory is read.
    pub stored: ValueId,
    stored_shape: Vec<Size>,
    /// The nodes from there on, each with its result's shape.
    chain: Vec<(Op, Vec<Size>)>,
}

impl View {
    /// Reads `value` as it is stored.
    pub fn whole(cx: &Selector<'_>, value: ValueId) -> Self {
        let stored_shape = cx.graph.ty(value).shape.clone();
        Self { stored: cx.memory_of(value), stored_shape, chain: Vec::new() }
    }

    /// Reads what `value` is a view of.
    pub fn behind(cx: &Selector<'_>, mut value: ValueId) -> Self {
        let mut chain = Vec::new();
        while let Some((op, source)) = viewed(cx, value).filter(|_| chain.len() < MAX_CHAIN) {
            chain.insert(0, (op, cx.shape(value)));
            value = source;
        }
        Self { chain, ..Self::whole(cx, value) }
    }

    pub fn then(mut self, op: Op, shape: Vec<Size>) -> Self {
        self.chain.push((op, shape));
        self
    }

    /// No axes leave it as it is.
    pub fn transposed(mut self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let (shape, mut axes) = (permute(self.shape(), axes).to_vec(), axes.to_vec());
        // As one transpose, several that put the last axis back are seen to keep the rows.
        let is_transpose = |(op, _): &mut (Op, _)| matches!(op, Op::Transpose(_));
        while let Some((Op::Transpose(first), _)) = self.chain.pop_if(is_transpose) {
            axes = permute(&first.axes, &axes).to_vec();
        }
        self.then(Transpose { axes }.into(), shape)
    }

    pub fn shape(&self) -> &[Size] {
        self.chain.last().map_or(&self.stored_shape, |(_, shape)| shape)
    }

    /// Whether its rows are made of aligned quads, whatever the free sizes are.
    pub fn width(&self) -> Width {
        let keeps_rows = |(op, shape): &(Op, Vec<Size>)| {
            has_quads(shape)
                && match op {
                    Op::Transpose(it) => it.axes.last() == Some(&(shape.len() - 1)),
                    Op::Slice(it) => it.steps.last() == Some(&1) && has_quads(&it.starts),
                    _ => true,
                }
        };
        Width::quad_if(has_quads(&self.stored_shape) && self.chain.iter().all(keeps_rows))
    }

    /// Where its elements are, once it is broadcast to `rank` axes.
    pub fn source(&self, rank: usize, sizes: &SizeValues) -> Source {
        let mut lengths = sizes.dims(&self.stored_shape);
        let mut source = Source { start: 0, strides: shape::strides(&lengths) };
        for (op, shape) in &self.chain {
            let next = sizes.dims(shape);
            match op {
                Op::Transpose(it) => source.strides = permute(&source.strides, &it.axes),
                Op::Slice(it) => source = it.within(source, &next, sizes),
                _ => source.strides = broadcast(&lengths, &source.strides, next.len()),
            }
            lengths = next;
        }
        Source { strides: broadcast(&lengths, &source.strides, rank), ..source }
    }

    /// The walk over `outer`, and the strides of the `N` axes after those.
    pub fn split<const N: usize>(&self, outer: &[usize], sizes: &SizeValues) -> (Walk, [isize; N]) {
        let Source { start, strides } = self.source(outer.len() + N, sizes);
        (Walk::new(outer, &strides, start), std::array::from_fn(|axis| strides[outer.len() + axis]))
    }
}

/// The strided operator that makes `value`, and of what.
fn viewed(cx: &Selector<'_>, value: ValueId) -> Option<(Op, ValueId)> {
    let (op, &[source]) = cx.producer_on_gpu(value)? else { return None };
    if matches!(op, Op::Transpose(_) | Op::Slice(_) | Op::Expand(_)) {
        return Some((op.clone(), source));
    }
    // PyTorch's exporter merges the batch axes around the transpose of a stack of matrices.
    let (Op::Reshape(Reshape { shape }), (Op::Transpose(inner), &[merged])) =
        (op, cx.producer_on_gpu(source)?)
    else {
        return None;
    };
    let (Op::Reshape(_), &[stack]) = cx.producer_on_gpu(merged)? else { return None };
    let (stack_shape, axes) = (&cx.graph.ty(stack).shape, swap_of_last_two(shape.len()));
    let is_stack = inner.axes == swap_of_last_two(inner.axes.len())
        && stack_shape.last_chunk::<2>()? == cx.graph.ty(merged).shape.last_chunk()?
        && stack_shape.len() == shape.len()
        && permute(stack_shape, &axes)[..] == shape[..];
    is_stack.then(|| (Transpose { axes }.into(), stack))
}

pub(super) fn swap_of_last_two(rank: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    axes[rank.saturating_sub(2)..].reverse();
    axes
}

/// Whether the last size is a known multiple of 4.
pub(super) fn has_quads(sizes: &[Size]) -> bool {
    sizes.last().and_then(|size| size.fixed()).is_some_and(|len| len % 4 == 0)
}

fn broadcast(lengths: &Dims, strides: &Strides, rank: usize) -> Strides {
    let own = lengths.iter().zip(strides).map(|(&len, &stride)| if len == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - lengths.len()).chain(own).collect()
}
