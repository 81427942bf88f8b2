//! Matches data that has arrived with those who wait for it. Either may come first.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::cluster::{Parcel, Tag};
use crate::geometry::Cuboid;
use crate::instruction::{Instruction, Operation};

/// A receiver knows the box that it lacks, but not how the senders have cut it.
#[derive(Debug, Default)]
pub(super) struct Mailbox {
    /// Each with the number of its elements that nobody has taken yet.
    parcels: FxHashMap<Tag, Vec<(Arc<Parcel>, usize)>>,
    /// Receives that are ready but for their data.
    parked: FxHashMap<Tag, Vec<Instruction>>,
}

fn shared_volume(parcel: &Parcel, bounds: &Cuboid) -> usize {
    parcel.bounds.intersection(bounds).map_or(0, |shared| shared.volume())
}

impl Mailbox {
    /// Returns the receives that should be looked at again.
    pub fn deliver(&mut self, tag: Tag, parcel: Parcel) -> Vec<Instruction> {
        let volume = parcel.bounds.volume();
        self.parcels.entry(tag).or_default().push((Arc::new(parcel), volume));
        self.parked.remove(&tag).unwrap_or_default()
    }

    /// Returns the instruction, unless it is a receive that must wait.
    pub fn admit(&mut self, instruction: Instruction) -> Option<Instruction> {
        match instruction.operation {
            Operation::Receive { tag, bounds, .. } if !self.has_all(tag, &bounds) => {
                self.parked.entry(tag).or_default().push(instruction);
                None
            }
            _ => Some(instruction),
        }
    }

    pub fn unpark_all(&mut self) -> Vec<Instruction> {
        self.parked.drain().flat_map(|(_, receives)| receives).collect()
    }

    pub fn has_all(&self, tag: Tag, bounds: &Cuboid) -> bool {
        let parcels = self.parcels.get(&tag).into_iter().flatten();
        parcels.map(|(parcel, _)| shared_volume(parcel, bounds)).sum::<usize>() == bounds.volume()
    }

    /// The parcels that hold parts of `bounds`, and whether that uses each up.
    pub fn take(&mut self, tag: Tag, bounds: &Cuboid) -> Vec<(Arc<Parcel>, bool)> {
        let (mut taken, mut parcels) = (Vec::new(), self.parcels.remove(&tag).unwrap_or_default());
        parcels.retain_mut(|(parcel, left)| {
            if parcel.bounds.overlaps(bounds) {
                *left -= shared_volume(parcel, bounds);
                taken.push((parcel.clone(), *left == 0));
            }
            *left > 0
        });
        if !parcels.is_empty() {
            self.parcels.insert(tag, parcels);
        }
        taken
    }
}
