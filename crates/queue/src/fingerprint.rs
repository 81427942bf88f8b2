//! Finds out when nodes submit different tasks.
//!
//! Each node sends a hash of its program so far to the next in a ring. Data carries that hash too,
//! so nothing is ever taken from a node whose program has differed.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use crate::order::Id;
use crate::task::Task;
use crate::{Error, ErrorKind, TaskKind};

#[derive(Clone, Debug)]
#[cfg_attr(feature = "mpi", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Fingerprint {
    pub node: usize,
    pub task: Id,
    /// Of this task and all before it.
    pub history: u64,
    description: String,
}

impl Fingerprint {
    /// `earlier` is the history before the task.
    pub fn new(node: usize, task: &Task, earlier: u64) -> Self {
        let mut hasher = FxHasher::default();
        (earlier, task.kind, &task.name, task.range).hash(&mut hasher);
        for buffer in &task.buffers {
            (buffer.info.id, buffer.info.extent, buffer.info.element_bytes).hash(&mut hasher);
            for footprint in buffer.by_node.iter().chain([&buffer.total]) {
                (footprint.reads.boxes(), footprint.writes.boxes()).hash(&mut hasher);
            }
        }
        task.reductions.iter().for_each(|reduction| reduction.slot.hash(&mut hasher));
        task.effects.iter().for_each(|effect| effect.object.hash(&mut hasher));
        let description = match task.kind {
            TaskKind::Epoch => "a wait".to_owned(),
            TaskKind::Horizon => "a horizon".to_owned(),
            _ => ["task `", &task.name, "`"].concat(),
        };
        Self { node, task: task.id, history: hasher.finish(), description }
    }
}

/// How far a node's program is known to be that of the node before it.
#[derive(Debug, Default)]
pub(crate) struct Agreement {
    /// Those that only one of the two has submitted yet.
    unmatched: FxHashMap<Id, Fingerprint>,
    pub submitted: Id,
    pub agreed: Id,
}

impl Agreement {
    pub fn add(&mut self, new: Fingerprint) -> Result<(), Error> {
        let Some(old) = self.unmatched.remove(&new.task) else {
            self.unmatched.insert(new.task, new);
            return Ok(());
        };
        if old.history == new.history {
            self.agreed = self.agreed.max(new.task);
            return Ok(());
        }
        let (a, b) = if old.node < new.node { (old, new) } else { (new, old) };
        let difference = if a.description == b.description {
            "with another range, buffer or mapper than on".to_owned()
        } else {
            format!("in the place of {} on", b.description)
        };
        let message = format!(
            "the nodes submit different tasks: node {} has {} {difference} node {}",
            a.node, a.description, b.node
        );
        Err(Error::new(ErrorKind::Cluster, message))
    }
}
