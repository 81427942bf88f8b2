//! Normalize: scales each row of the last axis to a mean square of 1. Layer and RMS norms are this.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{floats, has_axis, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// The operands are the rows, then the scale and the bias if present, each as long as a row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Normalize {
    /// Whether the row's mean is taken away first.
    pub center: bool,
    pub epsilon: f64,
    pub scale: bool,
    pub bias: bool,
}

impl Normalize {
    /// The scale and the bias among a node's operands.
    pub fn parameters<'a, T>(&self, operands: &'a [T]) -> (Option<&'a T>, Option<&'a T>) {
        (operands.get(1).filter(|_| self.scale), operands.last().filter(|_| self.bias))
    }
}

impl Operator for Normalize {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("center", &mut self.center);
        visit("epsilon", &mut self.epsilon);
        visit("scale", &mut self.scale);
        visit("bias", &mut self.bias);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let count = 1 + usize::from(self.scale) + usize::from(self.bias);
        ensure!(inputs.len() == count, "expected {count} operands, found {}", inputs.len());
        let x = inputs[0];
        same_element(inputs)?;
        floats(x)?;
        has_axis(x, 0)?;
        for vector in &inputs[1..] {
            ensure!(vector.shape == x.shape[x.rank() - 1..], "{vector} is not a row of {x}");
        }
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, (scale, bias)) = (inputs[0], self.parameters(inputs));
        let width = x.shape()[x.shape().len() - 1];
        for start in (0..x.len()).step_by(width) {
            let row = || (start..start + width).map(|index| x.get(index).to_f64());
            let mean = if self.center { row().sum::<f64>() / width as f64 } else { 0.0 };
            let variance = row().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64;
            for (column, value) in row().enumerate() {
                let scale = scale.map_or(1.0, |scale| scale.get(column).to_f64());
                let bias = bias.map_or(0.0, |bias| bias.get(column).to_f64());
                let normal = (value - mean) / (variance + self.epsilon).sqrt();
                output.set(start + column, (normal * scale + bias).into());
            }
        }
        Ok(())
    }
}
