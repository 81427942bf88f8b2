//! The outputs that a context keeps on a GPU: caches that grow in place there, and one other output.

use bayplan_gpu::{Gpu, GpuError, GpuTensor};
use bayplan_plan::RunError;
use bayplan_plan::backend::{self, Call};
use bayplan_tensor::shape::Dims;

use crate::backends::TargetRunner;
use crate::{ElementType, Error, Options, Result, Target, Tensor};

/// The device of a function, on which its contexts can keep outputs.
#[derive(Clone)]
pub(crate) struct Device(Gpu);

impl Device {
    pub fn of(options: &Options) -> Option<Self> {
        if let Target::Gpu(gpu) = &options.target { Some(Self(gpu.0.clone())) } else { None }
    }

    /// The most bytes that one cache can have.
    pub fn tensor_limit(&self) -> usize {
        self.0.adapter().abilities.binding_bytes
    }

    /// It holds zeros.
    pub fn allocate(&self, element: ElementType, shape: Dims) -> Result<DeviceTensor> {
        GpuTensor::unfilled(&self.0, element, shape).map(DeviceTensor).map_err(Error::gpu)
    }
}

/// Its memory is freed when it is dropped, though a runner's commands may still refer to it.
pub(crate) struct DeviceTensor(GpuTensor);

impl DeviceTensor {
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn byte_len(&self) -> usize {
        self.0.byte_len()
    }

    #[cfg_attr(not(feature = "text"), expect(dead_code, reason = "only a generator keeps scores"))]
    pub fn download(&self) -> Result<Tensor> {
        self.0.download().map_err(Error::run)
    }

    pub fn read<T>(&self, bytes: usize, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.0.read(bytes, read).map_err(Error::gpu)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.0.write(bytes).map_err(Error::gpu)
    }

    pub fn copy_from(&self, other: &Self, bytes: usize) -> Result<()> {
        self.0.copy_from(&other.0, bytes).map_err(Error::gpu)
    }
}

impl Drop for DeviceTensor {
    fn drop(&mut self) {
        self.0.free();
    }
}

/// For each output of one run, the tensor that it goes to, if it stays on the device.
#[derive(Default)]
pub(super) struct Keeps(Vec<Option<GpuTensor>>);

impl Keeps {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn insert(&mut self, output: usize, tensor: &DeviceTensor) {
        self.0.resize(self.0.len().max(output + 1), None);
        self.0[output] = Some(tensor.0.clone());
    }

    pub fn has(&self, output: usize) -> bool {
        self.0.get(output).is_some_and(Option::is_some)
    }

    pub fn run(
        &self,
        runner: &mut TargetRunner,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        match runner {
            TargetRunner::Gpu(runner) => runner.run_keeping(call, &self.0),
            _ => backend::run(runner.get(), call),
        }
    }

    /// If the last run of `runner` has appended to the cache `output`, calls `change` on its first
    /// `bytes`, in a copy on the host that then replaces them.
    pub fn change_if_written(
        &self,
        runner: &TargetRunner,
        (output, bytes): (usize, usize),
        change: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (TargetRunner::Gpu(runner), Some(Some(tensor))) = (runner, self.0.get(output)) else {
            return Ok(());
        };
        let rewrite = || -> Result<(), GpuError> {
            let mut copy = tensor.read(bytes, <[u8]>::to_vec)?;
            change(&mut copy);
            tensor.write(&copy)
        };
        if runner.written_caches().contains(&output) {
            rewrite().map_err(Error::gpu)
        } else {
            Ok(())
        }
    }
}
