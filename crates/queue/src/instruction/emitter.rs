//! Adds instructions to the graph, with their dependencies, and keeps the accounts.

use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Budget;
use super::commitment::{Addition, Commitment, Removal};
use super::{Allocation, Instruction, Operation};
use crate::buffer::BufferInfo;
use crate::device::{Memory, Storage};
use crate::geometry::{Cuboid, Region};
use crate::order::{Dependencies, History, Id, Order};
use crate::task::Task;
use crate::{Counters, Options, Result, TaskKind};

/// An allocation, as the scheduler follows it.
#[derive(Debug)]
pub(super) struct Tracked {
    pub allocation: Arc<Allocation>,
    pub history: History,
    /// What it takes of the budget.
    pub charged: usize,
    /// Of a reservation, the elements that have memory.
    pub committed: Option<Commitment>,
    /// Whether it took the place of a smaller one.
    pub has_grown: bool,
}

impl Tracked {
    /// It is not allocated yet, unless it has `storage`.
    pub fn new(
        buffer: &Arc<BufferInfo>,
        memory: Memory,
        bounds: Cuboid,
        is_scratch: bool,
        storage: Option<Arc<dyn Storage>>,
    ) -> Self {
        let (buffer, storage) = (buffer.clone(), Mutex::new(storage));
        let allocation = Arc::new(Allocation { buffer, memory, bounds, is_scratch, storage });
        Self {
            allocation,
            history: History::default(),
            charged: 0,
            committed: None,
            has_grown: false,
        }
    }

    pub fn bounds(&self) -> &Cuboid {
        &self.allocation.bounds
    }
}

#[derive(Debug)]
pub(super) struct Emitter {
    pub order: Order,
    /// What has not gone to the executor yet.
    pub batch: Vec<Instruction>,
    /// The task being compiled.
    pub task: Option<Arc<Task>>,
    task_id: Id,
    pub is_urgent: bool,
    counters: Counters,
    device_budget: Budget,
    host_budget: Budget,
}

impl Emitter {
    pub fn new(options: &Options, staging_bytes: usize) -> Self {
        Self {
            order: Order::new(),
            batch: Vec::new(),
            task: None,
            task_id: 0,
            is_urgent: false,
            counters: Counters::default(),
            device_budget: Budget::new(options.memory_budget, staging_bytes),
            host_budget: Budget::new(options.host_memory_budget, 0),
        }
    }

    pub fn begin(&mut self, task: &Arc<Task>) {
        (self.task, self.task_id) = (Some(task.clone()), task.id);
    }

    pub fn task_name(&self) -> &str {
        self.task.as_ref().map_or("", |task| &task.name)
    }

    pub fn counters(&self) -> Counters {
        Counters {
            instructions: self.order.next_id() - 1,
            live_bytes: self.device_budget.live as u64,
            peak_bytes: self.device_budget.peak as u64,
            host_live_bytes: self.host_budget.live as u64,
            host_peak_bytes: self.host_budget.peak as u64,
            ..self.counters
        }
    }

    pub fn has_limits(&self) -> bool {
        self.device_budget.is_limited() || self.host_budget.is_limited()
    }

    pub fn budget(&mut self, memory: Memory) -> &mut Budget {
        if matches!(memory, Memory::Device(_)) {
            &mut self.device_budget
        } else {
            &mut self.host_budget
        }
    }

    pub fn emit(&mut self, operation: Operation, mut dependencies: Dependencies) -> Id {
        let id = self.order.add(&mut dependencies);
        self.push(id, operation, dependencies);
        id
    }

    pub fn synchronise(&mut self, kind: TaskKind) {
        let (operation, (id, dependencies)) = match kind {
            TaskKind::Epoch => (Operation::Epoch, self.order.add_epoch()),
            _ => (Operation::Horizon, self.order.add_horizon()),
        };
        self.push(id, operation, dependencies);
        self.device_budget.forget_before(self.order.epoch());
        self.host_budget.forget_before(self.order.epoch());
    }

    fn push(&mut self, id: Id, operation: Operation, dependencies: Dependencies) {
        self.counters.count(&operation);
        let (task, is_urgent) = (self.task_id, self.is_urgent);
        self.batch.push(Instruction { id, task, dependencies, is_urgent, operation });
    }

    pub fn allocate(&mut self, tracked: &mut Tracked) -> Result<()> {
        let bytes =
            if tracked.committed.is_some() { 0 } else { tracked.allocation.layout().bytes() };
        let mut dependencies = self.charge(tracked, bytes)?;
        tracked.history.write(&(*tracked.bounds()).into(), &self.order, &mut dependencies);
        self.emit(Operation::Allocate(tracked.allocation.clone()), dependencies);
        Ok(())
    }

    pub fn scratch(
        &mut self,
        buffer: &Arc<BufferInfo>,
        memory: Memory,
        bounds: Cuboid,
    ) -> Result<Tracked> {
        let mut tracked = Tracked::new(buffer, memory, bounds, true, None);
        self.allocate(&mut tracked)?;
        Ok(tracked)
    }

    /// Gives memory to `boxes` of a reservation, for which that is `addition`.
    pub fn commit(
        &mut self,
        tracked: &mut Tracked,
        boxes: &[Cuboid],
        addition: Addition,
    ) -> Result<()> {
        let mut dependencies = self.charge(tracked, addition.bytes)?;
        tracked.committed.iter_mut().for_each(|committed| committed.add(boxes, &addition));
        let (allocation, Addition { region, bytes }) = (tracked.allocation.clone(), addition);
        tracked.history.write(&region, &self.order, &mut dependencies);
        self.emit(Operation::Commit { allocation, region, bytes }, dependencies);
        Ok(())
    }

    /// Takes the memory from `bounds` of a reservation.
    pub fn release(&mut self, tracked: &mut Tracked, bounds: &Cuboid) {
        let removal = tracked.committed.as_mut().and_then(|committed| committed.remove(bounds));
        let Some(Removal { dropped, kept, unused, bytes }) = removal else { return };
        // The pages may also hold other elements that are not in use now, but were or will be.
        let mut dependencies = Dependencies::new();
        tracked.history.write(&unused, &self.order, &mut dependencies);
        let allocation = tracked.allocation.clone();
        let id = self.emit(Operation::Release { allocation, dropped, kept }, dependencies);
        self.credit(tracked, bytes.min(tracked.charged), id);
    }

    pub fn free(&mut self, mut tracked: Tracked) {
        let mut dependencies = Dependencies::new();
        tracked.history.write(&(*tracked.bounds()).into(), &self.order, &mut dependencies);
        let id = self.emit(Operation::Free(tracked.allocation.clone()), dependencies);
        let bytes = tracked.charged;
        self.credit(&mut tracked, bytes, id);
    }

    pub fn copy(&mut self, from: &mut Tracked, to: &mut Tracked, region: Region, is_resize: bool) {
        let mut dependencies = Dependencies::new();
        from.history.read(&region, &self.order, &mut dependencies);
        to.history.write(&region, &self.order, &mut dependencies);
        let (from, to) = (from.allocation.clone(), to.allocation.clone());
        self.emit(Operation::Copy { from, to, region, is_resize }, dependencies);
    }

    fn charge(&mut self, tracked: &mut Tracked, bytes: usize) -> Result<Dependencies> {
        let task = self.task.clone();
        let name = task.as_ref().map_or("", |task| &task.name);
        let allocation = &tracked.allocation;
        let mut dependencies = self.budget(allocation.memory).charge(allocation, bytes, name)?;
        dependencies.push(self.order.epoch());
        tracked.charged += bytes;
        Ok(dependencies)
    }

    fn credit(&mut self, tracked: &mut Tracked, bytes: usize, free: Id) {
        tracked.charged -= bytes;
        self.budget(tracked.allocation.memory).credit(tracked.allocation.buffer.id, bytes, free);
    }
}
