//! Near a budget, gives up copies that are stale, and then those that another memory holds too.

use super::coherence::BufferState;
use super::emitter::Emitter;
use super::generator::InstructionGenerator;
use super::requirements::{Requirement, requirements};
use crate::Result;
use crate::access::Mode;
use crate::command::{Command, Work};
use crate::device::Memory;
use crate::geometry::{Cuboid, Region};
use crate::task::LocalChunk;

impl InstructionGenerator {
    /// Evicts until what `command` needs fits the budgets, or nothing is left to evict.
    pub(super) fn make_room(&mut self, command: &Command) -> Result<()> {
        let (task, required) = (&command.task, requirements(command));
        // On the host, and on the devices.
        let mut needs = [0_usize; 2];
        let mut add = |memory: Memory, bytes| {
            let need = &mut needs[memory.owner().min(1)];
            *need = need.saturating_add(bytes);
        };
        for Requirement { slot, memory, boxes } in &required {
            let buffer = self.buffers.get_mut(&task.buffers[*slot].info.id);
            add(*memory, buffer.map_or(0, |it| self.placer.bytes_needed(it, *memory, boxes)));
        }
        if matches!(command.work, Work::Execute) {
            task.chunks.iter().for_each(|chunk| add(chunk.memory, scratch_bytes(command, chunk)));
        }
        let indices = Memory::Host.index()..Memory::Device(self.placer.owners.len() - 1).index();
        let is_short = |emitter: &mut Emitter, memory: Memory| {
            emitter.budget(memory).shortfall(needs[memory.owner().min(1)]) > 0
        };
        if ![Memory::Host, Memory::Device(0)].into_iter().any(|it| is_short(&mut self.emitter, it))
        {
            return Ok(());
        }
        // The oldest buffers go first, and on every run the same.
        let mut buffers: Vec<_> = self.buffers.values_mut().collect();
        buffers.sort_by_key(|buffer| buffer.info.id);
        for is_only_stale in [true, false] {
            for (buffer, memory) in (0..buffers.len())
                .flat_map(|at| indices.clone().map(move |it| (at, Memory::at(it))))
            {
                if is_short(&mut self.emitter, memory) {
                    let buffer = &mut *buffers[buffer];
                    let is_own = |it: &&Requirement| {
                        it.memory == memory && task.buffers[it.slot].info.id == buffer.info.id
                    };
                    let mut in_use = Region::default();
                    required
                        .iter()
                        .filter(is_own)
                        .flat_map(|it| &it.boxes)
                        .for_each(|part| in_use.add_box(*part));
                    evict(buffer, memory, &in_use, is_only_stale, &mut self.emitter);
                }
            }
        }
        self.emitter.budget(Memory::Host).check(&task.name)
    }
}

/// For the snapshots of a chunk, and its results of reductions.
fn scratch_bytes(Command { task, .. }: &Command, chunk: &LocalChunk) -> usize {
    let snapshots = task.accesses.iter().zip(&chunk.regions).filter_map(|(access, region)| {
        let usage = &task.buffers[access.slot];
        let hull = region
            .hull()
            .filter(|_| access.mode == Mode::Read && region.overlaps(&usage.aliased))?;
        Some(usage.info.layout(hull).bytes())
    });
    let results = task.reductions.iter().map(|it| task.buffers[it.slot].info.element_bytes);
    snapshots.chain(results).fold(0, usize::saturating_add)
}

/// A reservation gives back its pages one by one, and any other allocation goes whole or not at all.
fn evict(
    buffer: &mut BufferState,
    memory: Memory,
    in_use: &Region,
    is_only_stale: bool,
    emitter: &mut Emitter,
) {
    let precious = |buffer: &BufferState, bounds: &Cuboid| {
        let mut kept = if is_only_stale {
            buffer.valid_in(memory, bounds)
        } else {
            buffer.only_in(memory, bounds)
        };
        kept.add(&in_use.within(bounds));
        kept
    };
    for mut tracked in std::mem::take(&mut buffer.placements[memory.index()].allocations) {
        let kept = precious(buffer, tracked.bounds());
        if let Some(committed) = &tracked.committed {
            let mut spare = Region::default();
            committed.boxes().for_each(|part| spare.add_box(part));
            spare.remove(&kept);
            buffer.forget_copy(memory, &spare);
            spare.boxes().iter().for_each(|part| emitter.release(&mut tracked, part));
        } else if kept.is_empty() {
            buffer.forget_copy(memory, &(*tracked.bounds()).into());
            emitter.free(tracked);
            continue;
        }
        buffer.placements[memory.index()].allocations.push(tracked);
    }
}
