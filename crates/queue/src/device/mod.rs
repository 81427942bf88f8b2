//! What the queue asks of a device.

mod cpu;
mod parts;
mod shader;
mod ticket;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use cpu::CpuDevice;
pub(crate) use cpu::{UserData, read_bytes, read_bytes_into, write_bytes};
pub use parts::Part;
pub use shader::{Accessor, Interface, Reducer, Scalar, Shader};
pub use ticket::Ticket;

use crate::executor::Executor;
pub use crate::geometry::{Cuboid, Layout, MAX_AXES, Region};
pub use crate::queue::queue_on;
use crate::task::{Body, LocalChunk, Task};
use crate::{Error, ErrorKind, Result, TaskError};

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

    pub(crate) fn at(index: usize) -> Self {
        match index {
            0 => Self::User,
            1 => Self::Host,
            _ => Self::Device(index - 2),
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

/// An open GPU: a `bayplan::gpu::Gpu`, or a reference to one.
pub trait AsGpu {
    #[doc(hidden)]
    fn device_source(&self) -> Arc<dyn DeviceSource>;
}

impl<T: AsGpu> AsGpu for &T {
    fn device_source(&self) -> Arc<dyn DeviceSource> {
        T::device_source(self)
    }
}

/// Gives each queue a device of its own, so that queues that share a GPU do not share failures.
pub trait DeviceSource: Send + Sync + fmt::Debug {
    /// A device that holds nothing yet. `budget` is its share of the queue's.
    fn device(self: Arc<Self>, budget: usize) -> Result<Arc<dyn Device>>;
}

/// An error of a device. Inside a [`TaskError`] it keeps its kind.
pub fn error(kind: ErrorKind, message: impl ToString) -> Error {
    Error::new(kind, message)
}

/// Something with its own memory that runs kernels.
///
/// Each call returns when its work is done. On a GPU it is enough that all later calls will see it
/// as done, and that it no longer needs the host's memory.
pub trait Device: Send + Sync + fmt::Debug {
    /// Whether it runs WGSL in place of closures, and has a memory apart from the host's.
    fn is_gpu(&self) -> bool {
        false
    }

    /// The most bytes of one allocation.
    fn allocation_limit(&self) -> usize {
        usize::MAX
    }

    /// The most that it takes beside its allocations, for data on its way.
    fn staging_bytes(&self) -> usize {
        0
    }

    /// How many calls may be under way at once.
    fn lanes(&self) -> usize;

    /// Memory for `bytes`, which is never 0.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Storage>, TaskError>;

    /// Addresses for `bytes` that take memory only once they are committed, if the device has such.
    fn reserve(&self, _bytes: usize) -> Option<Arc<dyn Storage>> {
        None
    }

    /// Copies `region`. The target is this device's, or else the source is and the target the host's.
    /// A GPU makes all copies from its memory.
    fn copy(&self, from: &Placed, to: &Placed, region: &Region) -> Result<(), TaskError>;

    /// Runs one chunk of a kernel.
    fn launch(&self, launch: &Launch<'_>) -> Result<()>;

    /// Of a GPU, refuses a kernel that does not compile. It is called on the submitting thread.
    fn check(&self, _task: &str, _interface: &Interface) -> Result<()> {
        Ok(())
    }

    /// Of a GPU, waits for the work of all calls so far.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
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

    /// Of the host's memory, copies the elements of `part` to `bytes`, row-major.
    pub fn read(&self, part: &Cuboid, bytes: &mut [u8]) {
        read_bytes_into(self, part, bytes);
    }

    /// Of the host's memory as the target of a copy, sets the elements of `part`.
    pub fn write(&self, part: &Cuboid, bytes: &[u8]) {
        assert!(!(self.storage() as &dyn Any).is::<UserData>(), "user memory is only read");
        write_bytes(self, part, bytes, part);
    }
}

/// One chunk of a task, with the allocations that it works on.
#[derive(Debug)]
pub struct Launch<'a> {
    pub(crate) executor: &'a Arc<Executor>,
    pub(crate) task: &'a Arc<Task>,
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

    /// For each reduction, where the chunk's result goes.
    pub fn partial_results(&self) -> &[Placed] {
        &self.partial_results
    }

    /// Combines elements, which may be none, as the reduction at this position does.
    pub fn fold(&self, reduction: usize, elements: &[u8]) -> Vec<u8> {
        let fold = &self.task.reductions[reduction].fold;
        fold.over(elements.chunks_exact(fold.identity.len()))
    }

    /// The whole of the buffer of an access.
    pub fn extent(&self, access: usize) -> &Cuboid {
        &self.task.buffers[self.task.accesses[access].slot].info.extent
    }

    /// The kernel, if it is in WGSL.
    pub fn shader(&self) -> Option<&Shader> {
        match &self.task.body {
            Some(Body::Wgsl(shader)) => Some(shader),
            _ => None,
        }
    }

    /// The chunk in up to `count` parts, as far as the task allows it to be cut.
    pub fn parts(&self, count: usize) -> Result<Vec<Part>> {
        parts::divide(self.task, self.chunk, if self.task.split.is_undivided { 1 } else { count })
    }

    /// A way to fail the task for what `part` does after the launch has returned.
    pub fn ticket(&self, part: &Part) -> Ticket {
        let (executor, regions) = (Arc::downgrade(self.executor), part.regions.clone());
        Ticket { executor, task: self.task.clone(), regions }
    }
}
