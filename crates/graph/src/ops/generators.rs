//! The operators without operands, whose elements follow from sizes.

use bayplan_tensor::scalar::{Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// The `i64` values 0, 1, 2 and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Iota {
    pub len: Size,
}

impl Operator for Iota {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("len", &mut self.len);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [] = exactly(inputs)?;
        cx.require_lengths(&[self.len])?;
        Ok(TensorType { element: ElementType::I64, shape: vec![self.len] })
    }

    fn reference(
        &self,
        _: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        output.fill((0..sizes.get(self.len)).map(Scalar::from));
        Ok(())
    }
}

/// A small tensor of sizes. One that is used only as a shape never reaches a back end.
#[derive(Clone, Debug, PartialEq)]
pub struct SizeList {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub values: Vec<Size>,
}

impl Default for SizeList {
    fn default() -> Self {
        Self { element: ElementType::I64, shape: Vec::new(), values: Vec::new() }
    }
}

impl Operator for SizeList {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("element", &mut self.element);
        visit("shape", &mut self.shape);
        visit("values", &mut self.values);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [] = exactly(inputs)?;
        let ty = TensorType::fixed(self.element, &self.shape);
        ty.check_limits()?;
        let count = self.values.len();
        ensure!(ty.fixed_len() == Some(count), "{ty} cannot hold {count} values");
        Ok(ty)
    }

    fn reference(
        &self,
        _: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        output.fill(self.values.iter().map(|&size| sizes.get(size).into()));
        Ok(())
    }
}
