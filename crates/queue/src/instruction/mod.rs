//! Instructions: a node's commands with every allocation, copy and message spelled out.

mod budget;
mod coherence;
mod commitment;
mod emitter;
mod eviction;
mod generator;
mod growth;
mod launch;
mod placement;
mod requirements;

use std::sync::Arc;

pub(crate) use generator::InstructionGenerator;
use parking_lot::Mutex;

use crate::access::Fold;
use crate::buffer::BufferInfo;
use crate::cluster::Tag;
use crate::device::{Memory, Placed, Storage};
use crate::geometry::{Cuboid, Layout, Region};
use crate::order::{Dependencies, Id};
use crate::task::Task;

#[derive(Debug)]
pub(crate) struct Instruction {
    pub id: Id,
    /// The task that it was compiled for. A failure cancels that task's and all later ones.
    pub task: Id,
    pub dependencies: Dependencies,
    /// Whether another node waits for it.
    pub is_urgent: bool,
    pub operation: Operation,
}

#[derive(Debug)]
pub(crate) enum Operation {
    Allocate(Arc<Allocation>),
    /// Begins to use more of a reservation.
    Commit {
        allocation: Arc<Allocation>,
        region: Region,
        bytes: usize,
    },
    /// Gives back the pages around `dropped` that hold nothing of `kept`.
    Release {
        allocation: Arc<Allocation>,
        dropped: Cuboid,
        kept: Region,
    },
    Free(Arc<Allocation>),
    Copy {
        from: Arc<Allocation>,
        to: Arc<Allocation>,
        region: Region,
        is_resize: bool,
    },
    Launch {
        task: Arc<Task>,
        chunk: usize,
        accesses: Vec<Option<Arc<Allocation>>>,
        partial_results: Vec<Arc<Allocation>>,
    },
    /// Combines all elements of `from`, if there are any, into the only element of `to`.
    Reduce {
        fold: Arc<Fold>,
        from: Option<Arc<Allocation>>,
        to: Arc<Allocation>,
    },
    /// The receiver knows the elements of `bounds` as `label`.
    Send {
        from: Arc<Allocation>,
        bounds: Cuboid,
        node: usize,
        tag: Tag,
        label: Cuboid,
    },
    Receive {
        into: Arc<Allocation>,
        bounds: Cuboid,
        tag: Tag,
    },
    Horizon,
    Epoch,
}

/// A box of a buffer in one memory. It has storage from its `Allocate` to its `Free`.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub buffer: Arc<BufferInfo>,
    pub memory: Memory,
    pub bounds: Cuboid,
    /// Whether it serves one task alone, for a snapshot or the partial results of a reduction.
    pub is_scratch: bool,
    pub storage: Mutex<Option<Arc<dyn Storage>>>,
}

impl Allocation {
    pub fn layout(&self) -> Layout {
        self.buffer.layout(self.bounds)
    }

    pub fn placed(&self) -> Placed {
        let storage = self.storage.lock().clone().expect("it is used while it is allocated");
        Placed { storage, layout: self.layout() }
    }
}

impl Operation {
    /// The elements that it is about, and the allocation that they go to or else come from.
    pub fn subject(&self) -> Option<(&Allocation, Region)> {
        Some(match self {
            Self::Allocate(allocation)
            | Self::Free(allocation)
            | Self::Reduce { to: allocation, .. } => (allocation, allocation.bounds.into()),
            Self::Commit { allocation, region, .. } | Self::Copy { to: allocation, region, .. } => {
                (allocation, region.clone())
            }
            Self::Release { allocation, dropped: bounds, .. }
            | Self::Send { from: allocation, bounds, .. }
            | Self::Receive { into: allocation, bounds, .. } => (allocation, (*bounds).into()),
            Self::Launch { .. } | Self::Horizon | Self::Epoch => return None,
        })
    }

    /// The memory whose owner does the work.
    pub fn site(&self) -> Memory {
        match self {
            Self::Allocate(allocation)
            | Self::Free(allocation)
            | Self::Commit { allocation, .. }
            | Self::Release { allocation, .. } => allocation.memory,
            Self::Copy { from, to, .. } if to.memory == Memory::Host => from.memory,
            Self::Copy { to, .. } => to.memory,
            Self::Launch { task, chunk, .. } => task.chunks[*chunk].memory,
            _ => Memory::Host,
        }
    }
}
