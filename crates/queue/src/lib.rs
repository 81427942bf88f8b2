//! A task queue that looks ahead, so that each buffer is allocated once.
//!
//! The submitting thread checks each *task* and orders it. The scheduler's thread turns it into this
//! node's *commands*, holds those that need new memory, and compiles them to *instructions*, which the
//! executor runs out of order. The design follows Celerity's.
//!
//! This crate is internal to bayplan. What `bayplan::queue` exports of it is public, and the rest
//! may change in any release.

#![warn(missing_docs)]

mod access;
mod buffer;
mod cluster;
mod command;
pub mod device;
mod error;
mod executor;
mod fence;
mod fingerprint;
mod geometry;
mod index_set;
mod instruction;
mod lookahead;
#[cfg(feature = "mpi")]
mod mpi;
mod options;
mod order;
mod queue;
mod record;
mod scheduler;
mod task;

#[cfg(feature = "mpi")]
pub use ::mpi as rsmpi;
pub use access::{
    Accesses, HostObject, Mapper, ObjectGuard, ReadAccess, ReduceAccess, Reducer, SideEffect,
    UntypedAccess, UntypedBuffer, UntypedView, View, ViewMut, WriteAccess,
};
pub use buffer::{Buffer, Data};
pub use cluster::{CollectiveGroup, Communicator, simulate};
pub use device::Memory;
pub use error::{Error, ErrorKind, Result, TaskError};
pub use fence::Fence;
pub use geometry::{Bounds, Chunk, TaskRange};
pub use options::{Growth, Lookahead, Options};
pub use queue::Queue;
pub use record::{CommandKind, Counters, Entry, Graph, InstructionKind, Record, TaskKind};
pub use task::{RangeTask, Wgsl};
