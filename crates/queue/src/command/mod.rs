//! Commands: one node's share of each task, and the transfers between nodes that it needs.

mod generator;

use std::sync::Arc;

pub(crate) use generator::CommandGenerator;

use crate::access::Fold;
use crate::geometry::Region;
use crate::order::Id;
use crate::task::Task;

#[derive(Debug)]
pub(crate) struct Command {
    pub id: Id,
    pub task: Arc<Task>,
    pub work: Work,
}

/// `slot` is a position among the task's buffers.
#[derive(Debug)]
pub(crate) enum Work {
    /// This node's chunks of a kernel, a host task or a fence.
    Execute,
    /// Sends a region to each of some nodes.
    Push {
        slot: usize,
        targets: Vec<(usize, Region)>,
    },
    /// Receives a region, from whichever nodes own its parts.
    AwaitPush {
        slot: usize,
        region: Region,
    },
    /// Sends this node's share of a reduction to the nodes that read the result.
    PushShare {
        slot: usize,
        readers: Vec<usize>,
    },
    /// Receives the shares of the first `contributors` nodes, and combines them in that order.
    Reduce {
        slot: usize,
        fold: Arc<Fold>,
        contributors: usize,
    },
    Discard,
    Horizon,
    Epoch,
}
