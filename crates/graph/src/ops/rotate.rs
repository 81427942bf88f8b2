//! Rotate: moves the first elements of each row to its end.

use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rotate {
    /// How many elements move. The rows have a fixed, greater length.
    pub by: usize,
}

impl Operator for Rotate {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("by", &mut self.by);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        let width = x.shape.last().and_then(|len| len.fixed());
        ensure!(width > Some(self.by), "the rows of {x} cannot be rotated by {}", self.by);
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, bytes) = (inputs[0], element_bytes(inputs[0].element_type()));
        let (width, moved) = (x.shape()[x.shape().len() - 1] * bytes, self.by * bytes);
        let rows = x.as_bytes().chunks_exact(width);
        for (from, to) in rows.zip(output.as_mut_bytes().chunks_exact_mut(width)) {
            to[..width - moved].copy_from_slice(&from[moved..]);
            to[width - moved..].copy_from_slice(&from[..moved]);
        }
        Ok(())
    }
}
