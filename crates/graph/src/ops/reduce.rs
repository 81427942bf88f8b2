//! Reduce: combines the elements along some axes, which stay with length 1.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::{Offsets, permute, strides};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_axis};
use super::{Binary, Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure, invalid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Reduction {
    #[default]
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

impl Reduction {
    /// The result for no elements.
    pub fn identity(self, element: ElementType) -> Scalar {
        let (least, greatest) = match element {
            _ if element.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
            ElementType::Bool => (false.into(), true.into()),
            ElementType::U8 | ElementType::U16 | ElementType::U32 | ElementType::U64 => {
                (Scalar::Int(0), Scalar::Int((1 << element.bits()) - 1))
            }
            _ => {
                let half = 1 << (element.bits() - 1);
                (Scalar::Int(-half), Scalar::Int(half - 1))
            }
        };
        let number = |n: i64| if element.is_float() { Scalar::Float(n as f64) } else { n.into() };
        match self {
            Self::Sum | Self::Mean => number(0),
            Self::Product => number(1),
            Self::Max => least,
            Self::Min => greatest,
        }
    }

    /// Returns `None` for the mean of no integers.
    pub(super) fn apply(
        self,
        element: ElementType,
        values: impl Iterator<Item = Scalar>,
    ) -> Option<Scalar> {
        let step = match self {
            Self::Sum | Self::Mean => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        };
        let (mut total, mut count) = (self.identity(element), 0_i64);
        for value in values {
            (total, count) = (step.apply(total, value)?, count + 1);
        }
        if self == Self::Mean { Binary::Div.apply(total, count.into()) } else { Some(total) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reduce {
    pub function: Reduction,
    /// In increasing order.
    pub axes: Vec<usize>,
}

impl Operator for Reduce {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("function", &mut self.function);
        visit("axes", &mut self.axes);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        ensure!(self.axes.is_sorted_by(|a, b| a < b), "the axes {:?} must increase", self.axes);
        let mut shape = x.shape.clone();
        for &axis in &self.axes {
            has_axis(x, axis)?;
            shape[axis] = Size::ONE;
        }
        Ok(x.with_shape(shape))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let x = inputs[0];
        let strides = strides(x.shape());
        let (lengths, steps) = (permute(x.shape(), &self.axes), permute(&strides, &self.axes));
        for (index, start) in Offsets::new(output.shape(), &strides, 0).enumerate() {
            let values = Offsets::new(&lengths, &steps, start).map(|offset| x.get(offset));
            let result = self.function.apply(x.element_type(), values);
            output.set(
                index,
                result.ok_or_else(|| invalid!("an empty axis of integers has no mean"))?,
            );
        }
        Ok(())
    }
}
