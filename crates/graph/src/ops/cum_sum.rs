//! CumSum: the running total along one axis.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{around, exactly, floats, has_axis};
use super::{Binary, Operator, Reduction, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Accumulation {
    #[default]
    Sum,
    Product,
    /// The logarithm of the sum of exponentials.
    LogSumExp,
}

impl Accumulation {
    fn identity(self, element: ElementType) -> Scalar {
        match self {
            Self::Sum => Reduction::Sum.identity(element),
            Self::Product => Reduction::Product.identity(element),
            Self::LogSumExp => Reduction::Max.identity(element),
        }
    }

    fn apply(self, total: Scalar, next: Scalar) -> Scalar {
        let combine = |how: Binary| how.apply(total, next).expect("only a division can fail");
        match self {
            Self::Sum => combine(Binary::Add),
            Self::Product => combine(Binary::Mul),
            Self::LogSumExp => {
                let [low, high] = [Binary::Min, Binary::Max].map(|how| combine(how).to_f64());
                (if high.is_finite() { high + (low - high).exp().ln_1p() } else { high }).into()
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CumSum {
    pub function: Accumulation,
    pub axis: usize,
    /// Whether each total leaves out its own element.
    pub exclusive: bool,
    /// Whether it runs from the end.
    pub reverse: bool,
}

impl Operator for CumSum {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("function", &mut self.function);
        visit("axis", &mut self.axis);
        visit("exclusive", &mut self.exclusive);
        visit("reverse", &mut self.reverse);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_axis(x, self.axis)?;
        if self.function == Accumulation::LogSumExp {
            floats(x)?;
        }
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
            let mut total = self.function.identity(x.element_type());
            for step in 0..len {
                let index = if self.reverse { len - 1 - step } else { step };
                let at = (line / inner * len + index) * inner + line % inner;
                let before = total;
                total = self.function.apply(total, x.get(at));
                output.set(at, if self.exclusive { before } else { total });
            }
        }
        Ok(())
    }
}
