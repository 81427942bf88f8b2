//! IntegerMatMul: an exact matrix product of 8-bit integers, each less its zero point.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Offsets;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::exactly;
use super::{MatMul, Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// The operands are the two factors, then their zero points. The left one's may differ from row to
/// row, and the right one's from column to column. Sums are `i32`, and wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IntegerMatMul;

impl IntegerMatMul {
    /// Checks the element types of a factor and its zero point.
    pub fn check_codes(codes: &TensorType, zero: &TensorType) -> Result<(), Invalid> {
        let is_byte = matches!(codes.element, ElementType::U8 | ElementType::I8);
        ensure!(is_byte, "expected u8 or i8, found {codes}");
        ensure!(zero.element == codes.element, "the zero point {zero} does not fit {codes}");
        Ok(())
    }

    /// The sums in row-major order, for a result of this shape.
    pub(super) fn sums<'a>(
        inputs: &'a [TensorView<'a>],
        result: &[usize],
    ) -> impl Iterator<Item = i32> + use<'a> {
        let rank = result.len();
        let (depth, columns) = (inputs[0].shape()[inputs[0].shape().len() - 1], result[rank - 1]);
        // For each sum, where a factor's row or column starts, and where its zero point is.
        let lines = |side: usize| {
            let (_, mut strides) = MatMul::default().layout(side, inputs[side].shape(), result);
            strides[rank - 1 - side] = 0;
            let zeros = Offsets::broadcast(inputs[side + 2].shape(), result);
            Offsets::new(result, &strides, 0).zip(zeros)
        };
        let term = move |side: usize, at, zero| {
            inputs[side].get(at).to_int() - inputs[side + 2].get(zero).to_int()
        };
        lines(0).zip(lines(1)).map(move |((row, row_zero), (column, column_zero))| {
            let product =
                |k| term(0, row + k, row_zero) * term(1, column + k * columns, column_zero);
            (0..depth).map(product).sum::<i128>() as i32
        })
    }
}

impl Operator for IntegerMatMul {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [lhs, rhs, lhs_zero, rhs_zero] = exactly(inputs)?;
        let factors = [lhs, rhs].map(|factor| factor.with_element(ElementType::I32));
        let result = MatMul::default().infer(&factors.each_ref(), cx)?;
        for (codes, zero, depth_from_end) in [(lhs, lhs_zero, 1), (rhs, rhs_zero, 2)] {
            Self::check_codes(codes, zero)?;
            let mut lines = codes.shape.clone();
            lines[codes.rank() - depth_from_end] = Size::ONE;
            cx.broadcast_to(&zero.shape, &lines)?;
        }
        Ok(result)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        output.fill(Self::sums(inputs, output.shape()).map(|sum| Scalar::Int(sum.into())));
        Ok(())
    }
}
