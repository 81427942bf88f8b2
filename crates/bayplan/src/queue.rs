//! A task queue that looks ahead, so that each buffer is allocated once.
//!
//! A task says which elements each chunk of its range reads and writes. From that the queue orders
//! the tasks, spreads them over threads, devices and nodes, and moves only what is needed. The
//! result is that of running them one by one. `docs/queue.md` is the manual.
//!
//! ```
//! use bayplan::queue::{Mapper, Options, Queue};
//!
//! let mut queue = Queue::new(&Options::new().devices(2))?;
//! let values = queue.buffer_from("values", [6], [1, 4, 9, 16, 25, 36])?;
//! let steps = queue.buffer::<i32, 1>("steps", [6])?;
//!
//! let accesses = (values.read(Mapper::neighborhood([1])), steps.discard_write(Mapper::one_to_one()));
//! queue.kernel("differences", [6]).run(accesses, |chunk, (values, mut steps)| {
//!     for at in chunk.range(0) {
//!         steps[[at]] = values[[at]] - values[[at.saturating_sub(1)]];
//!     }
//! })?;
//! assert_eq!(queue.fence(&steps)?.wait()?, [0, 3, 5, 7, 9, 11]);
//! # Ok::<(), bayplan::queue::Error>(())
//! ```

/// The crate `mpi`, in the version that the queue uses.
#[cfg(feature = "mpi")]
pub use bayplan_queue::rsmpi as mpi;
#[doc(inline)]
pub use bayplan_queue::{
    Accesses, Bounds, Buffer, Chunk, CollectiveGroup, CommandKind, Communicator, Counters, Data,
    Entry, Error, ErrorKind, Fence, Graph, Growth, HostObject, InstructionKind, Lookahead, Mapper,
    Memory, ObjectGuard, Options, Queue, RangeTask, ReadAccess, Record, ReduceAccess, Reducer,
    Result, SideEffect, TaskError, TaskKind, TaskRange, View, ViewMut, Wgsl, WriteAccess, simulate,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/queue.md")]
struct Manual;
