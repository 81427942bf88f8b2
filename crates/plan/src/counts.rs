//! Counts of what runs ask of a device. Each thread has its own, since a run submits from its caller's.

use std::cell::Cell;

/// What some runs have asked of a GPU, and of the CPU beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Batches of commands that were handed to the driver.
    pub submissions: u64,
    /// Calls of shaders.
    pub dispatches: u64,
    /// Bind groups that were made.
    pub bind_groups: u64,
    /// Bytes written to the GPU: tensors, and the lengths and strides that shaders are given.
    pub uploaded_bytes: u64,
    /// Bytes copied back.
    pub downloaded_bytes: u64,
    /// Steps that the CPU ran.
    pub cpu_steps: u64,
}

thread_local!(static COUNTS: Cell<Counts> = Cell::default());

/// Adds to this thread's counts.
pub fn note(change: impl FnOnce(&mut Counts)) {
    let mut counts = COUNTS.get();
    change(&mut counts);
    COUNTS.set(counts);
}

/// Calls `work`, and gives what it has counted.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Counts) {
    let (before, outcome, after) = (COUNTS.get(), work(), COUNTS.get());
    let counts = Counts {
        submissions: after.submissions - before.submissions,
        dispatches: after.dispatches - before.dispatches,
        bind_groups: after.bind_groups - before.bind_groups,
        uploaded_bytes: after.uploaded_bytes - before.uploaded_bytes,
        downloaded_bytes: after.downloaded_bytes - before.downloaded_bytes,
        cpu_steps: after.cpu_steps - before.cpu_steps,
    };
    (outcome, counts)
}
