//! ArgExtreme: the index of the greatest or least element along an axis, which stays with length 1.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{around, exactly, has_axis};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ArgExtreme {
    pub axis: usize,
    pub least: bool,
    /// Whether a tie goes to the last index.
    pub last: bool,
}

impl Operator for ArgExtreme {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("least", &mut self.least);
        visit("last", &mut self.last);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_axis(x, self.axis)?;
        let mut shape = x.shape.clone();
        let len = std::mem::replace(&mut shape[self.axis], Size::ONE);
        cx.require("the length of the axis searched", len, Relation::AtLeast, Size::ONE)?;
        Ok(TensorType { element: ElementType::I64, shape })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (outer, len, inner) = around(inputs[0].shape(), self.axis);
        output.fill((0..outer * inner).map(|position| {
            let at =
                |index| inputs[0].get((position / inner * len + index) * inner + position % inner);
            let best = (1..len).fold(0, |best, index| {
                let beats = if self.least { at(index) < at(best) } else { at(index) > at(best) };
                if beats || (self.last && at(index) == at(best)) { index } else { best }
            });
            (best as i64).into()
        }));
        Ok(())
    }
}
