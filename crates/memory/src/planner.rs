//! Turns a schedule and its buffers' sizes into offsets.

use crate::placement::{Lifetime, Placer};
use crate::{ALIGNMENT, BufferId, Schedule, Step};

/// Where each buffer lives, for one set of sizes.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// For each buffer, its first byte in the arena.
    pub offsets: Vec<usize>,
    /// For each step, the buffer that its result overwrites.
    pub overwrites: Vec<Option<BufferId>>,
    /// For each step, the bytes that are live while it runs.
    pub live_bytes: Vec<usize>,
    pub arena_bytes: usize,
}

impl Plan {
    /// The most bytes live at one step, which no placement can get below.
    pub fn live_peak_bytes(&self) -> usize {
        self.live_bytes.iter().copied().max().unwrap_or(0)
    }
}

/// The planner's working memory, kept so that planning again need not allocate.
#[derive(Debug, Default)]
pub struct Planner {
    /// Buffers that overwrite one another share a lifetime. These are in order of birth.
    lifetimes: Vec<Lifetime>,
    lifetime_of: Vec<Option<usize>>,
    placer: Placer,
}

impl Planner {
    /// Fills `plan` for buffers of the given sizes in bytes.
    pub fn plan(&mut self, schedule: &Schedule, sizes: &[usize], plan: &mut Plan) {
        self.find_lifetimes(schedule, sizes, plan);
        self.count_live_bytes(schedule.steps().len(), &mut plan.live_bytes);
        let (offsets, arena_bytes) = self.placer.place(&self.lifetimes, plan.live_peak_bytes());
        plan.arena_bytes = arena_bytes;
        plan.offsets.clear();
        plan.offsets.extend(self.lifetime_of.iter().map(|life| life.map_or(0, |at| offsets[at])));
    }

    fn find_lifetimes(&mut self, schedule: &Schedule, sizes: &[usize], plan: &mut Plan) {
        self.lifetimes.clear();
        self.lifetime_of.clear();
        self.lifetime_of.resize(schedule.buffer_count(), None);
        plan.overwrites.clear();

        for (now, step) in schedule.steps().iter().enumerate() {
            let overwritten = buffer_to_overwrite(schedule, sizes, now, step);
            plan.overwrites.push(overwritten);
            for (buffer, heir_of) in [(step.writes, overwritten), (step.scratch, None)] {
                let Some(buffer) = buffer.filter(|buffer| sizes[buffer.0] > 0) else { continue };
                let inherited = heir_of.and_then(|old| self.lifetime_of[old.0]);
                let lifetime = inherited.unwrap_or_else(|| {
                    let bytes = sizes[buffer.0].next_multiple_of(ALIGNMENT);
                    self.lifetimes.push(Lifetime { first: now, last: now, bytes });
                    self.lifetimes.len() - 1
                });
                self.lifetimes[lifetime].last = schedule.last_use(buffer);
                self.lifetime_of[buffer.0] = Some(lifetime);
            }
        }
    }

    fn count_live_bytes(&self, steps: usize, live: &mut Vec<usize>) {
        // Differences first, then their running sum. A difference may be negative, so it wraps.
        live.clear();
        live.resize(steps + 1, 0);
        for life in &self.lifetimes {
            live[life.first] = live[life.first].wrapping_add(life.bytes);
            live[life.last + 1] = live[life.last + 1].wrapping_sub(life.bytes);
        }
        live.pop();
        for step in 1..steps {
            live[step] = live[step].wrapping_add(live[step - 1]);
        }
    }
}

fn buffer_to_overwrite(
    schedule: &Schedule,
    sizes: &[usize],
    now: usize,
    step: &Step,
) -> Option<BufferId> {
    let result = step.writes?;
    step.may_overwrite.iter().copied().find(|&candidate| {
        sizes[candidate.0] == sizes[result.0]
            && schedule.last_use(candidate) == now
            && step.reads.iter().filter(|&&read| read == candidate).count() == 1
    })
}
