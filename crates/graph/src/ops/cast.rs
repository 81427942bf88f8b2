//! Cast: changes the element type. Floats round towards zero to integers, and integers wrap.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cast {
    pub to: ElementType,
}

impl Default for Cast {
    fn default() -> Self {
        Self { to: ElementType::F32 }
    }
}

impl Operator for Cast {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("to", &mut self.to);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        Ok(x.with_element(self.to))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        output.fill((0..inputs[0].len()).map(|index| inputs[0].get(index)));
        Ok(())
    }
}
