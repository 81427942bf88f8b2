//! Where the elements of a box lie among the bytes of an allocation.

use std::ops::Range;

use super::{Bounds, Cuboid, MAX_AXES};

/// A box of elements, stored row-major.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub bounds: Cuboid,
    pub element_bytes: usize,
}

impl Layout {
    pub fn bytes(&self) -> usize {
        self.bounds.volume() * self.element_bytes
    }

    pub fn offset(&self, index: &[usize; MAX_AXES]) -> usize {
        let step =
            |offset, axis| offset * self.bounds.len(axis) + (index[axis] - self.bounds.start[axis]);
        (0..MAX_AXES).fold(0, step) * self.element_bytes
    }

    /// The bytes from the first element of `part` to its last.
    pub fn span(&self, part: &Cuboid) -> Range<usize> {
        self.offset(&part.start)..self.offset(&part.end.map(|end| end - 1)) + self.element_bytes
    }

    /// The first axis from which on the elements of `part` follow each other without gaps.
    pub fn run_axis(&self, part: &Cuboid) -> usize {
        (0..MAX_AXES).rfind(|&axis| part.len(axis) != self.bounds.len(axis)).unwrap_or(0)
    }

    /// The bytes in each run of `part`, where a run takes in `axis` and all later ones.
    pub fn run_bytes(&self, part: &Cuboid, axis: usize) -> usize {
        (axis..MAX_AXES).map(|axis| part.len(axis)).product::<usize>() * self.element_bytes
    }

    /// The first index of each such run.
    pub fn run_starts(
        part: &Cuboid,
        axis: usize,
    ) -> impl Iterator<Item = [usize; MAX_AXES]> + use<> {
        let first = |axis| part.start[axis]..part.start[axis] + 1;
        let starts = (axis..MAX_AXES).fold(*part, |starts, axis| starts.with(axis, first(axis)));
        Bounds::of(&starts).indices()
    }

    /// The longest ranges of bytes that make up `part`, in order.
    pub fn runs(self, part: &Cuboid) -> impl Iterator<Item = Range<usize>> + use<> {
        let axis = self.run_axis(part);
        let bytes = self.run_bytes(part, axis);
        Self::run_starts(part, axis)
            .map(move |index| self.offset(&index))
            .map(move |at| at..at + bytes)
    }

    /// About how many bytes of whole pages `part` lies on.
    pub fn paged_bytes(&self, part: &Cuboid, page: usize) -> usize {
        // The elements from any axis on can be taken as one piece, gaps and all.
        let in_pieces = |axis| {
            let first = |axis| part.start[axis]..part.start[axis] + 1;
            let piece = (0..axis).fold(*part, |piece, axis| piece.with(axis, first(axis)));
            let count = part.volume() / piece.volume();
            self.span(&piece).len().next_multiple_of(page).saturating_mul(count)
        };
        let Range { start, end } = self.span(part);
        let as_one = end.next_multiple_of(page) - (start - start % page);
        let axes =
            (1..=self.run_axis(part)).filter(|&axis| (0..axis).any(|axis| part.len(axis) > 1));
        axes.map(in_pieces).fold(as_one, usize::min)
    }
}
