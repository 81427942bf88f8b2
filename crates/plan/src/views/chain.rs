//! Operands that a kernel reads through the transposes, slices, broadcasts and reshapes before it.
//!
//! Whether a reshape can be expressed by strides depends on the lengths, so it is decided in each
//! run. Where one cannot, the view so far is copied into scratch.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Op, Size, ValueId};
use bayplan_tensor::shape::{self, Dims, Strides, permute};

use super::{DeviceGraph, MAX_CHAIN, swap_of_last_two};

/// The nodes between a stored value and an operand, each with its result's shape.
#[derive(Debug, Default)]
pub struct Chain(Vec<(Op, Vec<Size>)>);

impl Chain {
    /// The stored value that `operand` is a view of, and the way from there.
    pub fn behind(graph: &Graph, operand: ValueId) -> (ValueId, Self) {
        Self::through(graph, operand, |_| true)
    }

    /// The same among a device's nodes.
    pub fn on_device(cx: DeviceGraph<'_>, operand: ValueId) -> (ValueId, Self) {
        Self::through(cx.graph, operand, |value| cx.producer_on_device(value).is_some())
    }

    fn through(
        graph: &Graph,
        mut operand: ValueId,
        is_open: impl Fn(ValueId) -> bool,
    ) -> (ValueId, Self) {
        let mut nodes = Vec::new();
        while let Some((op, &[source])) = graph.producer(operand)
            && is_open(operand)
            && nodes.len() < MAX_CHAIN
            && op.is_forward_view()
        {
            nodes.insert(0, (op.clone(), graph.ty(operand).shape.clone()));
            operand = source;
        }
        (operand, Self(nodes))
    }

    /// The nodes from the stored value on, each with its result's shape.
    pub fn nodes(&self) -> &[(Op, Vec<Size>)] {
        &self.0
    }

    /// The most copies that [`follow`](Self::follow) can ask for, whatever the free sizes are.
    pub fn most_copies<'a>(&'a self, mut before: &'a [Size]) -> usize {
        let (mut copies, mut is_whole, mut may_be_regrouped) = (0, true, false);
        for (op, shape) in &self.0 {
            let may_copy = match op {
                Op::Reshape(_) if is_whole || !may_be_regrouped && splits(before, shape) => false,
                Op::Reshape(_) => {
                    may_be_regrouped = true;
                    shape.len() < 2 || shape.last_chunk::<2>() != before.last_chunk()
                }
                Op::Transpose(it)
                    if shape.len() > 1 && it.axes == swap_of_last_two(shape.len()) =>
                {
                    false
                }
                _ => std::mem::take(&mut may_be_regrouped),
            };
            is_whole &= matches!(op, Op::Reshape(_));
            (copies, before) = (copies + usize::from(may_copy), shape);
        }
        copies
    }

    /// Follows the chain from a value of shape `stored`. `copy` is told of each view that must be
    /// copied, after which the result refers to that copy.
    pub fn follow(
        &self,
        stored: &[usize],
        sizes: &SizeValues,
        mut copy: impl FnMut(&Addressing),
    ) -> Addressing {
        let mut view = Addressing::whole(stored);
        for (op, shape) in &self.0 {
            let shape = sizes.dims(shape);
            view = view.then(op, &shape, sizes).unwrap_or_else(|| {
                copy(&view);
                let whole = Addressing::whole(&view.shape);
                whole.then(op, &shape, sizes).expect("any view of a whole tensor has strides")
            });
        }
        view
    }

    /// The operand's shape, and the bytes of scratch that [`resolve`](Self::resolve) needs.
    pub fn measure<T>(&self, stored: &[usize], sizes: &SizeValues) -> (Dims, usize) {
        let mut bytes = 0;
        let view = self.follow(stored, sizes, |view| bytes += view.bytes::<T>());
        (view.shape, bytes)
    }

    /// The memory that the operand is in, and where in that its elements are.
    ///
    /// `copy` writes the elements at some offsets to contiguous memory, which is taken from the front
    /// of `scratch`.
    pub fn resolve<'a, T: bytemuck::Pod>(
        &self,
        (mut data, stored): (&'a [T], &[usize]),
        sizes: &SizeValues,
        scratch: &mut &'a mut [u8],
        copy: impl Fn(&[T], &Addressing, &mut [T]),
    ) -> (&'a [T], Addressing) {
        let view = self.follow(stored, sizes, |view| {
            let target = scratch.split_off_mut(..view.bytes::<T>()).expect("it was measured");
            let target = &mut bytemuck::cast_slice_mut(target)[..view.shape.iter().product()];
            copy(data, view, target);
            data = target;
        });
        (data, view)
    }
}

/// Whether a reshape only adds or drops axes of length 1, and splits the last of the others.
fn splits(from: &[Size], to: &[Size]) -> bool {
    let [from, to] =
        [from, to].map(|shape| Vec::from_iter(shape.iter().filter(|&&len| len != Size::ONE)));
    to.starts_with(&from[..from.len().saturating_sub(1)])
}

/// Where the elements of a tensor are in the memory of another.
#[derive(Clone, Copy, Debug)]
pub struct Addressing {
    pub shape: Dims,
    pub start: usize,
    /// The axes as they lie in memory. They are those of `shape`, or else hold the same matrices in
    /// other groups, as when heads that share their keys are put in one row.
    pub lengths: Dims,
    pub strides: Strides,
}

impl Addressing {
    fn whole(shape: &[usize]) -> Self {
        Self::new(shape, 0, shape::strides(shape))
    }

    fn new(shape: &[usize], start: usize, strides: Strides) -> Self {
        let shape: Dims = shape.iter().copied().collect();
        Self { shape, start, lengths: shape, strides }
    }

    fn bytes<T>(&self) -> usize {
        let bytes = self.shape.iter().product::<usize>() * size_of::<T>();
        bytes.next_multiple_of(bayplan_memory::ALIGNMENT)
    }

    /// The view of `op`'s result, which has `shape`, if strides can express it.
    fn then(mut self, op: &Op, shape: &Dims, sizes: &SizeValues) -> Option<Self> {
        if shape.contains(&0) {
            return Some(Self::whole(shape));
        }
        let is_regrouped = self.lengths != self.shape;
        let strides = match op {
            Op::Reshape(_) => match self.reshaped_strides(shape) {
                Some(strides) => strides,
                None => {
                    let matrix = shape.last_chunk::<2>()?;
                    return (self.lengths.last_chunk() == Some(matrix))
                        .then_some(Self { shape: *shape, ..self });
                }
            },
            Op::Transpose(transpose) if is_regrouped => {
                let (rank, last) = (shape.len(), self.lengths.len() - 1);
                let mut axes = transpose.axes.iter().enumerate().take(rank - 2);
                (axes.all(|(to, &from)| to == from) && transpose.axes[rank - 1] == rank - 2)
                    .then_some(())?;
                self.lengths.swap(last - 1, last);
                self.strides.swap(last - 1, last);
                return Some(Self { shape: *shape, ..self });
            }
            _ if is_regrouped => return None,
            Op::Transpose(transpose) => permute(&self.strides, &transpose.axes),
            Op::Slice(slice) => {
                for (axis, stride) in self.strides.iter_mut().enumerate() {
                    self.start += sizes.get(slice.starts[axis]) as usize * *stride as usize;
                    // A step may be as large as it likes where it is never taken.
                    *stride *= if shape[axis] > 1 { slice.steps[axis] as isize } else { 0 };
                }
                self.strides
            }
            _ => {
                let own = self
                    .shape
                    .iter()
                    .zip(self.strides)
                    .map(|(&len, stride)| if len == 1 { 0 } else { stride });
                std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own).collect()
            }
        };
        Some(Self::new(shape, self.start, strides))
    }

    fn reshaped_strides(&self, shape: &[usize]) -> Option<Strides> {
        let axes = self.lengths.into_iter().zip(self.strides).filter(|&(len, _)| len > 1);
        let (mut axes, mut strides) = (axes.rev(), shape::strides(shape));
        // What is left of the axes that were merged so far.
        let (mut left, mut stride) = (1, 1);
        for (&len, own) in shape.iter().zip(&mut strides).rev() {
            while left % len != 0 {
                let (next_len, next_stride) = axes.next()?;
                if left == 1 {
                    stride = next_stride;
                }
                (next_stride == stride * left as isize).then(|| left *= next_len)?;
            }
            (*own, left, stride) = (stride, left / len, stride * len as isize);
        }
        Some(strides)
    }
}
