//! Resample: makes each element along one axis a weighted sum of a few of the operand's.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{around, exactly, floats, has_axis, has_element, lengths, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType};

/// The operands are the data, then positions along the axis and their weights, each
/// `[taps, elements]`. The positions are whole `f32`. One outside the axis reads its nearest end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resample {
    pub axis: usize,
    /// A promise that the positions keep within [`reach`](Self::reach), as when all of an axis is
    /// stretched.
    pub is_even: bool,
}

impl Resample {
    /// The positions that `elements` of an even one can read, given the axis's lengths before and
    /// after. A scale is off the ratio of those by less than one element of the result.
    pub fn reach(
        taps: usize,
        [from, to]: [usize; 2],
        elements: [usize; 2],
    ) -> std::ops::Range<usize> {
        let [first, end] = elements.map(|at| (at as u128 * from as u128 / to as u128) as usize);
        let rounding = from >> (f32::MANTISSA_DIGITS - 3);
        let margin = taps / 2 + from.div_ceil(to) + 1 + rounding;
        first.saturating_sub(margin)..from.min(end + margin + 1)
    }
}

impl Operator for Resample {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("is_even", &mut self.is_even);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, positions, weights] = exactly(inputs)?;
        floats(x)?;
        has_axis(x, self.axis)?;
        same_element(&[x, weights])?;
        has_element(positions, ElementType::F32)?;
        let table @ [_, len] = lengths(positions)?;
        cx.require_equal("the counts of positions and of weights", &weights.shape, &table)?;
        let mut shape = x.shape.clone();
        let (from, least) =
            (std::mem::replace(&mut shape[self.axis], len), cx.sizes.min(len, Size::ONE));
        cx.require("the length of a resized axis", from, Relation::AtLeast, least)?;
        Ok(x.with_shape(shape))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, positions, weights) = (inputs[0], inputs[1].as_slice::<f32>()?, inputs[2]);
        let ((_, from, inner), to) = (around(x.shape(), self.axis), output.shape()[self.axis]);
        output.fill((0..output.view().len()).map(|index| {
            let terms = (index / inner % to..positions.len()).step_by(to).map(|tap| {
                let line = index / inner / to * from + (positions[tap] as usize).min(from - 1);
                weights.get(tap).to_f64() * x.get(line * inner + index % inner).to_f64()
            });
            Scalar::Float(terms.sum())
        }));
        Ok(())
    }
}
