//! The threads that run instructions. The host and each device have their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use parking_lot::MutexGuard;

use super::{Executor, State, Timing};
use crate::error::catch;
use crate::instruction::{Instruction, Operation};
use crate::order::Id;
use crate::{Error, Result, TaskKind};

/// Host tasks may block on files or on other nodes, so the host has more lanes than cores.
const HOST_LANES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Lanes {
    /// The most pressing first, and among equals the oldest.
    ready: BTreeMap<(Reverse<i8>, Id), Instruction>,
    threads: usize,
    /// The threads that are about to look at `ready`.
    looking: usize,
}

/// Work that lets other work start comes first.
fn priority(instruction: &Instruction) -> i8 {
    let base = match &instruction.operation {
        Operation::Copy { .. } => 6,
        Operation::Launch { task, .. } if task.kind == TaskKind::Fence => 3,
        Operation::Launch { .. } => 4,
        Operation::Send { .. } | Operation::Receive { .. } => 2,
        // Freeing before allocating lowers the peak.
        Operation::Free(_) | Operation::Release { .. } => 1,
        _ => 0,
    };
    base + if instruction.is_urgent { 10 } else { 0 }
}

impl Executor {
    pub(super) fn dispatch(self: &Arc<Self>, state: &mut State, instruction: Instruction) {
        let owner = match &instruction.operation {
            // On the source's lanes a halo is submitted before the next kernel, and need not wait for it.
            Operation::Copy { from, .. } if self.has_gpus && from.memory.owner() > 0 => {
                from.memory.owner()
            }
            other => other.site().owner(),
        };
        let lanes = &mut state.lanes[owner];
        lanes.ready.insert((Reverse(priority(&instruction)), instruction.id), instruction);
        if lanes.ready.len() <= lanes.looking {
            return;
        }
        let limit = if owner == 0 { HOST_LANES } else { self.owners[owner].lanes() };
        if self.work_arrived[owner].notify_one() {
            lanes.looking += 1;
        } else if lanes.threads < limit {
            // If it cannot be had, the lanes that exist do the work.
            let _ = self.add_lane(state, owner);
        }
    }

    pub(super) fn add_lane(self: &Arc<Self>, state: &mut State, owner: usize) -> Result<()> {
        let lanes = &mut state.lanes[owner];
        let name: Arc<str> = match owner {
            0 => format!("host lane {}", lanes.threads),
            _ => format!("device {} lane {}", owner - 1, lanes.threads),
        }
        .into();
        let (executor, builder) = (self.clone(), thread::Builder::new().name(name.to_string()));
        let thread =
            builder.spawn(move || executor.serve(owner, &name)).map_err(Error::no_thread)?;
        lanes.threads += 1;
        lanes.looking += 1;
        state.threads.push(thread);
        Ok(())
    }

    pub(super) fn wake_all_lanes(&self, state: &mut State) {
        for (lanes, work_arrived) in state.lanes.iter_mut().zip(&self.work_arrived) {
            lanes.looking += work_arrived.notify_all();
        }
    }

    fn serve(self: &Arc<Self>, owner: usize, lane: &Arc<str>) {
        let (mut state, mut ready) = (self.state.lock(), Vec::new());
        loop {
            state.lanes[owner].looking -= 1;
            let Some((_, instruction)) = state.lanes[owner].ready.pop_first() else {
                if state.is_closed {
                    return;
                }
                self.work_arrived[owner].wait(&mut state);
                continue;
            };
            let (id, task) = (instruction.id, instruction.task);
            let is_fence = matches!(&instruction.operation, Operation::Launch { task, .. } if task.kind == TaskKind::Fence);
            let is_epoch = matches!(instruction.operation, Operation::Epoch);
            let is_cancelled = !is_epoch && state.cancels(task);
            let start = self.clock.map(|clock| clock.elapsed());
            MutexGuard::unlocked(&mut state, || {
                // The instruction is dropped in here too, and with it perhaps the user's closure.
                let run = move || {
                    if is_cancelled { Ok(()) } else { self.perform(&instruction.operation) }
                };
                if let Err(error) = catch(format_args!("a reduction or a destructor"), run) {
                    // A wait reports only what failed before it.
                    self.fail(task - Id::from(is_epoch), error);
                }
            });
            if let (Some(start), Some(clock), false) = (start, self.clock, is_cancelled) {
                state.timings.push(Timing { id, lane: lane.clone(), time: start..clock.elapsed() });
            }
            if is_fence {
                self.progress.notify_all();
            } else if is_epoch {
                self.reach_epoch(&mut state, task);
            }
            state.lanes[owner].looking += 1;
            state.unfinished.finish(id, &mut ready);
            self.issue(&mut state, &mut ready);
        }
    }
}
