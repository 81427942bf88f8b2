//! Softmax over the last axis, or its logarithm.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{exactly, floats, has_axis};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Softmax {
    pub log: bool,
}

impl Operator for Softmax {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("log", &mut self.log);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        floats(x)?;
        has_axis(x, 0)?;
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let x = inputs[0];
        let width = x.shape()[x.shape().len() - 1];
        for start in (0..x.len()).step_by(width) {
            let row = || (start..start + width).map(|index| x.get(index).to_f64());
            let max = row().fold(f64::NEG_INFINITY, f64::max);
            // The maximum's term is 1, beside which small ones would be lost, so it is left out.
            let top = row().position(|value| value - max == 0.0);
            let others = row().enumerate().filter(|(at, _)| Some(*at) != top);
            let log_sum = others.map(|(_, value)| (value - max).exp()).sum::<f64>().ln_1p();
            for (index, value) in (start..).zip(row()) {
                let log = value - max - log_sum;
                output.set(index, (if self.log { log } else { log.exp() }).into());
            }
        }
        Ok(())
    }
}
