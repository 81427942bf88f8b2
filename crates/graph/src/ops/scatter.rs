//! Scatter: a copy of the data in which the slices that a `Gather` would pick are updated, in order.

use bayplan_tensor::scalar::{self, ReadScalars, WriteScalars};
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::gather::resolve_index;
use super::typing::{around, exactly, same_element};
use super::{Binary, Gather, Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Update {
    #[default]
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

impl Update {
    /// How the old and the new element combine, if they do.
    fn function(self) -> Option<Binary> {
        match self {
            Self::Replace => None,
            Self::Add => Some(Binary::Add),
            Self::Mul => Some(Binary::Mul),
            Self::Max => Some(Binary::Max),
            Self::Min => Some(Binary::Min),
        }
    }
}

/// The operands are the data, the indices and the updates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scatter {
    pub axis: usize,
    pub update: Update,
}

impl Operator for Scatter {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("update", &mut self.update);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [data, indices, updates] = exactly(inputs)?;
        same_element(&[data, updates])?;
        let picked = Gather { axis: self.axis }.infer(&[data, indices], cx)?;
        cx.require_equal(
            "the lengths of the updates and of what the indices pick",
            &updates.shape,
            &picked.shape,
        )?;
        Ok(data.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (data, indices, updates) = (inputs[0], inputs[1], inputs[2]);
        let ((outer, len, inner), count) = (around(data.shape(), self.axis), indices.len());
        let element = data.element_type();
        let width = inner * element_bytes(element);
        output.as_mut_bytes().copy_from_slice(data.as_bytes());
        for from in 0..outer * count {
            let to = from / count * len + resolve_index(indices.get(from % count), len)?;
            let Some(function) = self.update.function() else {
                output.as_mut_bytes()[to * width..][..width]
                    .copy_from_slice(&updates.as_bytes()[from * width..][..width]);
                continue;
            };
            for offset in 0..inner {
                let old = scalar::read(element, output.as_mut_bytes(), to * inner + offset);
                let new = function.apply(old, updates.get(from * inner + offset));
                output.set(to * inner + offset, new.expect("only a division can fail"));
            }
        }
        Ok(())
    }
}
