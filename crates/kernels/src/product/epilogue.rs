//! What happens to a product's sums before they are stored.

use crate::Operand;
use crate::unary::Function;

/// `activation(scale * sum + bias + residual)`.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    pub scale: f32,
    /// As long as a row of the output.
    pub bias: Option<&'a [f32]>,
    /// Laid out as the output is.
    pub residual: Option<Operand<'a>>,
    pub activation: Option<Function>,
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        Self { scale: 1.0, bias: None, residual: None, activation: None }
    }
}

impl Epilogue<'_> {
    /// The activation as a clamp, which is applied in registers, or else as a function. That would
    /// need the tile's registers for itself, so it is applied just after, from the nearest cache.
    pub(crate) fn split_activation(&self) -> (Option<[f32; 2]>, Option<Function>) {
        match self.activation {
            Some(Function::Clamp { low, high }) => (Some([low, high]), None),
            other => (None, other),
        }
    }
}
