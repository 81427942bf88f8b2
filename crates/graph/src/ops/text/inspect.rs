//! The operators that give one number for each string.

use std::cmp::Ordering;

use bayplan_tensor::scalar::{Scalar, WriteScalars};
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::{Pattern, spans_of, string_at};
use crate::ops::typing::lengths;
use crate::ops::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, invalid};

fn fill(
    mut output: TensorViewMut<'_>,
    number: impl Fn(usize) -> Result<Scalar, Invalid>,
) -> Result<(), Invalid> {
    (0..output.view().len()).try_for_each(|index| number(index).map(|it| output.set(index, it)))
}

fn two_tensors<'a>(inputs: &[&'a TensorType]) -> Result<[&'a TensorType; 2], Invalid> {
    let (first, second) = inputs.split_at(inputs.len().min(2));
    Ok([spans_of(first)?, spans_of(second)?])
}

/// Whether each string equals that of a second tensor of the same shape.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SameText;

impl Operator for SameText {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [left, right] = two_tensors(inputs)?;
        cx.require_equal("the lengths of compared strings", &left.shape, &right.shape)?;
        Ok(left.with_element(ElementType::Bool))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        fill(output, |at| Ok((string_at(inputs, at)? == string_at(&inputs[2..], at)?).into()))
    }
}

/// The index of each string in a second, sorted vector of them, or else that vector's length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Find;

impl Operator for Find {
    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [sought, keys] = two_tensors(inputs)?;
        let [_] = lengths(keys)?;
        Ok(sought.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        fill(output, |at| {
            let (sought, mut left) = (string_at(inputs, at)?, 0..inputs[2].len());
            while !left.is_empty() {
                let middle = left.start.midpoint(left.end);
                match string_at(&inputs[2..], middle)?.cmp(sought) {
                    Ordering::Less => left.start = middle + 1,
                    Ordering::Equal => return Ok((middle as i64).into()),
                    Ordering::Greater => left.end = middle,
                }
            }
            Ok((inputs[2].len() as i64).into())
        })
    }
}

/// Whether a pattern matches all of each string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matches(pub Pattern);

impl Operator for Matches {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("pattern", &mut self.0);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        Ok(spans_of(inputs)?.with_element(ElementType::Bool))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        fill(output, |at| Ok(self.0.matches_all_of(string_at(inputs, at)?).into()))
    }
}

/// The number that each string spells, as a cast would give it. Any other string is an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parse {
    pub to: ElementType,
}

impl Default for Parse {
    fn default() -> Self {
        Self { to: ElementType::F32 }
    }
}

impl Operator for Parse {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("to", &mut self.to);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        Ok(spans_of(inputs)?.with_element(self.to))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        fill(output, |at| {
            let text = string_at(inputs, at)?.trim();
            let whole = text.parse().ok().filter(|_| !self.to.is_float()).map(Scalar::Int);
            let number = whole.or_else(|| text.parse().ok().map(Scalar::Float));
            number.ok_or_else(|| invalid!("the string at index {at} is no number"))
        })
    }
}

/// The 32-bit MurmurHash3 of each string, or, given only one operand, of each number's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MurmurHash {
    pub seed: i64,
}

impl MurmurHash {
    fn of(self, bytes: &[u8]) -> u32 {
        let scramble =
            |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        let (words, rest) = bytes.as_chunks();
        let hash = words.iter().fold(self.seed as u32, |hash, &word| {
            let mixed = (hash ^ scramble(u32::from_le_bytes(word))).rotate_left(13);
            mixed.wrapping_mul(5).wrapping_add(0xe654_6b64)
        });
        let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        let rounds = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)].into_iter();
        rounds.fold(hash ^ scramble(last) ^ bytes.len() as u32, |hash, (shift, factor)| {
            (hash ^ hash >> shift).wrapping_mul(factor)
        })
    }
}

impl Operator for MurmurHash {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("seed", &mut self.seed);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let hashed = if let [numbers] = inputs { numbers } else { spans_of(inputs)? };
        Ok(hashed.with_element(ElementType::U32))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let width = element_bytes(inputs[0].element_type());
        fill(output, |at| {
            let bytes = match inputs {
                [numbers] => &numbers.as_bytes()[at * width..][..width],
                _ => string_at(inputs, at)?.as_bytes(),
            };
            Ok(Scalar::Int(self.of(bytes).into()))
        })
    }
}
