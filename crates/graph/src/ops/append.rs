//! Append: writes rows at the end of an output, whose memory already holds the earlier ones.

use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// Only [`append_in_place`](crate::passes::append_in_place) makes it, for a back end that computes
/// outputs in the caller's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Append {
    pub shape: Vec<Size>,
}

impl Append {
    pub fn write(rows: TensorView<'_>, mut output: TensorViewMut<'_>) {
        let (rows, all) = (rows.as_bytes(), output.as_mut_bytes());
        let kept = all.len() - rows.len();
        all[kept..].copy_from_slice(rows);
    }
}

impl Operator for Append {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("shape", &mut self.shape);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [rows] = exactly(inputs)?;
        ensure!(rows.rank() == self.shape.len(), "{rows} must have the rank of the result");
        Ok(rows.with_shape(self.shape.clone()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        Self::write(inputs[0], output);
        Ok(())
    }
}
