//! Boxes as users see them, with the rank in their type.

use std::array;
use std::fmt;
use std::ops::Range;

use super::{Cuboid, MAX_AXES};

/// A box of indices: a range on each of `N` axes.
///
/// It converts from ranges, as in `[0..2, 4..8]` or `3..5`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bounds<const N: usize> {
    pub(crate) start: [usize; N],
    pub(crate) end: [usize; N],
}

impl<const N: usize> Bounds<N> {
    /// All indices of an array of this shape.
    pub fn from_shape(shape: [usize; N]) -> Self {
        Self { start: [0; N], end: shape }
    }

    /// The indices on one axis.
    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.end[axis]
    }

    /// The indices on each axis.
    #[inline]
    pub fn ranges(&self) -> [Range<usize>; N] {
        array::from_fn(|axis| self.range(axis))
    }

    /// The first index.
    pub fn start(&self) -> [usize; N] {
        self.start
    }

    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.ranges().map(|range| range.len())
    }

    /// Whether it holds no index.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Every index, with the last axis changing fastest.
    pub fn indices(&self) -> impl Iterator<Item = [usize; N]> + use<N> {
        let Self { start, end } = *self;
        std::iter::successors((!self.is_empty()).then_some(start), move |&(mut index)| {
            for axis in (0..N).rev() {
                index[axis] += 1;
                if index[axis] < end[axis] {
                    return Some(index);
                }
                index[axis] = start[axis];
            }
            None
        })
    }

    pub(crate) fn of(cuboid: &Cuboid) -> Self {
        Self::from(array::from_fn(|axis| cuboid.range(axis)))
    }

    pub(crate) fn cuboid(&self) -> Cuboid {
        const { assert!(N <= MAX_AXES, "a buffer or a task has at most six axes") };
        (0..N).fold(Cuboid::UNIT, |cuboid, axis| cuboid.with(axis, self.range(axis)))
    }
}

impl<const N: usize> From<[Range<usize>; N]> for Bounds<N> {
    fn from(ranges: [Range<usize>; N]) -> Self {
        Self { start: ranges.clone().map(|range| range.start), end: ranges.map(|range| range.end) }
    }
}

impl From<Range<usize>> for Bounds<1> {
    fn from(range: Range<usize>) -> Self {
        Self { start: [range.start], end: [range.end] }
    }
}

/// The range of a task with `K` axes: a shape such as `[512, 512]`, or what converts to [`Bounds`].
pub trait TaskRange<const K: usize>: sealed::Sealed {
    /// The indices.
    fn into_bounds(self) -> Bounds<K>;
}

mod sealed {
    use super::{Bounds, Range};

    pub trait Sealed {}

    impl<const K: usize> Sealed for [usize; K] {}
    impl<const K: usize> Sealed for [Range<usize>; K] {}
    impl<const K: usize> Sealed for Bounds<K> {}
    impl Sealed for Range<usize> {}
}

impl<const K: usize> TaskRange<K> for [usize; K] {
    fn into_bounds(self) -> Bounds<K> {
        Bounds::from_shape(self)
    }
}

impl<const K: usize> TaskRange<K> for [Range<usize>; K] {
    fn into_bounds(self) -> Bounds<K> {
        self.into()
    }
}

impl TaskRange<1> for Range<usize> {
    fn into_bounds(self) -> Bounds<1> {
        self.into()
    }
}

impl<const K: usize> TaskRange<K> for Bounds<K> {
    fn into_bounds(self) -> Self {
        self
    }
}

impl<const N: usize> fmt::Debug for Bounds<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges().fmt(f)
    }
}

/// The part of a task's range that one call of its closure, or of a mapper, stands for.
///
/// It dereferences to its own [`Bounds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk<const K: usize> {
    bounds: Bounds<K>,
    whole: Bounds<K>,
}

impl<const K: usize> Chunk<K> {
    /// The whole task's range.
    pub fn whole(&self) -> Bounds<K> {
        self.whole
    }

    pub(crate) fn of(chunk: &Cuboid, whole: &Cuboid) -> Self {
        Self { bounds: Bounds::of(chunk), whole: Bounds::of(whole) }
    }
}

impl<const K: usize> std::ops::Deref for Chunk<K> {
    type Target = Bounds<K>;

    fn deref(&self) -> &Bounds<K> {
        &self.bounds
    }
}
