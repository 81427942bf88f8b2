//! The instructions that run a node's chunks of one task.

use std::sync::Arc;

use super::Operation;
use super::emitter::Tracked;
use super::generator::InstructionGenerator;
use crate::Result;
use crate::access::{Mode, Reduction};
use crate::device::Memory;
use crate::geometry::Cuboid;
use crate::order::Dependencies;
use crate::task::{LocalChunk, Task};

impl InstructionGenerator {
    pub(super) fn execute(&mut self, task: &Arc<Task>) -> Result<()> {
        // Every chunk sees the values from before the task, so all copies come before any launch.
        let snapshots = task.chunks.iter().map(|chunk| self.gather_inputs(task, chunk));
        let snapshots = snapshots.collect::<Result<Vec<_>>>()?;
        let mut partial_results: Vec<_> = task.reductions.iter().map(|_| Vec::new()).collect();
        for (chunk, snapshots) in snapshots.into_iter().enumerate() {
            let results = self.launch(task, chunk, snapshots)?;
            partial_results.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
        }
        for (reduction, results) in task.reductions.iter().zip(partial_results) {
            self.combine(task, reduction, results)?;
        }
        for buffer in &task.buffers {
            let (buffer, emitter) = self.buffer(&buffer.info);
            buffer.free_outdated_user_data(emitter);
        }
        Ok(())
    }

    /// Brings in what `chunk` reads. An access that reads what the task also writes gets a snapshot,
    /// and those are returned with the positions of their accesses.
    fn gather_inputs(&mut self, task: &Task, chunk: &LocalChunk) -> Result<Vec<(usize, Tracked)>> {
        let mut snapshots = Vec::new();
        for (position, (access, region)) in task.accesses.iter().zip(&chunk.regions).enumerate() {
            let usage = &task.buffers[access.slot];
            let (buffer, emitter) = self.buffer(&usage.info);
            if access.mode.reads() {
                buffer.make_coherent(chunk.memory, region, emitter);
            } else if !usage.aliased.is_empty() {
                buffer.make_coherent(chunk.memory, &region.intersection(&usage.aliased), emitter);
            }
            if access.mode == Mode::Read
                && region.overlaps(&usage.aliased)
                && let Some(hull) = region.hull()
            {
                let mut snapshot = emitter.scratch(&usage.info, chunk.memory, hull)?;
                emitter.copy(
                    buffer.allocation(chunk.memory, &hull),
                    &mut snapshot,
                    region.clone(),
                    false,
                );
                snapshots.push((position, snapshot));
            }
        }
        Ok(snapshots)
    }

    /// Returns the chunk's result for each reduction.
    fn launch(
        &mut self,
        task: &Arc<Task>,
        chunk: usize,
        mut snapshots: Vec<(usize, Tracked)>,
    ) -> Result<Vec<Tracked>> {
        let LocalChunk { memory, regions, .. } = &task.chunks[chunk];
        // Element 0 is left for the old value.
        let element = Cuboid::line(chunk + 1..chunk + 2);
        let results = (task.reductions.iter())
            .map(|it| self.emitter.scratch(&task.buffers[it.slot].info, *memory, element));
        let mut results = results.collect::<Result<Vec<_>>>()?;

        let mut dependencies = Dependencies::new();
        let mut accesses = Vec::with_capacity(regions.len());
        for (position, (access, region)) in task.accesses.iter().zip(regions).enumerate() {
            let (buffer, emitter) = self.buffer(&task.buffers[access.slot].info);
            let tracked = if access.mode.writes() {
                buffer.write(*memory, region, emitter, &mut dependencies)
            } else {
                let snapshot = snapshots.iter_mut().find(|(reader, _)| *reader == position);
                let snapshot = snapshot.map(|(_, snapshot)| snapshot);
                let mut source =
                    snapshot.or_else(|| Some(buffer.allocation(*memory, &region.hull()?)));
                if let Some(source) = &mut source {
                    source.history.read(region, &emitter.order, &mut dependencies);
                }
                source
            };
            accesses.push(tracked.map(|tracked| tracked.allocation.clone()));
        }
        for result in &mut results {
            result.history.write(&element.into(), &self.emitter.order, &mut dependencies);
        }
        for effect in &task.effects {
            self.emitter.order.side_effect(effect.object, &mut dependencies);
        }
        let partial_results = results.iter().map(|result| result.allocation.clone()).collect();
        let operation = Operation::Launch { task: task.clone(), chunk, accesses, partial_results };
        self.emitter.emit(operation, dependencies);
        snapshots.into_iter().for_each(|(_, snapshot)| self.emitter.free(snapshot));
        Ok(results)
    }

    /// Leaves this node's share of a reduction in the buffer, on the host.
    fn combine(&mut self, task: &Task, reduction: &Reduction, results: Vec<Tracked>) -> Result<()> {
        let includes_old_value = reduction.includes_old_value && self.node == 0;
        let info = &task.buffers[reduction.slot].info;
        let (buffer, emitter) = self.buffer(info);
        let terms = Cuboid::line(usize::from(!includes_old_value)..results.len() + 1);
        let mut gathered = None;
        if !terms.is_empty() {
            let gathered = gathered.insert(emitter.scratch(info, Memory::Host, terms)?);
            if includes_old_value {
                buffer.make_coherent(Memory::Host, &Cuboid::UNIT.into(), emitter);
                let old = buffer.allocation(Memory::Host, &Cuboid::UNIT);
                emitter.copy(old, gathered, Cuboid::UNIT.into(), false);
            }
            for mut result in results {
                let element = (*result.bounds()).into();
                emitter.copy(&mut result, gathered, element, false);
                emitter.free(result);
            }
        }
        self.reduce(info, &reduction.fold, gathered);
        Ok(())
    }
}
