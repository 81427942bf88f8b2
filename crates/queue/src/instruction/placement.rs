//! The allocations of one buffer in one memory, and how they grow and shrink.

use std::sync::Arc;

use bayplan_memory::Pages;

use super::coherence::BufferState;
use super::commitment::{Commitment, is_wasteful};
use super::emitter::{Emitter, Tracked};
use super::growth::{self, Allowance, Boxes, Existing};
use crate::device::{Device, Memory};
use crate::geometry::{Cuboid, Region, push_fused};
use crate::options::Warnings;
use crate::{Error, ErrorKind, Growth, Result};

/// So many allocations of a buffer in one memory earn a warning.
const FREQUENT: usize = 10;

#[derive(Debug, Default)]
pub(super) struct Placement {
    /// They do not overlap.
    pub allocations: Vec<Tracked>,
    /// What commands that are not compiled yet will need.
    anticipated: Boxes,
    /// A reservation that no instruction has used yet.
    reservation: Option<Tracked>,
    has_chosen_growth: bool,
    /// How many allocations had no room to grow.
    tight_allocations: usize,
}

#[derive(Debug)]
pub(super) struct Placer {
    pub growth: Growth,
    pub is_strict: bool,
    pub warnings: Warnings,
    /// By [`Memory::owner`].
    pub owners: Vec<Arc<dyn Device>>,
}

impl Placement {
    fn existing(&self) -> Vec<Existing> {
        let existing = |it: &Tracked| Existing { bounds: *it.bounds(), has_grown: it.has_grown };
        self.allocations.iter().map(existing).collect()
    }

    fn holds(&self, bounds: &Cuboid) -> bool {
        self.reservation
            .iter()
            .chain(&self.allocations)
            .rev()
            .any(|it| it.bounds().contains(bounds))
    }
}

impl Placer {
    /// Notes that a command will need `boxes`, and says whether any of them is news.
    pub fn anticipate(&self, buffer: &mut BufferState, memory: Memory, boxes: &[Cuboid]) -> bool {
        self.choose_growth(buffer, memory, boxes);
        let placement = &mut buffer.placements[memory.index()];
        let mut is_news = false;
        for part in boxes {
            if !placement.holds(part) && !placement.anticipated.iter().any(|it| it.contains(part)) {
                let merged = growth::absorb(&mut placement.anticipated, *part);
                push_fused(&mut placement.anticipated, merged);
                is_news = true;
            }
        }
        is_news
    }

    /// The fewest bytes with which [`require`](Self::require) can do its work.
    pub fn bytes_needed(
        &self,
        buffer: &mut BufferState,
        memory: Memory,
        boxes: &[Cuboid],
    ) -> usize {
        self.choose_growth(buffer, memory, boxes);
        let placement = &buffer.placements[memory.index()];
        if let Some(committed) = placement
            .reservation
            .iter()
            .chain(&placement.allocations)
            .find_map(|it| it.committed.as_ref())
        {
            return committed.addition(boxes).map_or(0, |addition| addition.bytes);
        }
        let new = growth::exact(&placement.existing(), boxes.iter().copied());
        new.iter().map(|part| buffer.info.layout(*part).bytes()).fold(0, usize::saturating_add)
    }

    /// Sees to it that each of `boxes` lies in one allocation. A resize need not keep `doomed`.
    pub fn require(
        &self,
        buffer: &mut BufferState,
        memory: Memory,
        boxes: &[Cuboid],
        doomed: impl FnOnce() -> Region,
        emitter: &mut Emitter,
    ) -> Result<()> {
        self.choose_growth(buffer, memory, boxes);
        let placement = &mut buffer.placements[memory.index()];
        if let Some(mut reservation) = placement.reservation.take() {
            emitter.allocate(&mut reservation)?;
            placement.allocations.push(reservation);
        }
        if let [reservation] = &mut placement.allocations[..]
            && let Some(committed) = &reservation.committed
        {
            let Some(addition) = committed.addition(boxes) else { return Ok(()) };
            if self.is_strict
                || !is_wasteful(
                    reservation.charged + addition.bytes,
                    committed.bytes_with(&addition),
                )
            {
                return emitter.commit(reservation, boxes, addition);
            }
            return leave_reservation(buffer, memory, boxes, emitter);
        }
        if boxes.iter().all(|part| placement.holds(part)) {
            return Ok(());
        }
        let (new, has_slack) = self.plan(buffer, memory, boxes, emitter);
        let doomed = doomed();
        for &bounds in &new {
            self.grow(buffer, memory, bounds, &doomed, emitter)?;
        }
        if !has_slack {
            self.count_tight(buffer, memory, new.len());
        }
        Ok(())
    }

    /// Gives back what it can of the memory under `dropped`, whose values are already invalid.
    pub fn shrink(
        &self,
        buffer: &mut BufferState,
        memory: Memory,
        dropped: &Cuboid,
        emitter: &mut Emitter,
    ) -> Result<()> {
        let is_hit = |it: &mut Tracked| dropped.overlaps(it.bounds());
        let allocations = &mut buffer.placements[memory.index()].allocations;
        for mut old in Vec::from_iter(allocations.extract_if(.., is_hit)) {
            if old.committed.is_some() {
                emitter.release(&mut old, dropped);
                buffer.placements[memory.index()].allocations.push(old);
                continue;
            }
            let valid = buffer.valid_in(memory, old.bounds());
            let kept = match valid.hull() {
                None => {
                    emitter.free(old);
                    continue;
                }
                Some(hull)
                    if !self.is_strict
                        && hull.volume() <= old.bounds().volume() / 2
                        && emitter.budget(memory).has_room(buffer.info.layout(hull).bytes()) =>
                {
                    let mut new = Tracked::new(&buffer.info, memory, hull, false, None);
                    emitter.allocate(&mut new)?;
                    emitter.copy(&mut old, &mut new, valid, true);
                    emitter.free(old);
                    new
                }
                Some(_) => old,
            };
            buffer.placements[memory.index()].allocations.push(kept);
        }
        Ok(())
    }

    /// At a buffer's first use in a memory, reserves addresses for all of it if that is wanted.
    fn choose_growth(&self, buffer: &mut BufferState, memory: Memory, boxes: &[Cuboid]) {
        let placement = &mut buffer.placements[memory.index()];
        if std::mem::replace(&mut placement.has_chosen_growth, true)
            || self.growth != Growth::InPlace
        {
            return;
        }
        let layout = buffer.info.layout(buffer.info.extent);
        let is_wasteful = boxes.iter().any(|part| {
            is_wasteful(layout.paged_bytes(part, Pages::size()), buffer.info.layout(*part).bytes())
        });
        if !is_wasteful && let Some(storage) = self.owners[memory.owner()].reserve(layout.bytes()) {
            let mut tracked =
                Tracked::new(&buffer.info, memory, layout.bounds, false, Some(storage));
            tracked.committed = Some(Commitment::new(layout));
            placement.reservation = Some(tracked);
        }
    }

    /// The most generous new boxes that the budget allows, and whether they have room to grow.
    fn plan(
        &self,
        buffer: &mut BufferState,
        memory: Memory,
        required: &[Cuboid],
        emitter: &mut Emitter,
    ) -> (Boxes, bool) {
        let placement = &mut buffer.placements[memory.index()];
        let existing = placement.existing();
        let anticipated = std::mem::take(&mut placement.anticipated);
        let foreseen =
            growth::fused(growth::exact(&existing, required.iter().copied().chain(anticipated)));
        let bare = || growth::exact(&existing, required.iter().copied());
        let (budget, owner) = (emitter.budget(memory), &self.owners[memory.owner()]);
        let may_have_slack = self.growth != Growth::Exact && !self.is_strict;
        if owner.is_gpu() {
            let [in_all, in_one] =
                [budget.room(), owner.allocation_limit()].map(|it| it / buffer.info.element_bytes);
            let geometric = |needed: &[Cuboid], halvings| {
                let extent = &buffer.info.extent;
                may_have_slack.then(|| growth::geometric(&existing, needed, extent, halvings))
            };
            return growth::within(
                Allowance { in_all, in_one },
                &existing,
                foreseen,
                bare(),
                geometric,
            );
        }
        let fits = |boxes: &Boxes| {
            budget.has_room(boxes.iter().map(|part| buffer.info.layout(*part).bytes()).sum())
        };
        if may_have_slack {
            let generous = growth::geometric(&existing, &foreseen, &buffer.info.extent, 0);
            if fits(&generous) {
                let has_slack = generous.iter().any(|part| !foreseen.contains(part));
                return (generous, has_slack);
            }
        }
        (if fits(&foreseen) { foreseen } else { bare() }, false)
    }

    /// Allocates `bounds`, and moves into it the allocations that it swallows.
    fn grow(
        &self,
        buffer: &mut BufferState,
        memory: Memory,
        bounds: Cuboid,
        doomed: &Region,
        emitter: &mut Emitter,
    ) -> Result<()> {
        let mut new = Tracked::new(&buffer.info, memory, bounds, false, None);
        let allocations = &mut buffer.placements[memory.index()].allocations;
        let mut swallowed =
            Vec::from_iter(allocations.extract_if(.., |it| bounds.contains(it.bounds())));
        new.has_grown = !swallowed.is_empty();
        let lack = buffer.info.layout(bounds).bytes().saturating_sub(emitter.budget(memory).room());
        // A CPU device would gain nothing, since its memory is the host's.
        if (1..=swallowed.iter().map(|old| old.charged).sum()).contains(&lack)
            && self.owners[memory.owner()].is_gpu()
            && !self.is_strict
        {
            swallowed = move_to_host(buffer, swallowed, doomed, emitter)?;
        }
        emitter.allocate(&mut new)?;
        for mut old in swallowed {
            let kept = buffer.valid_in(memory, old.bounds()).without(doomed);
            if !kept.is_empty() {
                if self.is_strict {
                    return Err(forbidden_resize(&old, &bounds, emitter.task_name()));
                }
                emitter.copy(&mut old, &mut new, kept, true);
            }
            emitter.free(old);
        }
        buffer.placements[memory.index()].allocations.push(new);
        Ok(())
    }

    fn count_tight(&self, buffer: &mut BufferState, memory: Memory, count: usize) {
        let total = &mut buffer.placements[memory.index()].tight_allocations;
        *total += count;
        if *total >= FREQUENT && !std::mem::replace(&mut buffer.has_warned, true) {
            self.warnings.warn(&format!(
                "buffer `{}` has been allocated {total} times on {memory}, which is slow\n\
                 help: use fewer fences, waits and flushes between tasks that touch new parts of it, \
                 more lookahead, or in-place growth",
                buffer.info.name
            ));
        }
    }
}

/// Frees `allocations`, and returns others on the host that hold their values, but for `doomed`.
fn move_to_host(
    buffer: &BufferState,
    allocations: Vec<Tracked>,
    doomed: &Region,
    emitter: &mut Emitter,
) -> Result<Vec<Tracked>> {
    let mut moved = Vec::new();
    for mut old in allocations {
        let kept = buffer.valid_in(old.allocation.memory, old.bounds()).without(doomed);
        if let Some(hull) = kept.hull() {
            let mut on_host = emitter.scratch(&buffer.info, Memory::Host, hull)?;
            // The way back counts as the resize.
            emitter.copy(&mut old, &mut on_host, kept, false);
            moved.push(on_host);
        }
        emitter.free(old);
    }
    Ok(moved)
}

/// Moves out of a reservation whose pages are mostly empty, into boxes that also hold `required`.
fn leave_reservation(
    buffer: &mut BufferState,
    memory: Memory,
    required: &[Cuboid],
    emitter: &mut Emitter,
) -> Result<()> {
    for mut old in std::mem::take(&mut buffer.placements[memory.index()].allocations) {
        let in_use =
            old.committed.iter().flat_map(Commitment::boxes).chain(required.iter().copied());
        for bounds in growth::fused(growth::exact(&[], in_use)) {
            let mut new = Tracked::new(&buffer.info, memory, bounds, false, None);
            new.has_grown = true;
            emitter.allocate(&mut new)?;
            let valid = buffer.valid_in(memory, &bounds);
            if !valid.is_empty() {
                emitter.copy(&mut old, &mut new, valid, true);
            }
            buffer.placements[memory.index()].allocations.push(new);
        }
        emitter.free(old);
    }
    Ok(())
}

fn forbidden_resize(old: &Tracked, new: &Cuboid, task: &str) -> Error {
    let (buffer, memory) = (&old.allocation.buffer, old.allocation.memory);
    let (name, old, new) =
        (&buffer.name, old.bounds().describe(buffer.rank), new.describe(buffer.rank));
    let message = format!(
        "task `{task}` resizes buffer `{name}` on {memory} from {old} to {new}, and the queue is strict"
    );
    Error::new(ErrorKind::Resize, message)
}
