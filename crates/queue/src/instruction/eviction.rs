//! Near a budget, gives up copies that are stale, and then those that another memory holds too.

use super::coherence::BufferState;
use super::emitter::Emitter;
use super::generator::InstructionGenerator;
use super::requirements::Requirement;
use crate::Result;
use crate::access::Mode;
use crate::command::{Command, Work};
use crate::device::Memory;
use crate::geometry::{Cuboid, Region};
use crate::task::{LocalChunk, Task};

impl InstructionGenerator {
    /// Makes room for one of the `required` boxes of `task`, as far as that can be done.
    pub(super) fn make_room(&mut self, task: &Task, required: &[Requirement], own: &Requirement) {
        loop {
            let buffer = self.buffers.get_mut(&task.buffers[own.slot].info.id);
            let bytes = buffer.map_or(0, |it| self.placer.bytes_needed(it, own.memory, &own.boxes));
            // Evicting may take pages that those boxes share, so the need is worked out again.
            if !self.evict_for(task, required, own.memory, bytes) {
                return;
            }
        }
    }

    /// Makes room for what is allocated while `command` is translated, and for given values.
    pub(super) fn make_scratch_room(
        &mut self,
        command: &Command,
        required: &[Requirement],
    ) -> Result<()> {
        let task = &command.task;
        let chunks = task.chunks.iter().filter(|_| matches!(command.work, Work::Execute));
        let bytes = chunks.map(|chunk| scratch_bytes(task, chunk)).fold(0, usize::saturating_add);
        if let Some(chunk) = task.chunks.first() {
            self.evict_for(task, required, chunk.memory, bytes);
        }
        self.evict_for(task, required, Memory::Host, 0);
        self.emitter.budget(Memory::Host).check(&task.name)
    }

    /// Evicts until the budget of `memory` has room for `bytes`. Returns whether any came free.
    fn evict_for(
        &mut self,
        task: &Task,
        required: &[Requirement],
        memory: Memory,
        bytes: usize,
    ) -> bool {
        let shortfall = self.emitter.budget(memory).shortfall(bytes);
        if shortfall == 0 {
            return false;
        }
        let memories = match memory {
            Memory::Device(_) => {
                Vec::from_iter((0..self.placer.owners.len() - 1).map(Memory::Device))
            }
            _ => vec![Memory::Host],
        };
        // The oldest buffers go first, and on every run the same.
        let mut buffers: Vec<_> = self.buffers.values_mut().collect();
        buffers.sort_by_key(|buffer| buffer.info.id);
        for is_only_stale in [true, false] {
            for buffer in &mut buffers {
                for &memory in &memories {
                    if self.emitter.budget(memory).shortfall(bytes) == 0 {
                        return true;
                    }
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
        self.emitter.budget(memory).shortfall(bytes) < shortfall
    }
}

/// For the snapshots of a chunk, and its results of reductions.
fn scratch_bytes(task: &Task, chunk: &LocalChunk) -> usize {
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
