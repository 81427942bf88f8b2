//! From commands to instructions.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::coherence::BufferState;
use super::emitter::{Emitter, Tracked};
use super::placement::Placer;
use super::requirements::{Requirement, requirements};
use super::{Instruction, Operation};
use crate::access::Fold;
use crate::buffer::{BufferId, BufferInfo};
use crate::cluster::Tag;
use crate::command::{Command, Work};
use crate::device::{Device, Memory, Storage};
use crate::geometry::{Cuboid, Region};
use crate::order::Dependencies;
use crate::task::Task;
use crate::{Counters, Growth, Options, Result};

#[derive(Debug)]
pub(crate) struct InstructionGenerator {
    pub(super) node: usize,
    pub(super) emitter: Emitter,
    pub(super) placer: Placer,
    pub(super) buffers: FxHashMap<BufferId, BufferState>,
}

impl InstructionGenerator {
    /// `owners` are the host and then the devices.
    pub fn new(
        options: &Options,
        growth: Growth,
        node: usize,
        owners: Vec<Arc<dyn Device>>,
    ) -> Self {
        let (is_strict, warnings) = (options.is_strict, options.warnings.clone());
        let emitter = Emitter::new(options, owners.iter().map(|owner| owner.staging_bytes()).sum());
        let placer = Placer { growth, is_strict, warnings, owners };
        Self { node, emitter, placer, buffers: FxHashMap::default() }
    }

    pub fn counters(&self) -> Counters {
        self.emitter.counters()
    }

    /// The instructions that have not been taken yet.
    pub fn batch(&mut self) -> &mut Vec<Instruction> {
        &mut self.emitter.batch
    }

    pub fn create_buffer(&mut self, info: Arc<BufferInfo>, values: Option<Arc<dyn Storage>>) {
        let mut buffer = BufferState::new(info, self.placer.owners.len() - 1);
        if let Some(values) = values {
            buffer.initialise(values, &self.emitter);
        }
        self.buffers.insert(buffer.info.id, buffer);
    }

    pub fn charge_user_data(&mut self, buffer: BufferId) {
        if let Some(buffer) = self.buffers.get_mut(&buffer) {
            buffer.charge_user_data(&mut self.emitter);
        }
    }

    pub fn drop_buffer(&mut self, buffer: BufferId) {
        let placements = self.buffers.remove(&buffer).into_iter().flat_map(|it| it.placements);
        placements.flat_map(|it| it.allocations).for_each(|tracked| self.emitter.free(tracked));
    }

    /// After a failure, when its records may be half updated.
    pub fn forget_buffer(&mut self, buffer: BufferId) {
        self.buffers.remove(&buffer);
    }

    /// Notes what `command` will need, and says whether that takes an allocation not yet foreseen.
    pub fn anticipate(&mut self, command: &Command) -> bool {
        let mut is_allocating = false;
        for Requirement { slot, memory, boxes } in requirements(command) {
            let buffer = find(&mut self.buffers, &command.task.buffers[slot].info);
            is_allocating |= self.placer.anticipate(buffer, memory, &boxes);
        }
        is_allocating
    }

    pub fn compile(&mut self, command: &Command) -> Result<()> {
        self.emitter.begin(&command.task);
        self.emitter.is_urgent = matches!(command.work, Work::Push { .. } | Work::PushShare { .. });
        let outcome = self.allocate_for(command).and_then(|()| self.translate(command));
        // What the task's closure holds must go with its last instruction.
        (self.emitter.task, self.emitter.is_urgent) = (None, false);
        outcome
    }

    pub(super) fn buffer(&mut self, info: &BufferInfo) -> (&mut BufferState, &mut Emitter) {
        (find(&mut self.buffers, info), &mut self.emitter)
    }

    fn allocate_for(&mut self, command: &Command) -> Result<()> {
        // An epoch must be compiled whatever happens, or nobody would stop waiting.
        let is_budgeted = self.emitter.has_limits()
            && !matches!(command.work, Work::Horizon | Work::Epoch | Work::Discard);
        let required = requirements(command);
        for requirement @ &Requirement { slot, memory, ref boxes } in &required {
            if is_budgeted {
                self.make_room(&command.task, &required, requirement);
            }
            let usage = &command.task.buffers[slot];
            let doomed = || match (&command.work, usage.by_node.get(self.node)) {
                (Work::Execute, Some(own)) => own.writes.clone().without(&own.reads),
                (Work::AwaitPush { region, .. }, _) => region.clone(),
                _ => Region::default(),
            };
            let buffer = find(&mut self.buffers, &usage.info);
            self.placer.require(buffer, memory, boxes, doomed, &mut self.emitter)?;
        }
        if is_budgeted { self.make_scratch_room(command, &required) } else { Ok(()) }
    }

    fn translate(&mut self, Command { task, work, .. }: &Command) -> Result<()> {
        match work {
            Work::Execute => self.execute(task)?,
            Work::Push { slot, targets } => {
                for (node, region) in targets {
                    self.send(task, *slot, region, *node, None);
                }
            }
            Work::PushShare { slot, readers } => {
                let label = Cuboid::line(self.node..self.node + 1);
                for &node in readers {
                    self.send(task, *slot, &Cuboid::UNIT.into(), node, Some(label));
                }
            }
            Work::AwaitPush { slot, region } => self.receive(task, *slot, region),
            Work::Reduce { slot, fold, contributors } => {
                let (info, bounds) = (&task.buffers[*slot].info, Cuboid::line(0..*contributors));
                let mut shares = self.emitter.scratch(info, Memory::Host, bounds)?;
                let mut dependencies = Dependencies::new();
                shares.history.write(&bounds.into(), &self.emitter.order, &mut dependencies);
                let (into, tag) = (shares.allocation.clone(), Tag::transfer(task, *slot));
                self.emitter.emit(Operation::Receive { into, bounds, tag }, dependencies);
                self.reduce(info, fold, Some(shares));
            }
            Work::Discard => self.discard(task)?,
            Work::Horizon | Work::Epoch => self.emitter.synchronise(task.kind),
        }
        Ok(())
    }

    /// Each box goes as soon as it is written.
    fn send(
        &mut self,
        task: &Task,
        slot: usize,
        region: &Region,
        node: usize,
        label: Option<Cuboid>,
    ) {
        let (buffer, emitter) = self.buffer(&task.buffers[slot].info);
        buffer.make_coherent(Memory::Host, region, emitter);
        for &part in region.boxes() {
            let source = buffer.allocation(Memory::Host, &part);
            for (_, piece) in source.history.by_writer(&part.into(), &emitter.order) {
                for &bounds in piece.boxes() {
                    let mut dependencies = Dependencies::new();
                    source.history.read(&bounds.into(), &emitter.order, &mut dependencies);
                    let (from, tag) = (source.allocation.clone(), Tag::transfer(task, slot));
                    let label = label.unwrap_or(bounds);
                    emitter.emit(Operation::Send { from, bounds, node, tag, label }, dependencies);
                }
            }
        }
    }

    /// Each box is awaited alone, so that one halo does not wait for another.
    fn receive(&mut self, task: &Task, slot: usize, region: &Region) {
        let (buffer, emitter) = self.buffer(&task.buffers[slot].info);
        for &bounds in region.boxes() {
            let mut dependencies = Dependencies::new();
            if let Some(target) =
                buffer.write(Memory::Host, &bounds.into(), emitter, &mut dependencies)
            {
                let (into, tag) = (target.allocation.clone(), Tag::transfer(task, slot));
                emitter.emit(Operation::Receive { into, bounds, tag }, dependencies);
            }
        }
    }

    /// Folds `terms` into the buffer's element on the host, and frees them.
    pub(super) fn reduce(
        &mut self,
        info: &BufferInfo,
        fold: &Arc<Fold>,
        mut terms: Option<Tracked>,
    ) {
        let (buffer, emitter) = self.buffer(info);
        let mut dependencies = Dependencies::new();
        if let Some(terms) = &mut terms {
            terms.history.read(&(*terms.bounds()).into(), &emitter.order, &mut dependencies);
        }
        if let Some(result) =
            buffer.write(Memory::Host, &Cuboid::UNIT.into(), emitter, &mut dependencies)
        {
            let (from, to) =
                (terms.as_ref().map(|it| it.allocation.clone()), result.allocation.clone());
            emitter.emit(Operation::Reduce { fold: fold.clone(), from, to }, dependencies);
        }
        terms.into_iter().for_each(|terms| emitter.free(terms));
    }

    fn discard(&mut self, task: &Task) -> Result<()> {
        let Some(dropped) = &task.buffers[0].total.writes.hull() else { return Ok(()) };
        let buffer = find(&mut self.buffers, &task.buffers[0].info);
        buffer.invalidate(&(*dropped).into());
        buffer.free_outdated_user_data(&mut self.emitter);
        let mut memories =
            (0..self.placer.owners.len() - 1).map(Memory::Device).chain([Memory::Host]);
        memories
            .try_for_each(|memory| self.placer.shrink(buffer, memory, dropped, &mut self.emitter))
    }
}

fn find<'a>(
    buffers: &'a mut FxHashMap<BufferId, BufferState>,
    info: &BufferInfo,
) -> &'a mut BufferState {
    buffers.get_mut(&info.id).expect("a buffer outlives the commands that use it")
}
