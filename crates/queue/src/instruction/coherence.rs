//! Which of a node's memories hold each element of a buffer, and the copies that bring it to others.

use std::sync::Arc;

use super::emitter::{Emitter, Tracked};
use super::placement::Placement;
use crate::buffer::BufferInfo;
use crate::device::{Memory, Storage};
use crate::geometry::{Cuboid, Region, RegionMap};
use crate::index_set::IndexSet;
use crate::order::Dependencies;

#[derive(Debug)]
pub(super) struct BufferState {
    pub info: Arc<BufferInfo>,
    validity: RegionMap<Validity>,
    /// How many elements still have the values that the buffer was created from.
    original_values: usize,
    /// By [`Memory::index`].
    pub placements: Vec<Placement>,
    pub has_warned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Validity {
    /// Where the value was written or received. Copies come from there.
    origin: Memory,
    memories: IndexSet,
}

impl BufferState {
    pub fn new(info: Arc<BufferInfo>, devices: usize) -> Self {
        let placements =
            (0..Memory::Device(devices).index()).map(|_| Placement::default()).collect();
        Self {
            info,
            validity: RegionMap::default(),
            original_values: 0,
            placements,
            has_warned: false,
        }
    }

    pub fn initialise(&mut self, values: Arc<dyn Storage>, emitter: &Emitter) {
        let everything = Region::from(self.info.extent);
        let mut user =
            Tracked::new(&self.info, Memory::User, self.info.extent, false, Some(values));
        user.history.write_long_ago(&everything, &emitter.order);
        self.placements[Memory::User.index()].allocations.push(user);
        self.validity.set(&everything, Validity::only(Memory::User));
        self.original_values = everything.volume();
    }

    /// The allocation that holds all of `bounds`, which must have been required.
    pub fn allocation(&mut self, memory: Memory, bounds: &Cuboid) -> &mut Tracked {
        let mut allocations = self.placements[memory.index()].allocations.iter_mut();
        allocations.rfind(|it| it.bounds().contains(bounds)).expect("the box has been required")
    }

    /// The part of `bounds` that has its newest values in `memory`.
    pub fn valid_in(&self, memory: Memory, bounds: &Cuboid) -> Region {
        self.validity.select(bounds, |it| it.memories.contains(memory.index()))
    }

    /// The part of `bounds` whose newest values are in `memory` and nowhere else.
    pub fn only_in(&self, memory: Memory, bounds: &Cuboid) -> Region {
        self.validity.select(bounds, |it| it.memories == IndexSet::of(memory.index()))
    }

    /// Notes that `memory` no longer holds `region`, of which other memories hold what is valid.
    pub fn forget_copy(&mut self, memory: Memory, region: &Region) {
        for (part, old) in self.validity.parts(region, |it| it.memories.contains(memory.index())) {
            let memories = old.memories.without(memory.index());
            let other = (0..self.placements.len()).find(|&index| memories.contains(index));
            let other = Memory::at(other.expect("the only copy is not evicted"));
            let origin = if old.origin == memory { other } else { old.origin };
            self.validity.set_box(part, Validity { origin, memories });
        }
    }

    /// Counts the values that the buffer was created from in the host's budget.
    pub fn charge_user_data(&mut self, emitter: &mut Emitter) {
        for user in &mut self.placements[Memory::User.index()].allocations {
            user.charged = user.allocation.layout().bytes();
            emitter.budget(Memory::User).add(&self.info, user.charged);
        }
    }

    /// Copies to `memory` what it lacks of `region`. The copies are cut by who wrote the values, so
    /// that each waits for one instruction alone.
    pub fn make_coherent(&mut self, memory: Memory, region: &Region, emitter: &mut Emitter) {
        let lacking = self.validity.parts(region, |it| !it.memories.contains(memory.index()));
        for (part, validity) in lacking {
            let [sources, targets] = (self.placements)
                .get_disjoint_mut([validity.origin.index(), memory.index()])
                .expect("a value is valid at its origin");
            for source in &mut sources.allocations {
                let Some(held) = source.bounds().intersection(&part) else { continue };
                for target in &mut targets.allocations {
                    let Some(shared) = target.bounds().intersection(&held) else { continue };
                    for (_, piece) in source.history.by_writer(&shared.into(), &emitter.order) {
                        emitter.copy(source, target, piece, false);
                    }
                }
            }
            let memories = validity.memories.with(memory.index());
            self.validity.set_box(part, Validity { memories, ..validity });
        }
    }

    /// Notes that the next instruction writes `region`, within one allocation of `memory`.
    pub fn write(
        &mut self,
        memory: Memory,
        region: &Region,
        emitter: &Emitter,
        dependencies: &mut Dependencies,
    ) -> Option<&mut Tracked> {
        let hull = region.hull()?;
        self.outdate_original_values(region);
        self.validity.set(region, Validity::only(memory));
        let tracked = self.allocation(memory, &hull);
        tracked.history.write(region, &emitter.order, dependencies);
        Some(tracked)
    }

    pub fn invalidate(&mut self, region: &Region) {
        self.outdate_original_values(region);
        self.validity.remove(region);
    }

    fn outdate_original_values(&mut self, region: &Region) {
        if self.original_values > 0 {
            let parts = self.validity.parts(region, |it| it.origin == Memory::User);
            self.original_values -= parts.iter().map(|(part, _)| part.volume()).sum::<usize>();
        }
    }

    /// Frees the values that the buffer was created from, once none of them is current.
    pub fn free_outdated_user_data(&mut self, emitter: &mut Emitter) {
        let user = &mut self.placements[Memory::User.index()].allocations;
        if self.original_values == 0 {
            user.drain(..).for_each(|tracked| emitter.free(tracked));
        }
    }
}

impl Validity {
    fn only(memory: Memory) -> Self {
        Self { origin: memory, memories: IndexSet::of(memory.index()) }
    }
}
