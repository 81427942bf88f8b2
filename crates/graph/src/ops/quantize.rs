//! The two halves of dynamic quantisation, each of which stands for several primitives.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element, lengths};
use super::{Operator, Reduction, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

/// The least and the greatest of some `f32`, as a vector of two.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extremes;

impl Operator for Extremes {
    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_element(x, ElementType::F32)?;
        Ok(TensorType::fixed(ElementType::F32, &[2]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let values = || (0..inputs[0].len()).map(|index| inputs[0].get(index));
        let reductions = [Reduction::Min, Reduction::Max].into_iter();
        output.fill(reductions.filter_map(|it| it.apply(ElementType::F32, values())));
        Ok(())
    }
}

/// `round(x / scale) + zero`, limited to the range of `u8` or `i8`. NaN gives 0.
///
/// The operands are those three, all `f32`. The scale and the zero point have no axes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantize {
    pub signed: bool,
}

impl Quantize {
    /// The least and the greatest code.
    pub fn range(self) -> [f64; 2] {
        if self.signed { [-128.0, 127.0] } else { [0.0, 255.0] }
    }
}

impl Operator for Quantize {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("signed", &mut self.signed);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, scale, zero] = exactly(inputs)?;
        inputs.iter().try_for_each(|ty| has_element(ty, ElementType::F32))?;
        lengths::<0>(scale).and(lengths::<0>(zero))?;
        Ok(x.with_element(if self.signed { ElementType::I8 } else { ElementType::U8 }))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let float = |operand: usize, index| inputs[operand].get(index).to_f64() as f32;
        let ([low, high], scale, zero) = (self.range(), float(1, 0), float(2, 0));
        output.fill((0..inputs[0].len()).map(|index| {
            let code = (float(0, index) / scale).round_ties_even() + zero;
            Scalar::Float(f64::from(code).clamp(low, high))
        }));
        Ok(())
    }
}
