//! Virtual buffers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use bayplan_memory::Pages;
use parking_lot::Mutex;

use crate::device::Scalar;
use crate::geometry::{Bounds, Cuboid, Layout, Region, RegionMap};
use crate::order::History;
use crate::scheduler::Event;
use crate::{Error, Result};

/// What a buffer can hold: numbers, arrays of them, and any type that derives `Pod` of bytemuck 1.
///
/// Any bits must be a value, so truth values are stored as `u8`.
pub trait Data: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Data for T {}

/// A row-major array with `N` axes, up to six, that takes memory only where tasks touch it.
///
/// This is a handle, and clones name the same buffer. When the last is dropped, the memory is freed
/// after the tasks that were already submitted.
pub struct Buffer<T, const N: usize> {
    pub(crate) handle: Arc<Handle>,
    element: PhantomData<fn() -> T>,
}

impl<T, const N: usize> Buffer<T, N> {
    /// The name in errors and records.
    pub fn name(&self) -> &str {
        &self.handle.info.name
    }

    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        Bounds::of(&self.handle.info.extent).shape()
    }

    /// Refuses `part` if it is not within the buffer.
    pub(crate) fn check_part(&self, part: Bounds<N>) -> Result<Bounds<N>> {
        let (name, shape) = (self.name(), self.shape());
        if (0..N).all(|axis| part.start[axis] <= part.end[axis] && part.end[axis] <= shape[axis]) {
            return Ok(part);
        }
        Err(Error::argument(format!(
            "{part:?} is not a part of buffer `{name}`, whose shape is {shape:?}"
        )))
    }

    pub(crate) fn new(handle: Handle) -> Self {
        Self { handle: Arc::new(handle), element: PhantomData }
    }
}

impl<T, const N: usize> Clone for Buffer<T, N> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), element: PhantomData }
    }
}

impl<T, const N: usize> fmt::Debug for Buffer<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("name", &self.name()).field("shape", &self.shape()).finish()
    }
}

/// The same on every node, since all create their buffers in the same order.
pub(crate) type BufferId = u64;

/// What never changes about a buffer. Tasks keep this, and not the handle, so that a buffer ends
/// at a fixed place in the program however long they take.
#[derive(Debug)]
pub(crate) struct BufferInfo {
    pub id: BufferId,
    pub name: String,
    pub rank: usize,
    pub extent: Cuboid,
    pub element_bytes: usize,
    pub element_name: &'static str,
    /// The elements' type, if WGSL has it.
    pub scalar: Option<Scalar>,
}

impl BufferInfo {
    pub fn new<T: Data, const N: usize>(
        id: BufferId,
        name: String,
        shape: [usize; N],
    ) -> Result<Self> {
        let element_bytes = size_of::<T>();
        let bytes =
            shape.iter().try_fold(element_bytes, |bytes, &len| bytes.checked_mul(len.max(1)));
        let problem = match bytes {
            _ if element_bytes == 0 => "has elements of no size".to_owned(),
            _ if align_of::<T>() > Pages::size() => {
                "has elements aligned to more than a page".to_owned()
            }
            Some(bytes) if isize::try_from(bytes).is_ok() => {
                return Ok(Self {
                    id,
                    name,
                    rank: N,
                    extent: Bounds::from_shape(shape).cuboid(),
                    element_bytes,
                    element_name: std::any::type_name::<T>(),
                    scalar: Scalar::of::<T>(),
                });
            }
            _ => format!("of shape {shape:?} has more bytes than can be addressed"),
        };
        Err(Error::argument(format!("buffer `{name}` {problem}")))
    }

    pub fn layout(&self, bounds: Cuboid) -> Layout {
        Layout { bounds, element_bytes: self.element_bytes }
    }

    pub fn describe(&self, region: &Region) -> String {
        match self.rank {
            0 => format!("buffer `{}`", self.name),
            rank => format!("{} of buffer `{}`", region.describe(rank), self.name),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Handle {
    pub info: Arc<BufferInfo>,
    pub queue: u64,
    pub contents: Mutex<Contents>,
    pub scheduler: Sender<Event>,
}

/// What the task graph knows of a buffer.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub initialised: RegionMap<()>,
    pub history: History,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // If the queue has ended, it has freed the buffer too.
        let _ = self.scheduler.send(Event::DropBuffer(self.info.id));
    }
}
