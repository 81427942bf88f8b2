//! Pool: the maximum or mean of each window of a channels-last tensor.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{exactly, floats};
use super::window::Tap;
use super::{Operator, Reduction, Typing, Visitor, Window};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Pooling {
    /// Padding never wins.
    #[default]
    Max,
    /// Padding is left out of the count.
    Mean,
    /// Padding counts as zeros.
    MeanWithPadding,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub function: Pooling,
    pub kernel: Vec<usize>,
    pub window: Window,
    /// Whether a last window that sticks out past the padding is kept.
    pub round_up: bool,
}

impl Operator for Pool {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("function", &mut self.function);
        visit("kernel", &mut self.kernel);
        self.window.attributes(visit);
        visit("round_up", &mut self.round_up);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        if self.function != Pooling::Max {
            floats(x)?;
        }
        Ok(x.with_shape(self.window.slide(x, &self.kernel, self.round_up, cx)?))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let x = inputs[0];
        let result: Dims = output.shape().iter().copied().collect();
        let channels = result[result.len() - 1];
        let reduction =
            if self.function == Pooling::Max { Reduction::Max } else { Reduction::Mean };
        output.fill((0..result.iter().product()).map(|index: usize| {
            let taps = self.window.taps(index / channels, &self.kernel, x.shape(), &result, sizes);
            let values = taps.filter_map(|tap| match tap {
                Tap::Pixel(source) => Some(x.get(source * channels + index % channels)),
                Tap::Padding if self.function == Pooling::MeanWithPadding => {
                    Some(Scalar::Float(0.0))
                }
                Tap::Padding | Tap::Beyond => None,
            });
            reduction.apply(x.element_type(), values).expect("only floats are averaged")
        }));
        Ok(())
    }
}
