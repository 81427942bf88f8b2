//! MatMul: a matrix product over the last two axes, with the others broadcast.

use bayplan_tensor::scalar::{ReadScalars, Scalar};
use bayplan_tensor::shape::{self, Dims, Offsets, Strides, permute};
use bayplan_tensor::{TensorView, TensorViewMut};

use super::{Epilogue, Operator, Transpose, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, TensorType, ensure, invalid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MatMul {
    /// A transpose that is applied to the left operand first, or empty for none.
    pub lhs_axes: Vec<usize>,
    /// The same for the right operand.
    pub rhs_axes: Vec<usize>,
    /// Whether the model allows a kernel to round the left operand to 8 bits, with a scale for each
    /// block of a row, or to `bf16` if the weights are that. The reference does not.
    pub may_round_lhs: bool,
    pub epilogue: Epilogue,
}

impl MatMul {
    /// The stored axes of operand 0 or 1 that the product sees as its rows and its columns.
    pub fn matrix_axes(&self, operand: usize, rank: usize) -> [usize; 2] {
        [&self.lhs_axes, &self.rhs_axes][operand]
            .last_chunk()
            .copied()
            .unwrap_or([rank - 2, rank - 1])
    }

    /// The shape and strides with which the product sees operand 0 or 1, after its transpose, and
    /// with its batch axes broadcast to those of `result`.
    pub fn layout(&self, operand: usize, stored: &[usize], result: &[usize]) -> (Dims, Strides) {
        let axes = [&self.lhs_axes, &self.rhs_axes][operand];
        let (mut own, mut steps) = (stored.iter().copied().collect(), shape::strides(stored));
        if !axes.is_empty() {
            (own, steps) = (permute(stored, axes), permute(&steps, axes));
        }
        while own.len() < result.len() {
            own.insert(0, 1);
            steps.insert(0, 0);
        }
        for axis in 0..result.len() - 2 {
            if own[axis] != result[axis] {
                (own[axis], steps[axis]) = (result[axis], 0);
            }
        }
        (own, steps)
    }
}

impl Operator for MatMul {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("lhs_axes", &mut self.lhs_axes);
        visit("rhs_axes", &mut self.rhs_axes);
        visit("may_round_lhs", &mut self.may_round_lhs);
        self.epilogue.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let seen = |ty: &TensorType, axes: &Vec<usize>, cx: &mut Typing<'_>| {
            ensure!(ty.rank() >= 2, "expected a matrix, found {ty}");
            if axes.is_empty() {
                Ok(ty.clone())
            } else {
                Transpose { axes: axes.clone() }.infer(&[ty], cx)
            }
        };
        let [lhs, rhs] = self.epilogue.factors(inputs)?;
        let (lhs, rhs) = (seen(lhs, &self.lhs_axes, cx)?, seen(rhs, &self.rhs_axes, cx)?);
        let (lhs_batch, lhs_matrix) = lhs.shape.split_at(lhs.rank() - 2);
        let (rhs_batch, rhs_matrix) = rhs.shape.split_at(rhs.rank() - 2);

        let mut shape = cx
            .require("a product's inner lengths", lhs_matrix[1], Relation::Equal, rhs_matrix[0])
            .and_then(|()| cx.broadcast(lhs_batch, rhs_batch))
            .map_err(|cause| invalid!("{lhs} times {rhs}: {cause}"))?;
        shape.extend([lhs_matrix[0], rhs_matrix[1]]);
        self.epilogue.infer(inputs, lhs.with_shape(shape), cx)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (lhs, rhs, result) = (inputs[0], inputs[1], output.shape());
        let (row_axis, column_axis) = (result.len() - 2, result.len() - 1);
        let (lhs_shape, mut lhs_strides) = self.layout(0, lhs.shape(), result);
        let (_, mut rhs_strides) = self.layout(1, rhs.shape(), result);
        // What is left of the strides walks the result, and what is taken out walks one sum.
        let lhs_step = std::mem::take(&mut lhs_strides[column_axis]) as usize;
        let rhs_step = std::mem::take(&mut rhs_strides[row_axis]) as usize;

        let starts =
            Offsets::new(result, &lhs_strides, 0).zip(Offsets::new(result, &rhs_strides, 0));
        let sums = starts.map(|(a, b)| {
            let pairs = (0..lhs_shape[column_axis])
                .map(|k| (lhs.get(a + k * lhs_step), rhs.get(b + k * rhs_step)));
            if lhs.element_type().is_float() {
                Scalar::Float(pairs.fold(0.0, |sum, (a, b)| sum + a.to_f64() * b.to_f64()))
            } else {
                let products = pairs.map(|(a, b)| a.to_int().wrapping_mul(b.to_int()));
                Scalar::Int(products.fold(0, i128::wrapping_add))
            }
        });
        self.epilogue.store(sums, inputs, output);
        Ok(())
    }
}
