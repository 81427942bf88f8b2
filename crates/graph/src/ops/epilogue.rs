//! What a matrix product or a convolution does to each sum before it stores it.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Offsets;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{floats, same_element};
use super::{Operator, Typing, Unary, Visitor};
use crate::{Invalid, TensorType, ensure};

/// `then(scale * sum + bias + residual)`. The bias and residual follow the product's two operands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    pub scale: f64,
    /// A vector as long as the result's last axis.
    pub bias: bool,
    /// A tensor that broadcasts to the result.
    pub residual: bool,
    pub then: Option<Unary>,
}

impl Default for Epilogue {
    fn default() -> Self {
        Self { scale: 1.0, bias: false, residual: false, then: None }
    }
}

impl Epilogue {
    /// The bias's position among a node's operands.
    pub fn bias_position(&self) -> Option<usize> {
        self.bias.then_some(2)
    }

    /// The residual's position among a node's operands.
    pub fn residual_position(&self) -> Option<usize> {
        self.residual.then_some(2 + usize::from(self.bias))
    }

    pub(super) fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("scale", &mut self.scale);
        visit("bias", &mut self.bias);
        visit("residual", &mut self.residual);
        visit("then", &mut self.then);
        if let Some(activation) = &mut self.then {
            activation.attributes(visit);
        }
    }

    /// Checks the number and element type of all operands, and returns the product's own two.
    pub(super) fn factors<'a>(
        &self,
        inputs: &[&'a TensorType],
    ) -> Result<[&'a TensorType; 2], Invalid> {
        let count = 2 + usize::from(self.bias) + usize::from(self.residual);
        ensure!(inputs.len() == count, "expected {count} operands, found {}", inputs.len());
        same_element(inputs)?;
        Ok([inputs[0], inputs[1]])
    }

    /// Checks the bias, residual and activation against the product's type, and returns that.
    pub(super) fn infer(
        &self,
        inputs: &[&TensorType],
        product: TensorType,
        cx: &mut Typing<'_>,
    ) -> Result<TensorType, Invalid> {
        if *self != Self::default() {
            floats(&product)?;
        }
        if let Some(bias) = self.bias_position().map(|position| inputs[position]) {
            let row = &product.shape[product.rank() - 1..];
            ensure!(bias.shape == row, "the bias {bias} is not a row of {product}");
        }
        if let Some(position) = self.residual_position() {
            cx.broadcast_to(&inputs[position].shape, &product.shape)?;
        }
        self.then.map_or(Ok(product.clone()), |activation| activation.infer(&[&product], cx))
    }

    /// Finishes the product's sums, which come in row-major order, and stores them.
    pub(super) fn store(
        &self,
        sums: impl Iterator<Item = Scalar>,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
    ) {
        if *self == Self::default() {
            return output.fill(sums);
        }
        let mut addends = [self.bias_position(), self.residual_position()].map(|position| {
            let addend = inputs[position?];
            Some(Offsets::broadcast(addend.shape(), output.shape()).map(move |at| addend.get(at)))
        });
        output.fill(sums.map(|sum| {
            let added = addends.iter_mut().flatten().filter_map(Iterator::next);
            let total = added.fold(self.scale * sum.to_f64(), |total, x| total + x.to_f64()).into();
            self.then.map_or(total, |activation| activation.apply(total))
        }));
    }
}
