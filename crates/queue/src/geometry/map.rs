//! A value for each element.

use super::{Cuboid, Region};

/// Boxes that do not overlap, each with a value. Elements outside them have none.
///
/// It is a plain list. Equal neighbours fuse, and horizons make old values equal, so it stays short.
#[derive(Debug)]
pub(crate) struct RegionMap<V>(Vec<(Cuboid, V)>);

impl<V> Default for RegionMap<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: Copy + PartialEq> RegionMap<V> {
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    /// The values of the entries that overlap `bounds`.
    pub fn values_in<'a>(&'a self, bounds: &'a Cuboid) -> impl Iterator<Item = &'a V> {
        self.0.iter().filter(|(part, _)| part.overlaps(bounds)).map(|(_, value)| value)
    }

    /// The entries, clipped to `region`, whose values are `wanted`.
    pub fn parts<'a>(
        &'a self,
        region: &'a Region,
        wanted: impl Fn(&V) -> bool + 'a,
    ) -> impl Iterator<Item = (Cuboid, V)> {
        self.0.iter().filter(move |(_, value)| wanted(value)).flat_map(|(part, value)| {
            region.boxes().iter().filter_map(|bounds| Some((part.intersection(bounds)?, *value)))
        })
    }

    /// The elements of `region` whose values are `wanted`.
    pub fn select(&self, region: &Region, wanted: impl Fn(&V) -> bool) -> Region {
        self.parts(region, wanted).map(|(part, _)| part).collect()
    }

    pub fn set_box(&mut self, bounds: Cuboid, value: V) {
        if !self.0.iter().any(|(part, old)| *old == value && part.contains(&bounds)) {
            self.remove_box(&bounds);
            self.push_fused(bounds, value);
        }
    }

    pub fn set(&mut self, region: &Region, value: V) {
        region.boxes().iter().for_each(|&part| self.set_box(part, value));
    }

    pub fn remove_box(&mut self, hole: &Cuboid) {
        while let Some(hit) = self.0.iter().position(|(part, _)| part.overlaps(hole)) {
            let (part, value) = self.0.swap_remove(hit);
            part.cut_around(hole, |piece| self.push_fused(piece, value));
        }
    }

    /// Gives `new` to every element whose value is `outdated`, which `new` must not be.
    pub fn replace(&mut self, outdated: impl Fn(&V) -> bool, new: V) {
        let parts: Vec<_> = self.0.extract_if(.., |(_, value)| outdated(value)).collect();
        parts.into_iter().for_each(|(part, _)| self.push_fused(part, new));
    }

    fn push_fused(&mut self, mut new: Cuboid, value: V) {
        while let Some(neighbour) =
            self.0.iter().position(|(part, old)| *old == value && part.fuses_with(&new))
        {
            new = new.hull(&self.0.swap_remove(neighbour).0);
        }
        self.0.push((new, value));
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
        let everything = Region::from(Bounds::from([6, 6, 6]).cuboid());
        for _ in 0..500 {
            let (bounds, value) = (random_box(&mut rng), rng.u8(..4));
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
            let mut found: Vec<_> = (map.parts(&everything, |_| true))
                .flat_map(|(part, value)| points(&[part]).into_iter().map(move |at| (at, value)))
                .collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(expected.clone()));
        }
    }
}
