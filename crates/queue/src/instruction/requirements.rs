//! The boxes that a command needs, each within one allocation.

use smallvec::SmallVec;

use super::growth::Boxes;
use crate::command::{Command, Work};
use crate::device::Memory;
use crate::geometry::{Cuboid, Region};

#[derive(Debug)]
pub(super) struct Requirement {
    /// The position among the task's buffers.
    pub slot: usize,
    pub memory: Memory,
    pub boxes: Boxes,
}

pub(super) fn requirements(command: &Command) -> Vec<Requirement> {
    let on_host = |slot: usize, boxes: Boxes| Requirement { slot, memory: Memory::Host, boxes };
    let element = |slot: usize| on_host(slot, SmallVec::from_buf([Cuboid::UNIT]));
    let task = &command.task;
    match &command.work {
        Work::Execute => {
            let mut all: Vec<_> = task.reductions.iter().map(|it| element(it.slot)).collect();
            for chunks in task.chunks.chunk_by(|left, right| left.memory == right.memory) {
                for slot in 0..task.buffers.len() {
                    let regions =
                        chunks.iter().flat_map(|chunk| task.accesses.iter().zip(&chunk.regions));
                    let regions = regions.filter(|(access, _)| access.slot == slot);
                    let boxes: Boxes = regions.filter_map(|(_, region)| region.hull()).collect();
                    if !boxes.is_empty() {
                        all.push(Requirement { slot, memory: chunks[0].memory, boxes });
                    }
                }
            }
            all
        }
        Work::Push { slot, targets } => {
            let mut region = Region::default();
            targets.iter().for_each(|(_, part)| region.add(part));
            vec![on_host(*slot, region.connected_hulls().into())]
        }
        Work::AwaitPush { slot, region } => vec![on_host(*slot, region.connected_hulls().into())],
        Work::PushShare { slot, .. } | Work::Reduce { slot, .. } => vec![element(*slot)],
        Work::Discard | Work::Horizon | Work::Epoch => Vec::new(),
    }
}
