//! The operators that check indices and turn them into row-major positions.
//!
//! With them, one `Gather` and one `Scatter` serve every way of indexing.

use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::shape::{Offsets, strides};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::gather::resolve_index;
use super::typing::{exactly, has_axis, integers};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType, ensure};

/// Each row of the operand's last axis has an index for each of `lengths`, and gives one position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ravel {
    /// How many of the operand's first axes also come before `lengths` in what is indexed.
    pub batch_axes: usize,
    pub lengths: Vec<Size>,
    /// Whether a negative index counts from the end. Otherwise it is an error.
    pub from_end: bool,
}

impl Operator for Ravel {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("batch_axes", &mut self.batch_axes);
        visit("lengths", &mut self.lengths);
        visit("from_end", &mut self.from_end);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [indices] = exactly(inputs)?;
        integers(indices)?;
        has_axis(indices, self.batch_axes)?;
        cx.require_lengths(&self.lengths)?;
        let (rows, row) = indices.shape.split_at(indices.rank() - 1);
        cx.require_equal("the counts of indices and of axes", row, &[self.lengths.len().into()])?;
        Ok(TensorType { element: ElementType::I64, shape: rows.to_vec() })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let rows_per_batch: usize = output.shape()[self.batch_axes..].iter().product();
        for (row, position) in output.into_slice::<i64>()?.iter_mut().enumerate() {
            *position = (row / rows_per_batch) as i64;
            for (axis, &len) in self.lengths.iter().enumerate() {
                let (index, len) = (inputs[0].get(row * self.lengths.len() + axis), sizes.get(len));
                ensure!(self.from_end || index.to_int() >= 0, "index {index} cannot be negative");
                let index = resolve_index(index, len as usize)?;
                *position = position.wrapping_mul(len).wrapping_add(index as i64);
            }
        }
        Ok(())
    }
}

/// Each element is an index along `axis` of `shape`. Along the other axes, it indexes its own place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RavelAlong {
    pub axis: usize,
    /// The shape of a tensor that exists, and so is within the limits.
    pub shape: Vec<Size>,
}

impl Operator for RavelAlong {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("shape", &mut self.shape);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let ([indices], rank) = (exactly(inputs)?, self.shape.len());
        integers(indices)?;
        ensure!(indices.rank() == rank, "the indices {indices} must have {rank} axes");
        has_axis(indices, self.axis)?;
        cx.require_lengths(&self.shape)?;
        for axis in (0..rank).filter(|&axis| axis != self.axis) {
            let (len, used) = (self.shape[axis], indices.shape[axis]);
            cx.require("the length of an axis that is not indexed", len, Relation::AtLeast, used)?;
        }
        Ok(indices.with_element(ElementType::I64))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (indices, shape) = (inputs[0], sizes.dims(&self.shape));
        let mut strides = strides(&shape);
        let step = std::mem::take(&mut strides[self.axis]) as usize;
        let starts = Offsets::new(indices.shape(), &strides, 0).enumerate();
        for (position, (at, start)) in output.into_slice::<i64>()?.iter_mut().zip(starts) {
            *position = (start + resolve_index(indices.get(at), shape[self.axis])? * step) as i64;
        }
        Ok(())
    }
}
