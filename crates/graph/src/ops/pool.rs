//! Pool: the maximum or mean of each window of a channels-last tensor.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::sort::total_order;
use super::typing::{exactly, floats};
use super::{Operator, Reduction, Typing, Visitor, Window};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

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
        output.fill((0..result.iter().product()).map(|index: usize| {
            let window =
                self.window.footprint(index / channels, &self.kernel, x.shape(), &result, sizes);
            let values = window.taps.map(|(_, pixel)| x.get(pixel * channels + index % channels));
            let reduce = |how: Reduction| {
                how.apply(x.element_type(), values).expect("only floats are averaged")
            };
            match self.function {
                Pooling::Max => reduce(Reduction::Max),
                Pooling::Mean => reduce(Reduction::Mean),
                Pooling::MeanWithPadding => {
                    Scalar::Float(reduce(Reduction::Sum).to_f64() / window.padded_count as f64)
                }
            }
        }));
        Ok(())
    }
}

/// Where in its image a max pool finds each maximum, as a row-major position. Ties go to the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgPool(pub Pool);

impl Operator for ArgPool {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.0.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        ensure!(self.0.function == Pooling::Max, "a mean has no position");
        Ok(self.0.infer(inputs, cx)?.with_element(ElementType::I64))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, Pool { kernel, window, .. }) = (inputs[0], &self.0);
        let result: Dims = output.shape().iter().copied().collect();
        let channels = result[result.len() - 1];
        let area: usize = x.shape()[1..=kernel.len()].iter().product();
        output.fill((0..result.iter().product()).map(|index: usize| {
            let value = |pixel: usize| x.get(pixel * channels + index % channels);
            let taps = window.footprint(index / channels, kernel, x.shape(), &result, sizes).taps;
            let best =
                taps.map(|(_, pixel)| pixel).min_by(|&a, &b| total_order(value(b), value(a)));
            best.map_or(-1, |pixel| (pixel % area) as i64).into()
        }));
        Ok(())
    }
}
