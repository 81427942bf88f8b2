//! Tensors that stay on a GPU.

use std::fmt;

use bayplan_gpu::GpuTensor;

use crate::{ElementType, Error, Result, TensorView};

/// A tensor in a GPU's memory. It never changes, and clones share it.
#[derive(Clone)]
pub struct Tensor(pub(crate) GpuTensor);

impl Tensor {
    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.0.element
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Waits for the run that computes it, and copies it to the host.
    pub fn download(&self) -> Result<crate::Tensor> {
        self.0.download().map_err(Error::run)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.element_type(), self.shape(), self.0.gpu.adapter())
    }
}

/// An input of [`Function::run_resident`](crate::Function::run_resident).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// It is uploaded by the run.
    Host(TensorView<'a>),
    /// It must be on the function's device.
    Device(&'a Tensor),
}

impl Input<'_> {
    pub(crate) fn element_type(&self) -> ElementType {
        match self {
            Self::Host(view) => view.element_type(),
            Self::Device(tensor) => tensor.element_type(),
        }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::Host(view) => view.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }
}

impl<'a> From<TensorView<'a>> for Input<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self::Host(view)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Device(tensor)
    }
}
