//! CumSum: the running total along one axis.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{around, exactly, has_axis};
use super::{Binary, Operator, Reduction, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CumSum {
    pub axis: usize,
    /// Whether each total leaves out its own element.
    pub exclusive: bool,
    /// Whether it runs from the end.
    pub reverse: bool,
}

impl Operator for CumSum {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("exclusive", &mut self.exclusive);
        visit("reverse", &mut self.reverse);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_axis(x, self.axis)?;
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let x = inputs[0];
        let (outer, len, inner) = around(x.shape(), self.axis);
        for line in 0..outer * inner {
            let mut total = Reduction::Sum.identity(x.element_type());
            for step in 0..len {
                let index = if self.reverse { len - 1 - step } else { step };
                let at = (line / inner * len + index) * inner + line % inner;
                let before = total;
                total = Binary::Add.apply(total, x.get(at)).expect("only a division can fail");
                output.set(at, if self.exclusive { before } else { total });
            }
        }
        Ok(())
    }
}
