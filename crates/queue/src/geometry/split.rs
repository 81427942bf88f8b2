//! Cutting a task's range into chunks.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Cuboid, MAX_AXES};

/// How a range may be cut.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// On each axis, every chunk's length is a multiple of this.
    pub granularity: [usize; MAX_AXES],
    pub is_2d: bool,
    /// Whether a device's chunk is kept from its threads.
    pub is_undivided: bool,
}

impl Split {
    pub const ROWS: Self = Self { granularity: [1; MAX_AXES], is_2d: false, is_undivided: false };

    /// At most `count` chunks of nearly equal size, the larger first.
    pub fn cut(self, range: Cuboid, count: usize) -> impl Iterator<Item = Cuboid> {
        let (rows, columns) = match self.is_2d {
            _ if range.is_empty() => (0, 0),
            true => self.factors(&range, count),
            false => (count.min(self.grains(&range, 0)), 1),
        };
        (0..rows * columns).map(move |chunk| {
            range
                .with(0, self.share(&range, 0, chunk / columns, rows))
                .with(1, self.share(&range, 1, chunk % columns, columns))
        })
    }

    fn grains(&self, range: &Cuboid, axis: usize) -> usize {
        range.len(axis) / self.granularity[axis]
    }

    fn share(&self, range: &Cuboid, axis: usize, position: usize, count: usize) -> Range<usize> {
        let grains = self.grains(range, axis);
        let edge = |position| {
            range.start[axis] + Self::edge(grains, count, position) * self.granularity[axis]
        };
        edge(position)..edge(position + 1)
    }

    /// Where share `position` begins, if `len` things are dealt into `count` shares.
    pub fn edge(len: usize, count: usize, position: usize) -> usize {
        position * (len / count) + position.min(len % count)
    }

    /// The most chunks, then the squarest grid, then the shortest perimeter, then the most rows.
    fn factors(&self, range: &Cuboid, count: usize) -> (usize, usize) {
        let grids = (1..=count).filter(|&rows| count.is_multiple_of(rows)).map(|rows| {
            (rows.min(self.grains(range, 0)), (count / rows).min(self.grains(range, 1)))
        });
        let merit = |&(rows, columns): &(usize, usize)| {
            let perimeter = (range.len(0) / rows).saturating_add(range.len(1) / columns);
            (rows * columns, Reverse(rows.abs_diff(columns)), Reverse(perimeter), rows)
        };
        grids.max_by_key(merit).unwrap_or((1, 1))
    }
}
