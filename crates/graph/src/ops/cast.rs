//! The operators that change the element type.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// Keeps the values. Floats round towards zero to integers, and integers wrap.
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
        // Whole weights are rounded this way, which one number at a time would take seconds.
        match (inputs[0].element_type(), self.to) {
            (ElementType::F32, ElementType::F16) => {
                output.into_slice::<f16>()?.convert_from_f32_slice(inputs[0].as_slice()?)
            }
            (ElementType::F32, ElementType::BF16) => {
                output.into_slice::<bf16>()?.convert_from_f32_slice(inputs[0].as_slice()?)
            }
            _ => output.fill((0..inputs[0].len()).map(|index| inputs[0].get(index))),
        }
        Ok(())
    }
}

/// Keeps the bits. It cannot make a `bool`, for which most bits are invalid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitCast {
    pub to: ElementType,
}

impl Default for BitCast {
    fn default() -> Self {
        Self { to: ElementType::F32 }
    }
}

impl Operator for BitCast {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("to", &mut self.to);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let ([x], to) = (exactly(inputs)?, self.to);
        ensure!(
            to.bits() == x.element.bits() && to != ElementType::Bool,
            "the bits of {x} cannot be read as {to}"
        );
        Ok(x.with_element(to))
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
