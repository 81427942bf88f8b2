//! Operands that a device's kernel reads through the transposes, slices and broadcasts before it.

use bayplan_graph::ops::{Reshape, Source, Transpose};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Op, Size, TensorType, ValueId};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::{self, Dims, Strides, element_bytes, permute};

use super::{MAX_CHAIN, Readers};

/// A graph, and which of its nodes a device computes.
#[derive(Clone, Copy, Debug)]
pub struct DeviceGraph<'a> {
    pub graph: &'a Graph,
    /// For each value, or empty before that is decided.
    pub on_device: &'a [bool],
    pub readers: &'a Readers,
    /// For each value, whether it is stored as `f16` though it is `f32`. It is empty like `on_device`.
    pub halves: &'a [bool],
    /// See [`Device::binding_bytes`](crate::Device::binding_bytes).
    pub binding_bytes: usize,
}

impl<'a> DeviceGraph<'a> {
    /// The value whose memory `value` is: itself, unless it is a reshape on the device.
    pub fn memory_of(self, mut value: ValueId) -> ValueId {
        while let Some((Op::Reshape(_), &[source])) = self.producer_on_device(value) {
            value = source;
        }
        value
    }

    /// The value whose memory a kernel reads for `value`, and the type of the elements there. A cast
    /// between two values that are both stored as `f16` would only copy.
    pub fn storage_of(self, value: ValueId) -> (ValueId, ElementType) {
        let (mut value, element) = (self.memory_of(value), self.stored_element(value));
        while let Some((Op::Cast(_), &[source])) = self.producer_on_device(value)
            && [element, self.stored_element(source)] == [ElementType::F16; 2]
        {
            value = self.memory_of(source);
        }
        (value, element)
    }

    pub fn stored_element(self, value: ValueId) -> ElementType {
        let is_half = self.halves.get(self.memory_of(value).index()) == Some(&true);
        if is_half { ElementType::F16 } else { self.graph.ty(value).element }
    }

    /// Whether `value` is a cache that the device appends to in place.
    pub fn is_cache(self, value: ValueId) -> bool {
        matches!(self.producer_on_device(value), Some((Op::Append(_), _)))
    }

    /// The operator that computes `value` and its operands, if a kernel may read through that node.
    /// The device must have it. One that is known to take an operand in parts stays a step of its
    /// own, since only that is known to be possible.
    pub fn producer_on_device(self, value: ValueId) -> Option<(&'a Op, &'a [ValueId])> {
        let fits = |&operand: &ValueId| {
            self.graph.as_constant(operand).is_some()
                || least_bytes(self.graph.ty(operand)) <= self.binding_bytes
        };
        self.graph.producer(value).filter(|(op, operands)| {
            self.on_device.get(value.index()) == Some(&true)
                && (matches!(op, Op::Reshape(_) | Op::Append(_)) || operands.iter().all(fits))
        })
    }
}

/// The bytes of a tensor whose free axes have one element each.
pub fn least_bytes(ty: &TensorType) -> usize {
    let fixed = ty.shape.iter().filter_map(|len| len.fixed());
    fixed.fold(element_bytes(ty.element), usize::saturating_mul)
}

/// An operand that strides can express whatever the sizes are, so reading it never takes a copy.
#[derive(Clone, Debug)]
pub struct View {
    /// The value whose memory is read.
    pub stored: ValueId,
    stored_shape: Vec<Size>,
    /// The nodes from there on, each with its result's shape.
    chain: Vec<(Op, Vec<Size>)>,
}

impl View {
    /// Reads `value` as it is stored.
    fn whole(cx: DeviceGraph<'_>, value: ValueId) -> Self {
        let stored_shape = cx.graph.ty(value).shape.clone();
        Self { stored: cx.memory_of(value), stored_shape, chain: Vec::new() }
    }

    /// Reads what `value` is a view of.
    pub fn behind<'a>(cx: impl Into<DeviceGraph<'a>>, mut value: ValueId) -> Self {
        let (cx, mut chain) = (cx.into(), Vec::new());
        while let Some((op, source)) = viewed(cx, value).filter(|_| chain.len() < MAX_CHAIN) {
            chain.insert(0, (op, cx.graph.ty(value).shape.clone()));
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

    /// The shape under which the stored value is read.
    pub fn stored_shape(&self) -> &[Size] {
        &self.stored_shape
    }

    /// The nodes from the stored value on, each with its result's shape.
    pub fn nodes(&self) -> &[(Op, Vec<Size>)] {
        &self.chain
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
}

/// The strided operator that makes `value`, and of what.
fn viewed(cx: DeviceGraph<'_>, value: ValueId) -> Option<(Op, ValueId)> {
    let (op, &[source]) = cx.producer_on_device(value)? else { return None };
    if matches!(op, Op::Transpose(_) | Op::Slice(_) | Op::Expand(_)) {
        return Some((op.clone(), source));
    }
    // PyTorch's exporter merges the batch axes around the transpose of a stack of matrices.
    let (Op::Reshape(Reshape { shape }), (Op::Transpose(inner), &[merged])) =
        (op, cx.producer_on_device(source)?)
    else {
        return None;
    };
    let (Op::Reshape(_), &[stack]) = cx.producer_on_device(merged)? else { return None };
    let (stack_shape, axes) = (&cx.graph.ty(stack).shape, swap_of_last_two(shape.len()));
    let is_stack = inner.axes == swap_of_last_two(inner.axes.len())
        && stack_shape.last_chunk::<2>()? == cx.graph.ty(merged).shape.last_chunk()?
        && stack_shape.len() == shape.len()
        && permute(stack_shape, &axes)[..] == shape[..];
    is_stack.then(|| (Transpose { axes }.into(), stack))
}

/// The axes of the transpose of each matrix in a stack.
pub fn swap_of_last_two(rank: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    axes[rank.saturating_sub(2)..].reverse();
    axes
}

fn broadcast(lengths: &Dims, strides: &Strides, rank: usize) -> Strides {
    let own = lengths.iter().zip(strides).map(|(&len, &stride)| if len == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - lengths.len()).chain(own).collect()
}
