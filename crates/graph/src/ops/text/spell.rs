//! Makes new text, in two steps: one measures each string, and the other writes them all.

use bayplan_tensor::scalar::{ReadScalars, Scalar};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::{spans_of, string_at};
use crate::ops::typing::exactly;
use crate::ops::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// As in ONNX Runtime.
const SIGNIFICANT_DIGITS: i32 = 8;

/// What becomes of each element. A change of case maps each character to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Spelling {
    #[default]
    Same,
    Lower,
    Upper,
    AsciiLower,
    AsciiUpper,
    /// The only operand holds numbers.
    Number,
}

impl Spelling {
    pub fn character(self, own: char) -> char {
        match self {
            Self::Same | Self::Number => own,
            Self::Lower => own.to_lowercase().next().unwrap_or(own),
            Self::Upper if own.to_uppercase().len() > 1 => own,
            Self::Upper => own.to_uppercase().next().unwrap_or(own),
            Self::AsciiLower => own.to_ascii_lowercase(),
            Self::AsciiUpper => own.to_ascii_uppercase(),
        }
    }

    fn elements<'a>(self, inputs: &[&'a TensorType]) -> Result<&'a TensorType, Invalid> {
        if self == Self::Number {
            exactly(inputs).map(|[numbers]| numbers)
        } else {
            spans_of(inputs)
        }
    }

    /// Calls `take` with each element's index and new text.
    fn spell_all(
        self,
        inputs: &[TensorView<'_>],
        mut take: impl FnMut(usize, &str) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let mut text = String::new();
        (0..inputs[0].len()).try_for_each(|index| {
            text.clear();
            match self {
                Self::Number => text += &spell_number(inputs[0].get(index)),
                _ => text.extend(string_at(inputs, index)?.chars().map(|it| self.character(it))),
            }
            take(index, &text)
        })
    }
}

/// Floats are spelled as by C's `%g`.
fn spell_number(number: Scalar) -> String {
    let value = match number {
        Scalar::Int(whole) => return whole.to_string(),
        Scalar::Float(value) if value.is_nan() => return "NaN".to_owned(),
        Scalar::Float(value) if value.is_infinite() => return value.to_string().to_uppercase(),
        Scalar::Float(value) => value,
    };
    let scientific = format!("{value:.*e}", SIGNIFICANT_DIGITS as usize - 1);
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let shortest = |text: &str| text.parse::<f64>().unwrap_or_default().to_string();
    match exponent.parse().unwrap_or_default() {
        -4..SIGNIFICANT_DIGITS => shortest(&scientific),
        exponent => format!("{}e{exponent:+03}", shortest(digits)),
    }
}

/// The bytes that each element will take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measure(pub Spelling);

impl Operator for Measure {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("spelling", &mut self.0);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        Ok(self.0.elements(inputs)?.with_element(ElementType::I64))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let lengths = output.into_slice::<i64>()?;
        self.0.spell_all(inputs, |index, text| {
            lengths[index] = text.len() as i64;
            Ok(())
        })
    }
}

/// The text of all elements, one after another. `len` is the sum of their measures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spell {
    pub spelling: Spelling,
    pub len: Size,
}

impl Operator for Spell {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("spelling", &mut self.spelling);
        visit("len", &mut self.len);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        self.spelling.elements(inputs)?;
        cx.require_lengths(&[self.len])?;
        Ok(TensorType { element: ElementType::U8, shape: vec![self.len] })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (bytes, mut done) = (output.as_mut_bytes(), 0);
        self.spelling.spell_all(inputs, |_, text| {
            ensure!(done + text.len() <= bytes.len(), "the text is longer than it was measured");
            bytes[done..][..text.len()].copy_from_slice(text.as_bytes());
            done += text.len();
            Ok(())
        })?;
        ensure!(done == bytes.len(), "the text is shorter than it was measured");
        Ok(())
    }
}
