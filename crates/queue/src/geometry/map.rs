//! A value for each element.

use std::collections::BTreeSet;

use super::{Cuboid, Region};

/// With more entries than this, looking at all of them is slower than an index.
const SHORT: usize = 32;

/// Boxes that do not overlap, each with a value. Elements outside them have none.
///
/// Equal neighbours fuse, so most maps are a short list. One that a long batch has cut into stripes
/// gets an index on the first axis.
#[derive(Debug)]
pub(crate) struct RegionMap<V> {
    entries: Vec<(Cuboid, V)>,
    index: Option<BTreeSet<Key>>,
}

/// The number of bits in an entry's length, where it starts, and its position in the list. Among
/// those of similar length, one that is near a box also starts near it.
type Key = (u32, usize, usize);

fn key(part: &Cuboid, position: usize) -> Key {
    (usize::BITS - part.len(0).leading_zeros(), part.start[0], position)
}

impl<V> Default for RegionMap<V> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: None }
    }
}

impl<V: Copy + PartialEq> RegionMap<V> {
    pub fn boxes(&self) -> impl Iterator<Item = &Cuboid> {
        self.entries.iter().map(|(part, _)| part)
    }

    /// Calls `visit` with each entry whose value is `wanted`, clipped to `bounds`.
    pub fn visit(
        &self,
        bounds: &Cuboid,
        wanted: impl Fn(&V) -> bool,
        mut visit: impl FnMut(Cuboid, V),
    ) {
        self.find_near(bounds, |part, value| {
            if wanted(value)
                && let Some(shared) = part.intersection(bounds)
            {
                visit(shared, *value);
            }
            false
        });
    }

    /// The entries, clipped to `region`, whose values are `wanted`.
    pub fn parts(&self, region: &Region, wanted: impl Fn(&V) -> bool) -> Vec<(Cuboid, V)> {
        let mut parts = Vec::new();
        for bounds in region.boxes() {
            self.visit(bounds, &wanted, |part, value| parts.push((part, value)));
        }
        parts
    }

    /// The elements of `bounds` whose values are `wanted`.
    pub fn select(&self, bounds: &Cuboid, wanted: impl Fn(&V) -> bool) -> Region {
        let mut region = Region::default();
        self.visit(bounds, wanted, |part, _| region.add_box(part));
        region
    }

    /// The elements of `boxes` that have no value.
    pub fn missing(&self, boxes: &[Cuboid]) -> Region {
        let mut missing = Region::default();
        for bounds in boxes {
            let mut volume = 0;
            self.visit(bounds, |_| true, |part, _| volume += part.volume());
            if volume < bounds.volume() {
                missing.add_box(*bounds);
                self.visit(bounds, |_| true, |part, _| missing.remove_box(&part));
            }
        }
        missing
    }

    pub fn set_box(&mut self, bounds: Cuboid, value: V) {
        if self.find_near(&bounds, |part, old| *old == value && part.contains(&bounds)).is_none() {
            self.remove_box(&bounds);
            self.push_fused(bounds, value);
        }
    }

    pub fn set(&mut self, region: &Region, value: V) {
        region.boxes().iter().for_each(|&part| self.set_box(part, value));
    }

    pub fn remove_box(&mut self, hole: &Cuboid) {
        while let Some(hit) = self.find_near(hole, |part, _| part.overlaps(hole)) {
            let (part, value) = self.take(hit);
            part.cut_around(hole, |piece| self.push_fused(piece, value));
        }
    }

    pub fn remove(&mut self, region: &Region) {
        region.boxes().iter().for_each(|hole| self.remove_box(hole));
    }

    /// Gives `new` to every element whose value is `outdated`.
    pub fn replace(&mut self, outdated: impl Fn(&V) -> bool, new: V) {
        let mut parts = Vec::new();
        for position in (0..self.entries.len()).rev() {
            if outdated(&self.entries[position].1) {
                parts.push(self.take(position).0);
            }
        }
        parts.into_iter().for_each(|part| self.push_fused(part, new));
    }

    /// An entry that `is_it` accepts. It sees at least those that overlap or touch `bounds`.
    #[inline]
    fn find_near(
        &self,
        bounds: &Cuboid,
        mut is_it: impl FnMut(&Cuboid, &V) -> bool,
    ) -> Option<usize> {
        let Some(index) = &self.index else {
            return self.entries.iter().position(|(part, value)| is_it(part, value));
        };
        let next_class = |&bits: &u32| index.range((bits + 1, 0, 0)..).next().map(|key| key.0);
        let near = std::iter::successors(next_class(&0), next_class).flat_map(|bits| {
            let first = bounds.start[0].saturating_sub(usize::MAX >> (usize::BITS - bits));
            index.range((bits, first, 0)..=(bits, bounds.end[0].max(first), usize::MAX))
        });
        near.map(|key| key.2).find(|&at| is_it(&self.entries[at].0, &self.entries[at].1))
    }

    fn take(&mut self, position: usize) -> (Cuboid, V) {
        let taken = self.entries.swap_remove(position);
        if let Some(index) = &mut self.index {
            index.remove(&key(&taken.0, position));
            if let Some((moved, _)) = self.entries.get(position) {
                index.remove(&key(moved, self.entries.len()));
                index.insert(key(moved, position));
            }
        }
        taken
    }

    fn push_fused(&mut self, mut new: Cuboid, value: V) {
        while let Some(neighbour) =
            self.find_near(&new, |part, old| *old == value && part.fuses_with(&new))
        {
            new = new.hull(&self.take(neighbour).0);
        }
        self.entries.push((new, value));
        match &mut self.index {
            Some(index) => _ = index.insert(key(&new, self.entries.len() - 1)),
            None if self.entries.len() > SHORT => {
                self.index = Some(self.boxes().zip(0..).map(|(part, at)| key(part, at)).collect());
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::region::tests::{points, random_box};
    use super::*;
    use crate::Bounds;

    #[test]
    fn a_map_behaves_as_a_value_for_each_point() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut map, mut expected) = (RegionMap::default(), BTreeMap::new());
        let everything = Region::from(Bounds::from([0..40, 0..6, 0..6]).cuboid());
        for _ in 0..500 {
            let (start, value) = (rng.usize(..30), rng.u8(..4));
            let bounds = random_box(&mut rng).with(0, start..start + rng.usize(..10));
            let mut missing = points(&[bounds]);
            missing.retain(|point| !expected.contains_key(point));
            assert_eq!(points(map.missing(&[bounds]).boxes()), missing);
            match rng.u8(..6) {
                0 => {
                    map.remove_box(&bounds);
                    let removed = points(&[bounds]);
                    expected.retain(|point, _| !removed.contains(point));
                }
                1 => {
                    map.replace(|&old| old < value, value);
                    expected.values_mut().for_each(|old| *old = value.max(*old));
                }
                _ => {
                    map.set(&bounds.into(), value);
                    expected.extend(points(&[bounds]).into_iter().map(|point| (point, value)));
                }
            }
            let mut found: Vec<_> = (map.parts(&everything, |_| true).into_iter())
                .flat_map(|(part, value)| points(&[part]).into_iter().map(move |at| (at, value)))
                .collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(expected.clone()));
        }
        assert!(map.index.is_some());
    }
}
