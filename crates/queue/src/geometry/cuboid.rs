//! A box of any rank.

use std::array;
use std::ops::Range;

/// The most axes that a buffer or a task can have.
pub const MAX_AXES: usize = 6;

/// A box. Axes past its rank run over `0..1`, so no operation needs to know the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cuboid {
    pub start: [usize; MAX_AXES],
    pub end: [usize; MAX_AXES],
}

impl Cuboid {
    pub const UNIT: Self = Self { start: [0; MAX_AXES], end: [1; MAX_AXES] };
    pub const EMPTY: Self = Self { start: [0; MAX_AXES], end: [0; MAX_AXES] };

    pub fn line(range: Range<usize>) -> Self {
        Self::UNIT.with(0, range)
    }

    pub fn with(mut self, axis: usize, range: Range<usize>) -> Self {
        (self.start[axis], self.end[axis]) = (range.start, range.end);
        self
    }

    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.end[axis]
    }

    pub fn ranges(&self, rank: usize) -> Vec<Range<usize>> {
        (0..rank).map(|axis| self.range(axis)).collect()
    }

    pub fn len(&self, axis: usize) -> usize {
        self.range(axis).len()
    }

    pub fn is_empty(&self) -> bool {
        (0..MAX_AXES).any(|axis| self.start[axis] >= self.end[axis])
    }

    pub fn volume(&self) -> usize {
        (0..MAX_AXES).fold(1, |volume, axis| self.len(axis).saturating_mul(volume))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (0..MAX_AXES).all(|axis| {
            self.start[axis].max(other.start[axis]) < self.end[axis].min(other.end[axis])
        })
    }

    pub fn contains(&self, other: &Self) -> bool {
        (0..MAX_AXES)
            .all(|axis| self.start[axis] <= other.start[axis] && other.end[axis] <= self.end[axis])
    }

    pub fn intersection(&self, other: &Self) -> Option<Self> {
        self.overlaps(other).then(|| Self {
            start: array::from_fn(|axis| self.start[axis].max(other.start[axis])),
            end: array::from_fn(|axis| self.end[axis].min(other.end[axis])),
        })
    }

    /// The smallest box around both.
    pub fn hull(&self, other: &Self) -> Self {
        Self {
            start: array::from_fn(|axis| self.start[axis].min(other.start[axis])),
            end: array::from_fn(|axis| self.end[axis].max(other.end[axis])),
        }
    }

    /// Whether the two touch, and have equal bounds on all other axes: together they are a box.
    pub fn fuses_with(&self, other: &Self) -> bool {
        let mut differing = (0..MAX_AXES).filter(|&axis| self.range(axis) != other.range(axis));
        differing.next().is_some_and(|axis| self.abuts(other, axis)) && differing.next().is_none()
    }

    /// Whether the two share part of a face.
    pub fn touches(&self, other: &Self) -> bool {
        (0..MAX_AXES).any(|axis| {
            self.abuts(other, axis) && self.overlaps(&other.with(axis, self.range(axis)))
        })
    }

    fn abuts(&self, other: &Self, axis: usize) -> bool {
        self.end[axis] == other.start[axis] || other.end[axis] == self.start[axis]
    }

    /// Gives `piece` what lies outside `hole`, which must overlap this box.
    pub fn cut_around(mut self, hole: &Self, mut piece: impl FnMut(Self)) {
        for axis in 0..MAX_AXES {
            if self.start[axis] < hole.start[axis] {
                piece(self.with(axis, self.start[axis]..hole.start[axis]));
                self.start[axis] = hole.start[axis];
            }
            if hole.end[axis] < self.end[axis] {
                piece(self.with(axis, hole.end[axis]..self.end[axis]));
                self.end[axis] = hole.end[axis];
            }
        }
    }

    pub fn describe(&self, rank: usize) -> String {
        format!("{:?}", self.ranges(rank))
    }
}
