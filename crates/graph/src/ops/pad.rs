//! Pad: extends each axis at both ends. A negative amount crops, before any padding is made.

use bayplan_tensor::shape::{Dims, unravel};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{exactly, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum PadMode {
    /// The second operand, which has one element.
    #[default]
    Constant,
    Edge,
    Reflect,
    Wrap,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pad {
    pub mode: PadMode,
    pub before: Vec<Size>,
    pub after: Vec<Size>,
}

impl Pad {
    /// The operand's index that fills `index` of the result, or `None` for the constant.
    fn source(
        &self,
        axis: usize,
        index: usize,
        len: usize,
        sizes: &SizeValues,
    ) -> Result<Option<usize>, Invalid> {
        let (before, after) = (sizes.get(self.before[axis]), sizes.get(self.after[axis]));
        let [before, after, len] = [before, after, len as i64].map(i128::from);
        let first = (-before).max(0);
        let kept = len - first - (-after).max(0);
        let at = index as i128 - before - first;
        ensure!(kept > 0 || self.mode == PadMode::Constant, "an empty axis has no {}", self.mode);
        let inside = match self.mode {
            _ if (0..kept).contains(&at) => at,
            PadMode::Constant => return Ok(None),
            PadMode::Edge => at.clamp(0, kept - 1),
            PadMode::Wrap => at.rem_euclid(kept),
            PadMode::Reflect => {
                let period = (2 * kept - 2).max(1);
                at.rem_euclid(period).min(period - at.rem_euclid(period))
            }
        };
        Ok(Some((first + inside) as usize))
    }
}

impl Operator for Pad {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("mode", &mut self.mode);
        visit("before", &mut self.before);
        visit("after", &mut self.after);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, value] = exactly(inputs)?;
        same_element(inputs)?;
        ensure!(value.fixed_len() == Some(1), "the padding value is {value}, not one element");
        ensure!([self.before.len(), self.after.len()] == [x.rank(); 2], "the pads do not fit {x}");
        let mut shape = x.shape.clone();
        for (axis, len) in shape.iter_mut().enumerate() {
            let extra = cx.sizes.add(self.before[axis], self.after[axis]);
            *len = cx.sizes.add(*len, extra);
        }
        cx.require_lengths(&shape)?;
        Ok(x.with_shape(shape))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, value) = (inputs[0], inputs[1].as_bytes());
        // The axes after the last padded one move together, as one block.
        let is_padded =
            |&axis: &usize| sizes.get(self.before[axis]) != 0 || sizes.get(self.after[axis]) != 0;
        let padded = (0..x.shape().len()).rfind(is_padded).map_or(0, |axis| axis + 1);
        let width = x.shape()[padded..].iter().product::<usize>() * value.len();
        let outer: Dims = output.shape()[..padded].iter().copied().collect();

        for (position, block) in output.as_mut_bytes().chunks_exact_mut(width).enumerate() {
            let mut offset = Some(0);
            for (axis, index) in unravel(position, &outer).into_iter().enumerate() {
                let len = x.shape()[axis];
                let source = self.source(axis, index, len, sizes)?;
                offset = offset.zip(source).map(|(offset, source)| offset * len + source);
            }
            match offset {
                Some(offset) => block.copy_from_slice(&x.as_bytes()[offset * width..][..width]),
                None => {
                    block.chunks_exact_mut(value.len()).for_each(|to| to.copy_from_slice(value))
                }
            }
        }
        Ok(())
    }
}
