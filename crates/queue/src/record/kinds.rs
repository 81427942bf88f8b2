//! The kinds of tasks, commands and instructions.

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskKind {
    /// Runs on the devices.
    Kernel,
    /// Runs on host threads: over a range, once, or collectively.
    Host,
    /// Copies data out.
    Fence,
    /// Forgets part of a buffer.
    Discard,
    /// Stands in for what came before it, once the next horizon exists, so that can be forgotten.
    Horizon,
    /// Orders all that comes before it against all that comes after.
    Epoch,
}

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommandKind {
    /// This node's share of a kernel or a host task.
    Execution,
    /// Sends elements, or a share of a reduction, to the nodes that will read them.
    Push,
    /// Receives elements.
    AwaitPush,
    /// Combines the nodes' shares of a reduction.
    Reduction,
    /// See [`TaskKind::Fence`].
    Fence,
    /// See [`TaskKind::Discard`].
    Discard,
    /// See [`TaskKind::Horizon`].
    Horizon,
    /// See [`TaskKind::Epoch`].
    Epoch,
}

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionKind {
    /// Allocates a box of a buffer, or reserves addresses for all of it.
    Allocate,
    /// Allocates room for one task: for partial results, or a snapshot of what it reads and writes.
    AllocateScratch,
    /// Begins to use more of a reservation.
    Commit,
    /// Gives back pages of a reservation.
    Release,
    /// Frees an allocation.
    Free,
    /// Copies elements to another memory, or to or from scratch.
    Copy,
    /// Copies elements to the allocation that replaces theirs.
    Resize,
    /// Runs a chunk on a device.
    Kernel,
    /// Runs a chunk on the host.
    HostTask,
    /// Combines the partial results of a reduction.
    Reduce,
    /// Sends a box to another node.
    Send,
    /// Waits for a box from other nodes.
    Receive,
    /// See [`TaskKind::Fence`].
    Fence,
    /// See [`TaskKind::Horizon`].
    Horizon,
    /// See [`TaskKind::Epoch`].
    Epoch,
}
