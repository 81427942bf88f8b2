//! One queue's allocations on a GPU.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_queue::device::{Placed, Storage};
use parking_lot::Mutex;

use super::pipelines::Pipelines;
use super::stream::Stream;
use crate::{Gpu, GpuError};

/// wgpu keeps a freed buffer until the work that uses it is done. Past so many bytes an allocation
/// waits for that. Below, a small snapshot in each task does not stall the GPU.
const MOST_LINGERING_BYTES: usize = 16 << 20;

/// A device's memory, and the way to work on it.
#[derive(Debug)]
pub(super) struct Memory {
    pub pipelines: Arc<Pipelines>,
    /// Another device takes it too, to copy from here. Nobody holds two at once.
    pub stream: Mutex<Stream>,
    lingering_bytes: AtomicUsize,
}

#[derive(Debug)]
pub(super) struct Allocation {
    pub buffer: wgpu::Buffer,
    pub memory: Arc<Memory>,
}

impl Memory {
    pub fn new(pipelines: Arc<Pipelines>) -> Result<Self, GpuError> {
        let stream = Mutex::new(Stream::new(pipelines.gpu())?);
        Ok(Self { pipelines, stream, lingering_bytes: AtomicUsize::new(0) })
    }

    pub fn gpu(&self) -> &Gpu {
        self.pipelines.gpu()
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation, GpuError> {
        if self.lingering_bytes.load(Ordering::Relaxed) > MOST_LINGERING_BYTES {
            self.reclaim()?;
        }
        let buffer = match self.gpu().storage(bytes) {
            Err(GpuError::Resources(_)) => self.reclaim().and_then(|()| self.gpu().storage(bytes)),
            outcome => outcome,
        };
        Ok(Allocation { buffer: buffer?, memory: self.clone() })
    }

    fn reclaim(&self) -> Result<(), GpuError> {
        self.lingering_bytes.store(0, Ordering::Relaxed);
        self.stream.lock().finish()
    }
}

impl Allocation {
    /// Nothing, if `placed` is on the host.
    pub fn of(placed: &Placed) -> Option<&Self> {
        (placed.storage() as &dyn Any).downcast_ref()
    }
}

impl Storage for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.memory.lingering_bytes.fetch_add(self.buffer.size() as usize, Ordering::Relaxed);
    }
}
