//! Stands in for `on_gpu.rs` without the feature `gpu`. Its device and tensors have no values.

use bayplan_plan::RunError;
use bayplan_plan::backend::{self, Call};
use bayplan_tensor::shape::Dims;

use crate::backends::TargetRunner;
use crate::{ElementType, Options, Result, Tensor};

#[derive(Clone)]
pub(crate) enum Device {}

impl Device {
    pub fn of(_: &Options) -> Option<Self> {
        None
    }

    pub fn tensor_limit(&self) -> usize {
        match *self {}
    }

    pub fn allocate(&self, _: ElementType, _: Dims) -> Result<DeviceTensor> {
        match *self {}
    }
}

pub(crate) enum DeviceTensor {}

impl DeviceTensor {
    pub fn shape(&self) -> &[usize] {
        match *self {}
    }

    pub fn byte_len(&self) -> usize {
        match *self {}
    }

    #[cfg_attr(not(feature = "text"), expect(dead_code, reason = "only a generator keeps scores"))]
    pub fn download(&self) -> Result<Tensor> {
        match *self {}
    }

    pub fn read<T>(&self, _: usize, _: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match *self {}
    }

    pub fn write(&self, _: &[u8]) -> Result<()> {
        match *self {}
    }

    pub fn copy_from(&self, _: &Self, _: usize) -> Result<()> {
        match *self {}
    }
}

#[derive(Default)]
pub(super) struct Keeps {}

impl Keeps {
    pub fn clear(&mut self) {}

    pub fn insert(&mut self, _: usize, tensor: &DeviceTensor) {
        match *tensor {}
    }

    pub fn has(&self, _: usize) -> bool {
        false
    }

    pub fn run(
        &self,
        runner: &mut TargetRunner,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        backend::run(runner.get(), call)
    }

    pub fn change_if_written(
        &self,
        _: &TargetRunner,
        _: (usize, usize),
        _: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        Ok(())
    }
}
