//! Encode: rounds floats to the codes of a float type of eight bits or fewer.

use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::small::Minifloat;
use bayplan_tensor::{ElementType, SmallType, TensorView, TensorViewMut};

use super::typing::{exactly, floats};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// How a number becomes a power of two. The other types round to the nearest, and ties to even.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Rounding {
    #[default]
    Up,
    Down,
    /// Ties go up.
    Nearest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encode {
    pub to: SmallType,
    /// Whether what is out of range gives the nearest finite number, and not infinity or NaN.
    pub saturates: bool,
    pub rounding: Rounding,
}

impl Default for Encode {
    fn default() -> Self {
        Self { to: SmallType::F8E4M3Fn, saturates: true, rounding: Rounding::Up }
    }
}

impl Encode {
    fn code(self, value: f64) -> u8 {
        let Some(float) = Minifloat::of(self.to) else { return self.power_of_two(value) };
        let sign_bit = 1 << (self.to.bits() - 1);
        let sign = if value.is_sign_negative() { sign_bit } else { 0 };
        if value.is_nan() {
            return float.nan.map_or(sign_bit, |nan| nan | sign);
        }
        let exponent = exponent_of(value).clamp(1 - float.bias, 99);
        let steps = (value.abs() * 2_f64.powi(float.mantissa_bits - exponent)).round_ties_even();
        let magnitude = steps + f64::from((exponent + float.bias - 1) << float.mantissa_bits);
        if magnitude > float.largest.into() {
            let beyond = float.infinity.or(float.nan).filter(|_| !self.saturates);
            return beyond.unwrap_or(float.largest) | sign;
        }
        if magnitude == 0.0 && float.nan == Some(sign_bit) { 0 } else { magnitude as u8 | sign }
    }

    fn power_of_two(self, value: f64) -> u8 {
        let fraction = value.abs() / 2_f64.powi(exponent_of(value).max(-999));
        let is_raised = match self.rounding {
            Rounding::Up => fraction > 1.0,
            Rounding::Down => false,
            Rounding::Nearest => fraction >= 1.5,
        };
        match exponent_of(value) + 127 + i32::from(is_raised) {
            code if (0..255).contains(&code) => code as u8,
            code if self.saturates && !value.is_nan() => code.clamp(0, 254) as u8,
            _ => u8::MAX,
        }
    }
}

fn exponent_of(value: f64) -> i32 {
    (value.abs().to_bits() >> 52) as i32 - 1023
}

impl Operator for Encode {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("to", &mut self.to);
        visit("saturates", &mut self.saturates);
        visit("rounding", &mut self.rounding);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        floats(x)?;
        ensure!(self.to.integer_range().is_none(), "{} is no float type", self.to);
        Ok(x.with_element(ElementType::U8))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        for (index, code) in output.as_mut_bytes().iter_mut().enumerate() {
            *code = self.code(inputs[0].get(index).to_f64());
        }
        Ok(())
    }
}
