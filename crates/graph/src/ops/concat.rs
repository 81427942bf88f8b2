//! Concat: joins its operands along one axis.

use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{around, has_axis, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, TensorType, ensure, invalid};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Concat {
    pub axis: usize,
}

impl Operator for Concat {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let (first, rest) = inputs.split_first().ok_or_else(|| invalid!("nothing to join"))?;
        same_element(inputs)?;
        has_axis(first, self.axis)?;
        let mut shape = first.shape.clone();
        for next in rest {
            ensure!(next.rank() == first.rank(), "{first} and {next} must have the same rank");
            for (axis, (len, &other)) in shape.iter_mut().zip(&next.shape).enumerate() {
                if axis == self.axis {
                    *len = cx.sizes.add(*len, other);
                } else {
                    cx.require("the lengths of an axis not joined", *len, Relation::Equal, other)?;
                    // A fixed length sorts first, and says more than a free one.
                    *len = other.min(*len);
                }
            }
        }
        Ok(first.with_shape(shape))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (rows, ..) = around(output.shape(), self.axis);
        let mut unwritten = output.as_mut_bytes();
        for row in 0..rows {
            for input in inputs {
                let len = input.as_bytes().len() / rows;
                let (piece, rest) = unwritten.split_at_mut(len);
                piece.copy_from_slice(&input.as_bytes()[row * len..][..len]);
                unwritten = rest;
            }
        }
        Ok(())
    }
}
