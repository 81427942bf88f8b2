//! ScaledMatMul: a product of 8-bit integers whose sums become `f32` at once.

use bayplan_tensor::scalar::{ReadScalars, Scalar};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element, lengths};
use super::{Epilogue, IntegerMatMul, Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// Each sum of an [`IntegerMatMul`] times the unit that it counts in, and then the epilogue.
///
/// The operands are the two factors, the epilogue's, the two zero points, and a vector of one unit
/// for all columns or for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScaledMatMul {
    pub epilogue: Epilogue,
}

impl ScaledMatMul {
    /// The position of the first zero point among a node's operands.
    pub fn zeros_position(&self) -> usize {
        2 + usize::from(self.epilogue.bias) + usize::from(self.epilogue.residual)
    }
}

impl Operator for ScaledMatMul {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.epilogue.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let zeros = self.zeros_position();
        ensure!(
            inputs.len() == zeros + 3,
            "expected {} operands, found {}",
            zeros + 3,
            inputs.len()
        );
        let [lhs_zero, rhs_zero, units] = exactly(&inputs[zeros..])?;
        let sums = IntegerMatMul.infer(&[inputs[0], inputs[1], lhs_zero, rhs_zero], cx)?;
        for floats in inputs[2..zeros].iter().chain([&units]) {
            has_element(floats, ElementType::F32)?;
        }
        cx.broadcast_to(&lengths::<1>(units)?, &sums.shape)?;
        self.epilogue.infer(inputs, sums.with_element(ElementType::F32), cx)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let zeros = self.zeros_position();
        let (factors, units) =
            ([inputs[0], inputs[1], inputs[zeros], inputs[zeros + 1]], inputs[zeros + 2]);
        let scaled =
            IntegerMatMul::sums(&factors, output.shape()).enumerate().map(|(index, sum)| {
                let unit = units.get(index % units.len()).to_f64() as f32;
                Scalar::Float((sum as f32 * unit).into())
            });
        self.epilogue.store(scaled, inputs, output);
        Ok(())
    }
}
