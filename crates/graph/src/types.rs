//! The type of a value.

use std::fmt;

use bayplan_tensor::ElementType;
use bayplan_tensor::shape::{Dims, MAX_RANK, byte_len};

use crate::{Invalid, Size, ensure};

/// An element type and a shape. It prints free sizes as `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorType {
    pub element: ElementType,
    pub shape: Vec<Size>,
}

impl TensorType {
    pub fn fixed(element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: shape.iter().map(|&len| len.into()).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, if no axis is free.
    pub fn fixed_shape(&self) -> Option<Dims> {
        self.shape.iter().map(|size| size.fixed()).collect()
    }

    /// The number of elements, if no axis is free.
    pub fn fixed_len(&self) -> Option<usize> {
        Some(self.fixed_shape()?.iter().product())
    }

    pub fn with_shape(&self, shape: Vec<Size>) -> Self {
        Self { element: self.element, shape }
    }

    pub fn with_element(&self, element: ElementType) -> Self {
        Self { element, shape: self.shape.clone() }
    }

    /// Checks what can be known of the limits before the free axes are.
    pub(crate) fn check_limits(&self) -> Result<(), Invalid> {
        let rank = self.rank();
        ensure!(rank <= MAX_RANK, "a tensor has {rank} axes, and the limit is {MAX_RANK}");
        let is_negative = |size: &Size| matches!(size, Size::Fixed(..0));
        ensure!(!self.shape.iter().any(is_negative), "the type {self} has a negative length");
        let known: Dims = self.shape.iter().map(|size| size.fixed().unwrap_or(1)).collect();
        byte_len(self.element, &known)?;
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = self.shape.iter().map(|size| match size {
            Size::Fixed(len) => len.to_string(),
            Size::Free(_) => "?".to_owned(),
        });
        write!(f, "{}[{}]", self.element, axes.collect::<Vec<_>>().join(", "))
    }
}
