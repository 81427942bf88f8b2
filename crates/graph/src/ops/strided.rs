//! The operators that only read their operand with other strides: reshape, transpose, slice,
//! expand.

use bayplan_tensor::shape::{self, Offsets, Strides, element_bytes, permute};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Op, Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType, ensure};

/// Where in the operand the result's first element is, and how far each axis of the result steps.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub start: usize,
    pub strides: Strides,
}

impl Source {
    fn copy(self, input: TensorView<'_>, mut output: TensorViewMut<'_>) -> Result<(), Invalid> {
        let width = element_bytes(input.element_type());
        let offsets = Offsets::new(output.shape(), &self.strides, self.start);
        for (element, offset) in output.as_mut_bytes().chunks_exact_mut(width).zip(offsets) {
            element.copy_from_slice(&input.as_bytes()[offset * width..][..width]);
        }
        Ok(())
    }
}

impl Op {
    /// How a strided operator reads an operand of shape `from` for a result of shape `to`.
    pub fn source(&self, from: &[usize], to: &[usize], sizes: &SizeValues) -> Option<Source> {
        match self {
            Self::Reshape(_) => Some(Source { start: 0, strides: shape::strides(to) }),
            Self::Transpose(transpose) => Some(transpose.source(from)),
            Self::Slice(slice) => Some(slice.source(from, to, sizes)),
            Self::Expand(_) => Some(Expand::source(from, to)),
            _ => None,
        }
    }
}

/// The same elements in the same order. Back ends make this a view.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reshape {
    pub shape: Vec<Size>,
}

impl Operator for Reshape {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("shape", &mut self.shape);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        cx.require_lengths(&self.shape)?;
        let (before, after) = (cx.sizes.product(&x.shape), cx.sizes.product(&self.shape));
        cx.require("the element counts before and after", before, Relation::Equal, after)?;
        Ok(x.with_shape(self.shape.clone()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        output.as_mut_bytes().copy_from_slice(inputs[0].as_bytes());
        Ok(())
    }
}

/// Axis `i` of the result is axis `axes[i]` of the operand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transpose {
    pub axes: Vec<usize>,
}

impl Transpose {
    pub fn is_permutation(axes: &[usize], rank: usize) -> bool {
        axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis))
    }

    /// The order that undoes `axes`.
    pub fn inverse(axes: &[usize]) -> Vec<usize> {
        let mut inverse: Vec<usize> = (0..axes.len()).collect();
        inverse.sort_by_key(|&position| axes[position]);
        inverse
    }

    fn source(&self, from: &[usize]) -> Source {
        Source { start: 0, strides: permute(&shape::strides(from), &self.axes) }
    }
}

impl Transpose {
    /// Moves the last axis to axis 1.
    pub fn channels_first(rank: usize) -> Self {
        Self { axes: [0, rank - 1].into_iter().chain(1..rank - 1).collect() }
    }

    pub fn is_channels_first(&self) -> bool {
        self.axes.len() >= 2 && *self == Self::channels_first(self.axes.len())
    }
}

impl Operator for Transpose {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axes", &mut self.axes);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        let axes = &self.axes;
        ensure!(Self::is_permutation(axes, x.rank()), "{axes:?} is no order of the axes of {x}");
        Ok(x.with_shape(permute(&x.shape, axes).to_vec()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        self.source(inputs[0].shape()).copy(inputs[0], output)
    }
}

/// Takes `shape[i]` elements along each axis. Where any of that is free, whoever builds it keeps
/// them inside the operand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    pub starts: Vec<Size>,
    pub steps: Vec<i64>,
    pub shape: Vec<Size>,
}

impl Slice {
    /// The slice that takes everything.
    pub fn whole(shape: &[Size]) -> Self {
        let rank = shape.len();
        Self { starts: vec![Size::ZERO; rank], steps: vec![1; rank], shape: shape.to_vec() }
    }

    fn source(&self, from: &[usize], to: &[usize], sizes: &SizeValues) -> Source {
        self.within(Source { start: 0, strides: shape::strides(from) }, to, sizes)
    }

    /// The slice, of shape `to`, of what `source` reads.
    pub fn within(&self, mut source: Source, to: &[usize], sizes: &SizeValues) -> Source {
        for (axis, stride) in source.strides.iter_mut().enumerate() {
            let skipped = sizes.get(self.starts[axis]) as isize * *stride;
            source.start = source.start.wrapping_add_signed(skipped);
            // A step that is never taken may be large enough to overflow.
            *stride *= if to[axis] > 1 { self.steps[axis] as isize } else { 0 };
        }
        source
    }
}

impl Operator for Slice {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("starts", &mut self.starts);
        visit("steps", &mut self.steps);
        visit("shape", &mut self.shape);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        let lengths = [self.starts.len(), self.steps.len(), self.shape.len()];
        ensure!(lengths == [x.rank(); 3], "a slice of {x} must describe each of its axes");
        // A slice of a constant is folded before any requirement is checked.
        for (axis, &len) in x.shape.iter().enumerate() {
            if let [Size::Fixed(len), Size::Fixed(first), Size::Fixed(count @ 1..)] =
                [len, self.starts[axis], self.shape[axis]]
            {
                let last = i128::from(first) + i128::from(count - 1) * i128::from(self.steps[axis]);
                let is_inside = [first.into(), last].iter().all(|at| (0..len.into()).contains(at));
                ensure!(is_inside, "elements {first} to {last} of axis {axis} are not all in {x}");
            }
        }
        cx.require_lengths(&self.shape)?;
        Ok(x.with_shape(self.shape.clone()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        self.source(inputs[0].shape(), output.shape(), sizes).copy(inputs[0], output)
    }
}

/// Broadcasts the operand and `shape` together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expand {
    pub shape: Vec<Size>,
}

impl Expand {
    fn source(from: &[usize], to: &[usize]) -> Source {
        Source { start: 0, strides: shape::broadcast_strides(from, to) }
    }
}

impl Operator for Expand {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("shape", &mut self.shape);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        cx.require_lengths(&self.shape)?;
        Ok(x.with_shape(cx.broadcast(&x.shape, &self.shape)?))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        Self::source(inputs[0].shape(), output.shape()).copy(inputs[0], output)
    }
}
