//! Steps between `f32` and 8-bit codes whose scale and zero point are known at compile time.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element};
use super::{Operator, Quantize, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

/// The code `q` stands for `(q - zero) * scale`, in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grid {
    pub scale: f64,
    pub zero: f64,
    pub signed: bool,
}

impl Grid {
    pub fn element(self) -> ElementType {
        if self.signed { ElementType::I8 } else { ElementType::U8 }
    }

    pub fn value(self, code: f64) -> f32 {
        (code as f32 - self.zero as f32) * self.scale as f32
    }

    /// As [`Quantize`] gives it.
    pub fn code(self, value: f64) -> f32 {
        let [low, high] = Quantize { signed: self.signed }.range().map(|end| end as f32);
        let code = (value as f32 / self.scale as f32).round_ties_even() + self.zero as f32;
        if code.is_nan() { 0.0 } else { code.clamp(low, high) }
    }

    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("scale", &mut self.scale);
        visit("zero", &mut self.zero);
        visit("signed", &mut self.signed);
    }
}

/// The numbers that codes stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dequantize(pub Grid);

impl Operator for Dequantize {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.0.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [codes] = exactly(inputs)?;
        has_element(codes, self.0.element())?;
        Ok(codes.with_element(ElementType::F32))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let value = |index| self.0.value(inputs[0].get(index).to_f64());
        output.fill((0..inputs[0].len()).map(|index| Scalar::Float(value(index).into())));
        Ok(())
    }
}

/// The nearest codes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requantize(pub Grid);

impl Operator for Requantize {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.0.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_element(x, ElementType::F32)?;
        Ok(x.with_element(self.0.element()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let code = |index| self.0.code(inputs[0].get(index).to_f64());
        output.fill((0..inputs[0].len()).map(|index| Scalar::Float(code(index).into())));
        Ok(())
    }
}
