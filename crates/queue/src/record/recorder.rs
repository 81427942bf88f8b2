//! Takes notes as the scheduler works.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{CommandKind, Entry, Graph, InstructionKind, Record, TaskKind};
use crate::buffer::BufferId;
use crate::command::{Command, Work};
use crate::executor::Timing;
use crate::geometry::{Cuboid, Region};
use crate::instruction::{Instruction, Operation};
use crate::order::{Dependencies, History, Id, Order};
use crate::task::{Footprint, Task};

#[derive(Debug)]
pub(crate) struct Recorder {
    record: Record,
    /// Instructions get their dependencies from their own allocations, so those between commands
    /// are worked out only here.
    command_order: Order,
    histories: FxHashMap<BufferId, History>,
}

impl<Kind> Entry<Kind> {
    fn new(id: Id, kind: Kind, task: Id, task_name: Arc<str>, dependencies: &[Id]) -> Self {
        Self {
            id: id as usize,
            kind,
            task: task as usize,
            task_name,
            dependencies: dependencies.iter().map(|&before| before as usize).collect(),
            buffer: None,
            boxes: Vec::new(),
            memory: None,
            is_held: false,
            run: None,
        }
    }

    fn with_boxes<'a>(self, boxes: impl IntoIterator<Item = &'a Cuboid>, rank: usize) -> Self {
        Self { boxes: boxes.into_iter().map(|part| part.ranges(rank)).collect(), ..self }
    }
}

impl<Kind> Graph<Kind> {
    fn starting_with(epoch: Kind) -> Self {
        Self(vec![Entry::new(0, epoch, 0, "".into(), &[])])
    }
}

impl Recorder {
    pub fn new(node: usize) -> Self {
        let record = Record {
            node,
            tasks: Graph::starting_with(TaskKind::Epoch),
            commands: Graph::starting_with(CommandKind::Epoch),
            instructions: Graph::starting_with(InstructionKind::Epoch),
        };
        Self { record, command_order: Order::new(), histories: FxHashMap::default() }
    }

    pub fn snapshot(&self, timings: &[Timing]) -> Record {
        let mut record = self.record.clone();
        for Timing { id, lane, time } in timings {
            record.instructions.0[*id as usize].run = Some((lane.clone(), time.clone()));
        }
        record
    }

    pub fn task(&mut self, task: &Task) {
        let entry =
            Entry::new(task.id, task.kind, task.id, task.name.as_str().into(), &task.dependencies);
        let range = Some(&task.range).filter(|_| task.rank > 0 && task.kind != TaskKind::Fence);
        self.record.tasks.0.push(entry.with_boxes(range, task.rank));
    }

    pub fn command(&mut self, Command { id, task, work }: &Command) {
        let element = || Region::from(Cuboid::UNIT);
        let reading = |slot, reads| Some((slot, Footprint { reads, ..Footprint::default() }));
        let writing = |slot, writes| Some((slot, Footprint { writes, ..Footprint::default() }));
        let (kind, transfer) = match work {
            Work::Execute if task.kind == TaskKind::Fence => (CommandKind::Fence, None),
            Work::Execute => (CommandKind::Execution, None),
            Work::Push { slot, targets } => {
                let boxes = targets.iter().flat_map(|(_, region)| region.boxes());
                (CommandKind::Push, reading(*slot, boxes.copied().collect()))
            }
            Work::PushShare { slot, .. } => (CommandKind::Push, reading(*slot, element())),
            Work::AwaitPush { slot, region } => {
                (CommandKind::AwaitPush, writing(*slot, region.clone()))
            }
            Work::Reduce { slot, .. } => (CommandKind::Reduction, writing(*slot, element())),
            Work::Discard => {
                (CommandKind::Discard, writing(0, task.buffers[0].total.writes.clone()))
            }
            Work::Horizon => (CommandKind::Horizon, None),
            Work::Epoch => (CommandKind::Epoch, None),
        };
        let dependencies = match kind {
            CommandKind::Horizon => self.command_order.add_horizon().1,
            CommandKind::Epoch => self.command_order.add_epoch().1,
            _ => self.order_command(task, transfer.as_ref()),
        };
        let entry = Entry::new(*id, kind, task.id, self.task_name(task.id), &dependencies);
        let entry = match &transfer {
            Some((slot, Footprint { reads, writes })) => {
                let buffer = &task.buffers[*slot].info;
                let entry =
                    entry.with_boxes(reads.boxes().iter().chain(writes.boxes()), buffer.rank);
                Entry { buffer: Some(buffer.name.as_str().into()), ..entry }
            }
            None => entry.with_boxes(task.chunks.iter().map(|chunk| &chunk.bounds), task.rank),
        };
        self.record.commands.0.push(Entry { is_held: true, ..entry });
    }

    pub fn compiled(&mut self, command: &Command) {
        self.record.commands.0[command.id as usize].is_held = false;
    }

    pub fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { id, task, dependencies, operation, .. } = instruction;
        let mut entry =
            Entry::new(*id, kind_of(operation), *task, self.task_name(*task), dependencies);
        if let Some((allocation, region)) = operation.subject() {
            // The partial results of a reduction are a row, even for a buffer without axes.
            let rank = allocation.buffer.rank.max(usize::from(allocation.is_scratch));
            entry = entry.with_boxes(region.boxes(), rank);
            entry.buffer = Some(allocation.buffer.name.as_str().into());
            entry.memory = Some(allocation.memory);
        } else if let Operation::Launch { task, chunk, .. } = operation {
            entry = entry.with_boxes([&task.chunks[*chunk].bounds], task.rank);
            entry.memory = Some(task.chunks[*chunk].memory);
        }
        self.record.instructions.0.push(entry);
    }

    fn task_name(&self, task: Id) -> Arc<str> {
        self.record.tasks.0[task as usize].task_name.clone()
    }

    /// Adds a `transfer` of one of the task's buffers, or else its execution.
    fn order_command(
        &mut self,
        task: &Task,
        transfer: Option<&(usize, Footprint)>,
    ) -> Dependencies {
        let (order, mut dependencies) = (&mut self.command_order, Dependencies::new());
        for (slot, buffer) in task.buffers.iter().enumerate() {
            let is_reduced = task.reductions.iter().any(|reduction| reduction.slot == slot);
            let footprint = match transfer {
                Some((moved, footprint)) if *moved == slot => footprint,
                Some(_) => continue,
                None if is_reduced => &buffer.total,
                None => &buffer.by_node[self.record.node],
            };
            let history = self.histories.entry(buffer.info.id).or_default();
            history.read(&footprint.reads, order, &mut dependencies);
            history.write(&footprint.writes, order, &mut dependencies);
        }
        for effect in task.effects.iter().filter(|_| transfer.is_none()) {
            order.side_effect(effect.object, &mut dependencies);
        }
        order.add(&mut dependencies);
        dependencies
    }
}

fn kind_of(operation: &Operation) -> InstructionKind {
    match operation {
        Operation::Allocate(allocation) if allocation.is_scratch => {
            InstructionKind::AllocateScratch
        }
        Operation::Allocate(_) => InstructionKind::Allocate,
        Operation::Commit { .. } => InstructionKind::Commit,
        Operation::Release { .. } => InstructionKind::Release,
        Operation::Free(_) => InstructionKind::Free,
        Operation::Copy { is_resize: true, .. } => InstructionKind::Resize,
        Operation::Copy { .. } => InstructionKind::Copy,
        Operation::Launch { task, .. } => match task.kind {
            TaskKind::Kernel => InstructionKind::Kernel,
            TaskKind::Fence => InstructionKind::Fence,
            _ => InstructionKind::HostTask,
        },
        Operation::Reduce { .. } => InstructionKind::Reduce,
        Operation::Send { .. } => InstructionKind::Send,
        Operation::Receive { .. } => InstructionKind::Receive,
        Operation::Horizon => InstructionKind::Horizon,
        Operation::Epoch => InstructionKind::Epoch,
    }
}
