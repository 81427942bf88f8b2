//! NonZero: the row-major positions of the elements that are not zero, as a counted list.
//!
//! A counted list is a vector with room for the most items that there could be. Its first element
//! says how many follow, and the rest are zeros.

use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NonZero;

impl Operator for NonZero {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        Ok(counted_list_of_positions(x, cx))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, list) = (inputs[0], output.into_slice::<i64>()?);
        let mut count = 0;
        for position in (0..x.len()).filter(|&position| x.get(position).is_true()) {
            count += 1;
            list[count] = position as i64;
        }
        close_counted_list(list, count);
        Ok(())
    }
}

/// The type of a counted list with room for every position in `x`.
pub(super) fn counted_list_of_positions(x: &TensorType, cx: &mut Typing<'_>) -> TensorType {
    let most = cx.sizes.product(&x.shape);
    TensorType { element: ElementType::I64, shape: vec![cx.sizes.add(most, Size::ONE)] }
}

/// Sets all but the `count` items.
pub(super) fn close_counted_list(list: &mut [i64], count: usize) {
    list[0] = count as i64;
    list[1 + count..].fill(0);
}
