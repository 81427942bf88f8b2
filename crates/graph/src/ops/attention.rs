//! Attention: `softmax(scale * queries * keys + mask) * values`.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::{Dims, unravel};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::floats;
use super::{Binary, MatMul, Operator, Select, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// The operands are the queries, the keys as columns and the values, and then those that the flags
/// ask for. All broadcast as they would in the separate nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub scale: f64,
    /// Whether a `bool` operand says which scaled scores are replaced by `fill`.
    pub hides: bool,
    pub fill: f64,
    /// Whether a last operand is added to the scores.
    pub mask: bool,
    /// Whether a query whose softmax is NaN, as it is when all keys are masked, gives zeros.
    pub clears: bool,
    /// Whether the result's axis of queries changes places with the one before it.
    pub tokens_first: bool,
}

impl Default for Attention {
    fn default() -> Self {
        Self {
            scale: 1.0,
            hides: false,
            fill: 0.0,
            mask: false,
            clears: false,
            tokens_first: false,
        }
    }
}

impl Attention {
    pub fn hidden_position(&self) -> Option<usize> {
        self.hides.then_some(3)
    }

    pub fn mask_position(&self) -> Option<usize> {
        self.mask.then_some(3 + usize::from(self.hides))
    }

    /// Turns a list for the result's axes into one with the queries next to last, or back.
    pub fn reorder<T>(&self, axes: &mut [T]) {
        if self.tokens_first {
            axes.swap(axes.len() - 3, axes.len() - 2);
        }
    }
}

impl Operator for Attention {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("scale", &mut self.scale);
        visit("hides", &mut self.hides);
        visit("fill", &mut self.fill);
        visit("mask", &mut self.mask);
        visit("clears", &mut self.clears);
        visit("tokens_first", &mut self.tokens_first);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let count = 3 + usize::from(self.hides) + usize::from(self.mask);
        ensure!(inputs.len() == count, "expected {count} operands, found {}", inputs.len());
        floats(inputs[0])?;
        let mut scores = MatMul::default().infer(&inputs[..2], cx)?;
        if let Some(at) = self.hidden_position() {
            scores = Select.infer(&[inputs[at], &scores, &scores], cx)?;
        }
        if let Some(at) = self.mask_position() {
            scores = Binary::Add.infer(&[&scores, inputs[at]], cx)?;
        }
        let mut result = MatMul::default().infer(&[&scores, inputs[2]], cx)?;
        ensure!(result.rank() > 2 || !self.tokens_first, "{result} has no axis of heads");
        self.reorder(&mut result.shape);
        Ok(result)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let shape: Dims = output.shape().iter().copied().collect();
        let [depth, keys] = [(0, 1), (2, 2)].map(|(operand, back)| {
            let shape = inputs[operand].shape();
            shape[shape.len() - back]
        });
        for index in 0..output.view().len() {
            let mut place = unravel(index, &shape);
            self.reorder(&mut place);
            let (batch, &[query, column]) = place.split_last_chunk().expect("it is a matrix");
            let get = |operand: usize, row, column| element(inputs[operand], batch, row, column);
            let score = |key| {
                let product = match self.hidden_position() {
                    Some(at) if get(at, query, key) != 0.0 => self.fill,
                    _ => {
                        let terms = (0..depth).map(|k| get(0, query, k) * get(1, k, key));
                        terms.sum::<f64>() * self.scale
                    }
                };
                let sum = product + self.mask_position().map_or(0.0, |at| get(at, query, key));
                // A mask of the lowest float is meant to swallow the score, as it does in its type.
                if inputs[0].element_type() == ElementType::F64 { sum } else { (sum as f32).into() }
            };
            let max = (0..keys).map(score).fold(f64::NEG_INFINITY, f64::max);
            let weights = (0..keys).map(|key| (score(key) - max).exp());
            let total: f64 = weights.clone().sum();
            let terms = weights.enumerate().map(|(key, it)| it / total * get(2, key, column));
            let sum = terms.fold(0.0, |sum, term| sum + term);
            output.set(index, if self.clears && total.is_nan() { 0.0 } else { sum }.into());
        }
        Ok(())
    }
}

/// An element of `tensor`, which repeats along its axes of length 1.
fn element(tensor: TensorView<'_>, batch: &[usize], row: usize, column: usize) -> f64 {
    let (shape, mut stride, mut offset) = (tensor.shape(), 1, 0);
    for (&len, &at) in shape.iter().rev().zip([column, row].iter().chain(batch.iter().rev())) {
        offset += if len == 1 { 0 } else { at * stride };
        stride *= len;
    }
    tensor.get(offset).to_f64()
}
