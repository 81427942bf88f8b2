//! A GPU as a device of a queue.

use std::sync::Arc;

use bayplan_queue::device::{AsGpu, DeviceSource};

use super::Gpu;

/// So that [`Options::gpus`](crate::queue::Options::gpus) takes it.
impl AsGpu for Gpu {
    fn device_source(&self) -> Arc<dyn DeviceSource> {
        self.0.device_source()
    }
}
