//! From tasks to this node's commands.
//!
//! Nobody asks for data. Each node evaluates the mappers of all, so the last writer of an element
//! knows who lacks it, and a reader knows what it lacks, though not from whom.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Command, Work};
use crate::TaskKind;
use crate::access::Fold;
use crate::buffer::{BufferId, BufferInfo};
use crate::geometry::{Cuboid, Region, RegionMap};
use crate::index_set::IndexSet;
use crate::order::Id;
use crate::task::{Task, Topology};

#[derive(Debug)]
pub(crate) struct CommandGenerator {
    topology: Topology,
    /// A single node has no use for these.
    buffers: FxHashMap<BufferId, Distribution>,
    last_id: Id,
}

#[derive(Debug, Default)]
struct Distribution {
    /// The elements whose newest values are on this node.
    fresh: RegionMap<Holding>,
    /// A reduction whose shares are not combined yet, and how many nodes hold one.
    pending: Option<(Arc<Fold>, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holding {
    /// This node wrote it, and these nodes have it.
    Original(IndexSet),
    Copy,
}

impl CommandGenerator {
    pub fn new(topology: Topology) -> Self {
        Self { topology, buffers: FxHashMap::default(), last_id: 0 }
    }

    /// How many have been made.
    pub fn count(&self) -> u64 {
        self.last_id
    }

    pub fn create_buffer(&mut self, buffer: &BufferInfo, is_initialised: bool) {
        if self.topology.nodes > 1 {
            let distribution = self.buffers.entry(buffer.id).or_default();
            if is_initialised {
                distribution.fresh.set(&buffer.extent.into(), Holding::Copy);
            }
        }
    }

    pub fn drop_buffer(&mut self, buffer: BufferId) {
        self.buffers.remove(&buffer);
    }

    /// The commands for `task`, with every push before anything that waits.
    pub fn generate(&mut self, task: Arc<Task>) -> impl Iterator<Item = Command> + use<> {
        let node = self.topology.node;
        let mut works = Vec::new();
        for (slot, buffer) in task.buffers.iter().enumerate() {
            if let Some(distribution) = self.buffers.get_mut(&buffer.info.id) {
                distribution.resolve_reduction(&task, slot, node, &mut works);
                distribution.exchange(&task, slot, node, &mut works);
                distribution.record_writes(&task, slot, node);
            }
        }
        works.sort_by_key(|work| !matches!(work, Work::Push { .. } | Work::PushShare { .. }));
        works.extend(match task.kind {
            TaskKind::Horizon => Some(Work::Horizon),
            TaskKind::Epoch => Some(Work::Epoch),
            TaskKind::Discard => Some(Work::Discard),
            _ => (node < task.working_nodes).then_some(Work::Execute),
        });
        let first_id = self.last_id + 1;
        self.last_id += works.len() as Id;
        works.into_iter().zip(first_id..).map(move |(work, id)| Command {
            id,
            task: task.clone(),
            work,
        })
    }
}

impl Distribution {
    fn resolve_reduction(&mut self, task: &Task, slot: usize, node: usize, works: &mut Vec<Work>) {
        let buffer = &task.buffers[slot];
        if buffer.total.reads.is_empty() {
            return;
        }
        let Some((fold, contributors)) = self.pending.take() else { return };
        let reads = |&reader: &usize| !buffer.by_node[reader].reads.is_empty();
        let readers: Vec<_> = (0..buffer.by_node.len()).filter(reads).collect();
        if readers.contains(&node) {
            let holders = readers.iter().copied().fold(IndexSet::default(), IndexSet::with);
            let holding =
                if readers[0] == node { Holding::Original(holders) } else { Holding::Copy };
            self.fresh.set_box(Cuboid::UNIT, holding);
            works.push(Work::Reduce { slot, fold, contributors });
        }
        if node < contributors {
            works.push(Work::PushShare { slot, readers });
        }
    }

    fn exchange(&mut self, task: &Task, slot: usize, node: usize, works: &mut Vec<Work>) {
        let mut targets = Vec::new();
        for (reader, footprint) in task.buffers[slot].by_node.iter().enumerate() {
            if reader == node {
                let missing = self.fresh.missing(footprint.reads.boxes());
                if !missing.is_empty() {
                    self.fresh.set(&missing, Holding::Copy);
                    works.push(Work::AwaitPush { slot, region: missing });
                }
                continue;
            }
            let lacks = |it: &_| matches!(it, Holding::Original(nodes) if !nodes.contains(reader));
            let mut region = Region::default();
            for (part, holding) in self.fresh.parts(&footprint.reads, lacks) {
                if let Holding::Original(holders) = holding {
                    self.fresh.set_box(part, Holding::Original(holders.with(reader)));
                    region.add_box(part);
                }
            }
            if !region.is_empty() {
                targets.push((reader, region));
            }
        }
        if !targets.is_empty() {
            works.push(Work::Push { slot, targets });
        }
    }

    fn record_writes(&mut self, task: &Task, slot: usize, node: usize) {
        let buffer = &task.buffers[slot];
        if buffer.total.writes.is_empty() {
            return;
        }
        self.fresh.remove(&buffer.total.writes);
        let reduction = task.reductions.iter().find(|reduction| reduction.slot == slot);
        self.pending = reduction
            .filter(|_| task.working_nodes > 1)
            .map(|reduction| (reduction.fold.clone(), task.working_nodes));
        if let (Some(own), None) = (buffer.by_node.get(node), &self.pending) {
            self.fresh.set(&own.writes, Holding::Original(IndexSet::of(node)));
        }
    }
}
