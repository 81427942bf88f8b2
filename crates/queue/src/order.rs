//! What the task, command and instruction graphs share: dependencies, horizons and epochs.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::geometry::{Cuboid, Region, RegionMap};

/// A node's position in its graph. Every graph begins with an epoch, which is number 0.
pub(crate) type Id = u64;

pub(crate) type Dependencies = SmallVec<[Id; 8]>;

const MAX_OLD_READS: usize = 16;

/// The newest part of a graph. What lies before the last epoch or applied horizon is forgotten, and
/// that node stands in for it.
#[derive(Debug)]
pub(crate) struct Order {
    epoch: Id,
    pending_horizon: Option<Id>,
    /// From `epoch` on.
    nodes: VecDeque<Node>,
    /// How many nodes have no successor.
    front: usize,
    longest_path: usize,
    last_side_effects: FxHashMap<u64, Id>,
}

#[derive(Debug)]
struct Node {
    depth: usize,
    has_successor: bool,
}

impl Order {
    pub fn new() -> Self {
        Self {
            epoch: 0,
            pending_horizon: None,
            nodes: VecDeque::from([Node { depth: 0, has_successor: false }]),
            front: 1,
            longest_path: 0,
            last_side_effects: FxHashMap::default(),
        }
    }

    pub fn epoch(&self) -> Id {
        self.epoch
    }

    pub fn next_id(&self) -> Id {
        self.epoch + self.nodes.len() as Id
    }

    pub fn front(&self) -> usize {
        self.front
    }

    pub fn longest_path(&self) -> usize {
        self.longest_path
    }

    /// Orders the next node after the last one that used `object`.
    pub fn side_effect(&mut self, object: u64, dependencies: &mut Dependencies) {
        let last = self.last_side_effects.insert(object, self.next_id());
        dependencies.push(last.unwrap_or(self.epoch));
    }

    /// Adds a node, and leaves its `dependencies` sorted, distinct and not empty.
    pub fn add(&mut self, dependencies: &mut Dependencies) -> Id {
        let id = self.next_id();
        dependencies.retain(|&mut before| before != id);
        if dependencies.is_empty() {
            dependencies.push(self.epoch);
        }
        dependencies.iter_mut().for_each(|before| *before = self.epoch.max(*before));
        dependencies.sort_unstable();
        dependencies.dedup();
        let mut depth = 0;
        for before in dependencies {
            let node = &mut self.nodes[(*before - self.epoch) as usize];
            self.front -= usize::from(!std::mem::replace(&mut node.has_successor, true));
            depth = depth.max(node.depth + 1);
        }
        self.nodes.push_back(Node { depth, has_successor: false });
        self.front += 1;
        self.longest_path = self.longest_path.max(depth);
        id
    }

    /// Adds a horizon, and applies the one before it.
    pub fn add_horizon(&mut self) -> (Id, Dependencies) {
        let (id, dependencies) = self.add_after_all();
        if let Some(previous) = self.pending_horizon.replace(id) {
            self.apply(previous);
        }
        (id, dependencies)
    }

    pub fn add_epoch(&mut self) -> (Id, Dependencies) {
        let (id, dependencies) = self.add_after_all();
        self.pending_horizon = None;
        self.apply(id);
        (id, dependencies)
    }

    fn add_after_all(&mut self) -> (Id, Dependencies) {
        let front = (self.epoch..).zip(&self.nodes).filter(|(_, node)| !node.has_successor);
        let mut dependencies = front.map(|(id, _)| id).collect();
        (self.add(&mut dependencies), dependencies)
    }

    fn apply(&mut self, epoch: Id) {
        self.nodes.drain(..(epoch - self.epoch) as usize);
        self.last_side_effects.retain(|_, last| *last > epoch);
        self.epoch = epoch;
    }
}

/// Who last wrote each element of a buffer or an allocation, and who has read it since.
#[derive(Debug, Default)]
pub(crate) struct History {
    writers: RegionMap<Id>,
    readers: Vec<(Cuboid, Id)>,
    /// What was read before `epoch`.
    read_long_ago: Region,
    epoch: Id,
}

impl History {
    /// Notes that the next node of `order` reads `region`.
    pub fn read(&mut self, region: &Region, order: &Order, dependencies: &mut Dependencies) {
        self.forget_before(order.epoch());
        for part in region.boxes() {
            self.writers.visit(part, |_| true, |_, writer| dependencies.push(writer));
            self.readers.push((*part, order.next_id()));
        }
    }

    /// Notes that the next node of `order` writes `region`.
    pub fn write(&mut self, region: &Region, order: &Order, dependencies: &mut Dependencies) {
        self.forget_before(order.epoch());
        for part in region.boxes() {
            self.writers.visit(part, |_| true, |_, writer| dependencies.push(writer));
            while let Some(hit) = self.readers.iter().position(|(read, _)| read.overlaps(part)) {
                let (read, reader) = self.readers.swap_remove(hit);
                read.cut_around(part, |rest| self.readers.push((rest, reader)));
                dependencies.push(reader);
            }
            if self.read_long_ago.boxes().iter().any(|read| read.overlaps(part)) {
                self.read_long_ago.remove_box(part);
                dependencies.push(self.epoch);
            }
            self.writers.set_box(*part, order.next_id());
        }
    }

    /// Notes that `region` has values that no node wrote.
    pub fn write_long_ago(&mut self, region: &Region, order: &Order) {
        self.writers.set(region, order.epoch());
    }

    /// Cuts `region` into the parts that different nodes wrote.
    pub fn by_writer(&mut self, region: &Region, order: &Order) -> SmallVec<[(Id, Region); 1]> {
        self.forget_before(order.epoch());
        let mut groups: SmallVec<[(Id, Region); 1]> = SmallVec::new();
        for (part, writer) in self.writers.parts(region, |_| true) {
            match groups.iter_mut().find(|(other, _)| *other == writer) {
                Some((_, group)) => group.add_box(part),
                None => groups.push((writer, part.into())),
            }
        }
        groups
    }

    /// Done on use, so that a horizon costs nothing for the buffers that rest.
    fn forget_before(&mut self, epoch: Id) {
        if self.epoch < epoch {
            self.epoch = epoch;
            self.writers.replace(|&writer| writer < epoch, epoch);
            for (read, _) in self.readers.extract_if(.., |(_, reader)| *reader < epoch) {
                self.read_long_ago.add_box(read);
            }
            // At worst, a write then waits for the epoch without need.
            if self.read_long_ago.boxes().len() > MAX_OLD_READS {
                self.read_long_ago = self.read_long_ago.hull().into_iter().collect();
            }
        }
    }
}
