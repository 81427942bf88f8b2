//! One queue's allocations on a GPU.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_queue::device::{Placed, Storage};
use parking_lot::Mutex;

use super::pipelines::Pipelines;
use super::stream::{Stream, UPLOADED_PIECES};
use crate::{Gpu, GpuError};

/// Two can wait for the halos of two neighbours, while the third launches a kernel.
pub(super) const LANES: usize = 3;

/// The least and the most that crosses to or from the host in one piece.
const PIECE_BYTES: [usize; 2] = [64, 8 << 20];
/// wgpu keeps a freed buffer until the work that uses it is done. Past so many pieces an allocation
/// waits for that. Below, a small snapshot in each task does not stall the GPU.
const LINGERING_PIECES: usize = 2;
/// All that is not an allocation: the staging buffer, a download for each lane, and the uploads
/// and frees that are under way.
const STAGING_PIECES: usize = 1 + LANES + (UPLOADED_PIECES + 1) + LINGERING_PIECES;
/// That takes at most this fraction of a budget.
const STAGING_DIVISOR: usize = 16;

/// A device's memory, and the way to work on it.
#[derive(Debug)]
pub(super) struct Memory {
    pub pipelines: Arc<Pipelines>,
    /// Another device takes it too, to copy from here. Nobody holds two at once.
    pub stream: Mutex<Stream>,
    pub piece_bytes: usize,
    lingering_bytes: AtomicUsize,
}

#[derive(Debug)]
pub(super) struct Allocation {
    pub buffer: wgpu::Buffer,
    pub memory: Arc<Memory>,
}

impl Memory {
    pub fn new(pipelines: Arc<Pipelines>, budget: usize) -> Result<Self, GpuError> {
        // The buffers on the way are rounded up, and must keep to the adapter's limit too.
        let most = (budget / STAGING_DIVISOR / STAGING_PIECES)
            .min(pipelines.gpu().abilities().buffer_bytes / 4);
        let piece_bytes = 1 << most.clamp(PIECE_BYTES[0], PIECE_BYTES[1]).ilog2();
        let stream = Mutex::new(Stream::new(pipelines.gpu(), piece_bytes)?);
        Ok(Self { pipelines, stream, piece_bytes, lingering_bytes: AtomicUsize::new(0) })
    }

    pub fn staging_bytes(&self) -> usize {
        STAGING_PIECES * self.piece_bytes
    }

    pub fn gpu(&self) -> &Gpu {
        self.pipelines.gpu()
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation, GpuError> {
        if self.lingering_bytes.load(Ordering::Relaxed) > LINGERING_PIECES * self.piece_bytes {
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
