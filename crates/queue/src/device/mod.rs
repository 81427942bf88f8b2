//! What the queue asks of a device.

mod cpu;
mod parts;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use cpu::CpuDevice;
pub(crate) use cpu::{UserData, read_bytes, read_bytes_into, write_bytes};

pub use crate::geometry::{Cuboid, Layout, Region};
pub use crate::queue::queue_on;
use crate::task::{LocalChunk, Task};
use crate::{Result, TaskError};

/// One of a node's memories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// The values that a buffer was created from.
    User,
    /// Where host tasks, fences and messages find their data.
    Host,
    /// That of the device with this number.
    Device(usize),
}

impl Memory {
    pub(crate) fn index(self) -> usize {
        match self {
            Self::User => 0,
            Self::Host => 1,
            Self::Device(device) => 2 + device,
        }
    }

    /// Who works on it: 0 for the host, and then the devices.
    pub(crate) fn owner(self) -> usize {
        self.index().saturating_sub(1)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("user memory"),
            Self::Host => f.write_str("the host"),
            Self::Device(device) => write!(f, "device {device}"),
        }
    }
}

/// Something with its own memory that runs kernels. Each call returns when its work is done.
pub trait Device: Send + Sync + fmt::Debug {
    /// How many calls may be under way at once.
    fn lanes(&self) -> usize;

    /// Memory for `bytes`, which is never 0.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Storage>, TaskError>;

    /// Addresses for `bytes` that take memory only once they are committed, if the device has such.
    fn reserve(&self, _bytes: usize) -> Option<Arc<dyn Storage>> {
        None
    }

    /// Copies `region`. The target is this device's, or else the source is and the target the host's.
    fn copy(&self, from: &Placed, to: &Placed, region: &Region) -> Result<(), TaskError>;

    /// Runs one chunk of a kernel.
    fn launch(&self, launch: &Launch<'_>) -> Result<()>;
}

/// Bytes in some memory. Dropping the last reference frees them.
pub trait Storage: Any + Send + Sync + fmt::Debug {
    /// Readies `bytes` of reserved storage, which lie in `runs`.
    fn commit(
        &self,
        _bytes: usize,
        _runs: &mut dyn Iterator<Item = Range<usize>>,
    ) -> Result<(), TaskError> {
        Ok(())
    }

    /// Gives back the memory under part of reserved storage.
    fn release(&self, _bytes: &Unused) {}
}

/// A range of bytes that nothing refers to. Only the executor can vouch for that.
#[derive(Debug)]
pub struct Unused(pub(crate) Range<usize>);

impl Unused {
    /// The range.
    pub fn bytes(&self) -> Range<usize> {
        self.0.clone()
    }
}

/// An allocation, as it is lent to a device for one call.
#[derive(Debug)]
pub struct Placed {
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) layout: Layout,
}

impl Placed {
    /// The bytes.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// The elements that they hold.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// One chunk of a task, with the allocations that it works on.
#[derive(Debug)]
pub struct Launch<'a> {
    pub(crate) task: &'a Task,
    pub(crate) chunk: &'a LocalChunk,
    /// For each access, unless its region is empty.
    pub(crate) accesses: Vec<Option<Placed>>,
    /// An element for each reduction.
    pub(crate) partial_results: Vec<Placed>,
}

impl Launch<'_> {
    /// The task's name.
    pub fn name(&self) -> &str {
        &self.task.name
    }

    /// The indices to run.
    pub fn chunk(&self) -> &Cuboid {
        &self.chunk.bounds
    }

    /// For each access, its elements and, unless there are none, where they are.
    pub fn accesses(&self) -> impl Iterator<Item = (&Region, Option<&Placed>)> {
        self.chunk.regions.iter().zip(self.accesses.iter().map(Option::as_ref))
    }
}
