//! Gather: picks slices along one axis by index. Negative indices count from the end.

use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{around, exactly, has_axis};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gather {
    pub axis: usize,
}

impl Operator for Gather {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [data, indices] = exactly(inputs)?;
        has_axis(data, self.axis)?;
        ensure!(indices.element.is_integer(), "the indices must be integers, but are {indices}");
        let (before, after) = (&data.shape[..self.axis], &data.shape[self.axis + 1..]);
        Ok(data.with_shape([before, &indices.shape, after].concat()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (data, indices) = (inputs[0], inputs[1]);
        let (_, len, inner) = around(data.shape(), self.axis);
        let (width, count) = (inner * element_bytes(data.element_type()), indices.len());
        for (position, slice) in output.as_mut_bytes().chunks_exact_mut(width).enumerate() {
            let (index, end) = (indices.get(position % count).to_int(), len as i128);
            ensure!(
                (-end..end).contains(&index),
                "index {index} is out of range for an axis of length {len}"
            );
            let picked =
                position / count * len + (if index < 0 { index + end } else { index }) as usize;
            slice.copy_from_slice(&data.as_bytes()[picked * width..][..width]);
        }
        Ok(())
    }
}
