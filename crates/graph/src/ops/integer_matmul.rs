//! IntegerMatMul.

use bayplan_tensor::{TensorView, TensorViewMut};

use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, invalid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IntegerMatMul {}

impl Operator for IntegerMatMul {
    fn infer(&self, _: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        Err(invalid!("not supported"))
    }

    fn reference(
        &self,
        _: &[TensorView<'_>],
        _: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        Err(invalid!("not supported"))
    }
}
