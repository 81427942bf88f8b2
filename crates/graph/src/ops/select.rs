//! Select: picks from the second operand where the first is true, and from the third elsewhere.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::Offsets;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, same_element};
use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Select;

impl Operator for Select {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [condition, yes, no] = exactly(inputs)?;
        ensure!(condition.element == ElementType::Bool, "the condition is {condition}, not bool");
        same_element(&[yes, no])?;
        let shape = cx.broadcast(&yes.shape, &no.shape)?;
        Ok(yes.with_shape(cx.broadcast(&shape, &condition.shape)?))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let [condition, yes, no] =
            [0, 1, 2].map(|at| Offsets::broadcast(inputs[at].shape(), output.shape()));
        output.fill(condition.zip(yes).zip(no).map(|((condition, yes), no)| {
            if inputs[0].get(condition).is_true() { inputs[1].get(yes) } else { inputs[2].get(no) }
        }));
        Ok(())
    }
}
