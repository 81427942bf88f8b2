//! A GPU as a device of the task queue.
//!
//! A wgpu queue runs in order, so a launch or an upload returns once it is submitted. Only copies to
//! the host and the queue's own waits wait for the GPU, and they also learn which kernels went wrong.

mod arguments;
mod binding;
mod copy;
mod download;
mod grid;
mod launch;
mod pipelines;
mod reduction;
mod shader;
mod storage;
mod stream;

use std::sync::Arc;

use bayplan_queue::device::{
    self, AsGpu, Device, DeviceSource, Interface, Launch, Placed, Region, Storage,
};
use bayplan_queue::{Error, ErrorKind, Result, TaskError};

use self::pipelines::Pipelines;
use self::storage::Memory;
use crate::{Gpu, GpuError};

impl AsGpu for Gpu {
    fn device_source(&self) -> Arc<dyn DeviceSource> {
        Arc::new(Pipelines::new(self.clone()))
    }
}

/// Queues that are made from the same options compile each kernel once.
impl DeviceSource for Pipelines {
    fn device(self: Arc<Self>, budget: usize) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(QueueDevice(Arc::new(Memory::new(self, budget)?))))
    }
}

#[derive(Debug)]
struct QueueDevice(Arc<Memory>);

impl Device for QueueDevice {
    fn is_gpu(&self) -> bool {
        true
    }

    fn allocation_limit(&self) -> usize {
        // Buffers are rounded up to whole vectors.
        self.0.gpu().abilities().buffer_bytes / 16 * 16
    }

    fn staging_bytes(&self) -> usize {
        self.0.staging_bytes()
    }

    fn lanes(&self) -> usize {
        storage::LANES
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Storage>, TaskError> {
        Ok(Arc::new(self.0.allocate(bytes).map_err(Error::from)?))
    }

    fn copy(&self, from: &Placed, to: &Placed, region: &Region) -> Result<(), TaskError> {
        let copy = |part| copy::copy(from, to, part);
        Ok(region.boxes().iter().try_for_each(copy).map_err(Error::from)?)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        launch::launch(&self.0, launch)
    }

    fn check(&self, task: &str, interface: &Interface) -> Result<()> {
        self.0.pipelines.kernel(interface).map(drop).map_err(|cause| match cause {
            GpuError::Refused(reason) => {
                device::error(ErrorKind::Argument, format!("task `{task}` {reason}"))
            }
            other => other.into(),
        })
    }

    fn finish(&self) -> Result<()> {
        Ok(self.0.stream.lock().finish()?)
    }
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        device::error(kind_of(&error), error)
    }
}

fn kind_of(error: &GpuError) -> ErrorKind {
    match error {
        GpuError::Resources(_) => ErrorKind::Resources,
        _ => ErrorKind::Device,
    }
}
