//! What each instruction does.

use bayplan_memory::Pages;

use super::Executor;
use crate::cluster::{Message, Parcel, Tag};
use crate::device::{Launch, Unused, read_bytes, write_bytes};
use crate::geometry::{Cuboid, Region};
use crate::instruction::{Allocation, Operation};
use crate::{Error, ErrorKind, Result, TaskError};

impl Executor {
    pub(super) fn perform(self: &std::sync::Arc<Self>, operation: &Operation) -> Result<()> {
        let device = &self.owners[operation.site().owner()];
        match operation {
            // A reservation already has its storage.
            Operation::Allocate(allocation) if allocation.storage.lock().is_some() => {}
            Operation::Allocate(allocation) => {
                let storage = device.allocate(allocation.layout().bytes());
                *allocation.storage.lock() = Some(storage.map_err(failure_of(allocation))?);
            }
            Operation::Commit { allocation, region, bytes } => {
                let layout = allocation.layout();
                let mut runs = region.boxes().iter().flat_map(|part| layout.runs(part));
                allocation
                    .placed()
                    .storage
                    .commit(*bytes, &mut runs)
                    .map_err(failure_of(allocation))?;
            }
            Operation::Release { allocation, dropped, kept } => release(allocation, dropped, kept),
            Operation::Free(allocation) => drop(allocation.storage.lock().take()),
            Operation::Copy { from, to, region, .. } => {
                device.copy(&from.placed(), &to.placed(), region).map_err(failure_of(to))?;
            }
            Operation::Launch { task, chunk, accesses, partial_results } => {
                device.launch(&Launch {
                    executor: self,
                    task,
                    chunk: &task.chunks[*chunk],
                    accesses: accesses
                        .iter()
                        .map(|it| it.as_deref().map(Allocation::placed))
                        .collect(),
                    partial_results: partial_results.iter().map(|it| it.placed()).collect(),
                })?
            }
            Operation::Reduce { fold, from, to } => {
                let terms = from
                    .as_ref()
                    .map_or(Vec::new(), |from| read_bytes(&from.placed(), &from.bounds));
                let total = fold.over(terms.chunks_exact(to.buffer.element_bytes));
                write_bytes(&to.placed(), &Cuboid::UNIT, &total, &Cuboid::UNIT);
            }
            Operation::Send { from, bounds, node, tag, label } => {
                let parcel = Parcel {
                    sender: self.link.node,
                    bounds: *label,
                    bytes: read_bytes(&from.placed(), bounds),
                };
                self.send(*node, Message::Data(*tag, parcel));
            }
            Operation::Receive { into, bounds, tag } => {
                let parcels = self.state.lock().mailbox.take(*tag, bounds);
                for (parcel, is_used_up) in parcels {
                    if let Some(part) = parcel.bounds.intersection(bounds) {
                        write_bytes(&into.placed(), &part, &parcel.bytes, &parcel.bounds);
                    }
                    if let (true, &Tag::Transfer { task, .. }) = (is_used_up, tag) {
                        let (receiver, bytes) = (self.link.node, parcel.bytes.len());
                        self.send(parcel.sender, Message::Receipt { receiver, task, bytes });
                    }
                }
            }
            Operation::Epoch => {
                let outcomes = Vec::from_iter(self.owners.iter().map(|owner| owner.finish()));
                outcomes.into_iter().collect::<Result<()>>()?;
            }
            Operation::Horizon => {}
        }
        Ok(())
    }
}

fn failure_of(allocation: &Allocation) -> impl FnOnce(TaskError) -> Error {
    move |cause| {
        let (name, memory) = (&allocation.buffer.name, allocation.memory);
        let kind = cause.downcast_ref().map_or(ErrorKind::Resources, Error::kind);
        Error::new(kind, format!("buffer `{name}` on {memory}: {cause}"))
    }
}

/// Gives back the gaps between the runs of `kept`, on the pages that `dropped` lies on.
fn release(allocation: &Allocation, dropped: &Cuboid, kept: &Region) {
    let (layout, storage) = (allocation.layout(), allocation.placed().storage);
    let span = layout.span(dropped);
    let (mut start, end) =
        (span.start - span.start % Pages::size(), span.end.next_multiple_of(Pages::size()));
    let nearby = kept
        .boxes()
        .iter()
        .filter(|part| layout.span(part).end > start && layout.span(part).start < end);
    let runs = nearby.flat_map(|part| layout.runs(part).take_while(|run| run.start < end));
    let mut runs: Vec<_> = runs.filter(|run| run.end > start).collect();
    runs.sort_by_key(|run| run.start);
    runs.push(end..end);
    for run in runs {
        if start < run.start {
            storage.release(&Unused(start..run.start));
        }
        start = run.end;
    }
}
