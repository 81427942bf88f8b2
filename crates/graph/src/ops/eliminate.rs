//! Eliminate: makes square matrices of `f64` upper triangular, and keeps their determinants.

use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_axis, has_element};
use super::{Operator, Typing};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Eliminate;

impl Operator for Eliminate {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_element(x, ElementType::F64)?;
        has_axis(x, 1)?;
        let (rows, columns) = (x.shape[x.rank() - 2], x.shape[x.rank() - 1]);
        cx.require("the sides of a square matrix", rows, Relation::Equal, columns)?;
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let side = output.shape()[output.shape().len() - 1];
        let matrices = output.into_slice::<f64>()?;
        matrices.copy_from_slice(inputs[0].as_slice()?);
        for matrix in matrices.chunks_exact_mut(side * side) {
            for column in 0..side {
                let (pivot, below) = matrix[column * side..].split_at_mut(side);
                clear_column(column, pivot, below);
            }
        }
        Ok(())
    }
}

/// One step of Gaussian elimination with partial pivoting.
fn clear_column(column: usize, pivot: &mut [f64], below: &mut [f64]) {
    let magnitude = |row: &[f64]| row[column].abs();
    let largest =
        below.chunks_exact_mut(pivot.len()).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b)));
    if let Some(row) = largest.filter(|row| magnitude(row) > magnitude(pivot)) {
        // The swap changes the determinant's sign, and negating a row changes it back.
        row.swap_with_slice(pivot);
        row.iter_mut().for_each(|value| *value = -*value);
    }
    for row in below.chunks_exact_mut(pivot.len()).filter(|row| row[column] != 0.0) {
        let factor = std::mem::take(&mut row[column]) / pivot[column];
        for (value, above) in row.iter_mut().zip(&*pivot).skip(column + 1) {
            *value -= factor * above;
        }
    }
}
