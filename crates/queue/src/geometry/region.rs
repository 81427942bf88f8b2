//! Sets of elements.

use smallvec::SmallVec;

use super::Cuboid;

/// Boxes that are not empty and do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Region(SmallVec<[Cuboid; 1]>);

/// Adds a box that overlaps none of `boxes`, joined with those that it fuses with.
pub(crate) fn push_fused(boxes: &mut SmallVec<[Cuboid; 1]>, mut new: Cuboid) {
    while let Some(neighbour) = boxes.iter().position(|old| old.fuses_with(&new)) {
        new = new.hull(&boxes.swap_remove(neighbour));
    }
    boxes.push(new);
}

impl Region {
    #[inline]
    pub fn boxes(&self) -> &[Cuboid] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn volume(&self) -> usize {
        self.0.iter().map(Cuboid::volume).sum()
    }

    /// The smallest box around it.
    pub fn hull(&self) -> Option<Cuboid> {
        self.0.iter().copied().reduce(|hull, part| hull.hull(&part))
    }

    /// The smallest box around each part whose boxes are joined by their faces.
    pub fn connected_hulls(&self) -> Vec<Cuboid> {
        let (mut hulls, mut unvisited) = (Vec::new(), self.0.clone());
        while let Some(mut hull) = unvisited.pop() {
            let mut frontier = vec![hull];
            while let Some(part) = frontier.pop() {
                hull = hull.hull(&part);
                frontier.extend(unvisited.iter().filter(|other| other.touches(&part)));
                unvisited.retain(|other| !other.touches(&part));
            }
            hulls.push(hull);
        }
        hulls
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|part| other.0.iter().any(|other| part.overlaps(other)))
    }

    pub fn contains_box(&self, inner: &Cuboid) -> bool {
        self.0.iter().any(|part| part.contains(inner))
            || self.within(inner).volume() == inner.volume()
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|part| self.contains_box(part))
    }

    pub fn within(&self, bounds: &Cuboid) -> Self {
        Self(self.0.iter().filter_map(|part| part.intersection(bounds)).collect())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        other.0.iter().flat_map(|part| self.within(part).0).collect()
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.remove(other);
        self
    }

    pub fn add_box(&mut self, new: Cuboid) {
        if !new.is_empty() && !self.0.iter().any(|part| part.contains(&new)) {
            self.remove_box(&new);
            push_fused(&mut self.0, new);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|&part| self.add_box(part));
    }

    pub fn remove(&mut self, other: &Self) {
        other.0.iter().for_each(|hole| self.remove_box(hole));
    }

    pub fn remove_box(&mut self, hole: &Cuboid) {
        while let Some(hit) = self.0.iter().position(|part| part.overlaps(hole)) {
            self.0.swap_remove(hit).cut_around(hole, |piece| push_fused(&mut self.0, piece));
        }
    }

    pub fn describe(&self, rank: usize) -> String {
        const SHOWN: usize = 4;
        let mut boxes = self.0.to_vec();
        boxes.sort_by_key(|part| part.start);
        let mut parts: Vec<_> = boxes.iter().take(SHOWN).map(|part| part.describe(rank)).collect();
        if boxes.len() > SHOWN {
            parts.push(format!("{} more boxes", boxes.len() - SHOWN));
        }
        if parts.is_empty() { "nothing".to_owned() } else { parts.join(" and ") }
    }
}

impl From<Cuboid> for Region {
    fn from(cuboid: Cuboid) -> Self {
        if cuboid.is_empty() { Self::default() } else { Self(SmallVec::from_buf([cuboid])) }
    }
}

impl FromIterator<Cuboid> for Region {
    fn from_iter<I: IntoIterator<Item = Cuboid>>(boxes: I) -> Self {
        let mut region = Self::default();
        boxes.into_iter().for_each(|part| region.add_box(part));
        region
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::*;
    use crate::Bounds;

    pub fn random_box(rng: &mut Rng) -> Cuboid {
        Bounds::from([(); 3].map(|()| rng.usize(..4)..rng.usize(2..=6))).cuboid()
    }

    pub fn points(boxes: &[Cuboid]) -> BTreeSet<[usize; 3]> {
        boxes.iter().flat_map(|part| Bounds::of(part).indices()).collect()
    }

    #[test]
    fn regions_behave_as_sets_of_points() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..500 {
            let [left, right] =
                [4, 2].map(|count| (0..count).map(|_| random_box(&mut rng)).collect::<Vec<_>>());
            let (left_points, right_points) = (points(&left), points(&right));
            let (left, right) = (Region::from_iter(left), Region::from_iter(right));
            assert_eq!(left.volume(), left_points.len());
            assert_eq!(points(left.intersection(&right).boxes()), &left_points & &right_points);
            assert_eq!(points(left.clone().without(&right).boxes()), &left_points - &right_points);
            assert_eq!(left.contains(&right), left_points.is_superset(&right_points));
            assert_eq!(left.overlaps(&right), !left_points.is_disjoint(&right_points));
        }
    }

    #[test]
    fn boxes_that_meet_at_a_corner_are_not_connected() {
        let boxes = [[0..2, 0..2], [2..3, 1..4], [3..5, 4..6]];
        let region: Region = boxes.into_iter().map(|part| Bounds::from(part).cuboid()).collect();
        let mut hulls: Vec<_> = region.connected_hulls().iter().map(|it| it.describe(2)).collect();
        hulls.sort();
        assert_eq!(hulls, ["[0..3, 0..4]", "[3..5, 4..6]"]);
    }
}
