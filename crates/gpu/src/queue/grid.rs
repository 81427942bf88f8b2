//! How the indices of a chunk are dealt to workgroups.
//!
//! The last axis gives the *columns*, so that neighbouring invocations touch neighbouring elements.
//! All other axes together give the *rows*.

use bayplan_queue::device::Cuboid;

/// The invocations of a workgroup. Every adapter allows 256.
pub(super) const GROUP_SIZE: usize = 256;
/// How many of them lie side by side, where there are many rows and columns.
const GROUP_WIDTH: usize = 64;
/// The indices that one invocation takes in a large chunk, so that more loads are under way at once.
const INDICES_PER_INVOCATION: usize = 4;
/// A smaller chunk needs an invocation for each index to fill a large GPU.
const LARGE_CHUNK: usize = 1 << 20;
/// The most workgroups on each axis of a dispatch, on any adapter.
pub(super) const MOST_GROUPS: usize = 65_535;

/// The shape of a workgroup. Each is compiled by itself, so there are only a few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub width: usize,
    pub height: usize,
    /// How many indices each invocation takes. They are `width` columns apart.
    pub indices: usize,
}

impl Group {
    /// A kernel that `has_loops` has enough to do for one index.
    pub fn new(chunk: &Cuboid, rank: usize, has_loops: bool) -> Self {
        let [columns, rows] = columns_and_rows(chunk, rank);
        let width = match columns {
            _ if rank <= 1 => GROUP_SIZE,
            ..4 => 1,
            4..32 => 8,
            _ if rows == 1 => GROUP_SIZE,
            _ => GROUP_WIDTH,
        };
        let is_large = chunk.volume() >= LARGE_CHUNK && columns >= width * INDICES_PER_INVOCATION;
        let indices = if is_large && !has_loops { INDICES_PER_INVOCATION } else { 1 };
        Self { width, height: GROUP_SIZE / width, indices }
    }

    /// Cuts `chunk` into boxes that one dispatch can cover with up to `most` workgroups in all, each
    /// with its numbers of them.
    pub fn dispatches(
        self,
        chunk: Cuboid,
        rank: usize,
        most: usize,
    ) -> impl Iterator<Item = (Cuboid, [u32; 2])> {
        let counts = move |part: &Cuboid| {
            let [columns, rows] = columns_and_rows(part, rank);
            [columns.div_ceil(self.width * self.indices), rows.div_ceil(self.height)]
        };
        let axis_to_halve = move |part: &Cuboid| match counts(part) {
            [across, _] if across > MOST_GROUPS.min(most) => Some(rank - 1),
            [across, down] if down > MOST_GROUPS || across * down > most => first_long_axis(part),
            _ => None,
        };
        halves(chunk, axis_to_halve).map(move |part| (part, counts(&part).map(|it| it as u32)))
    }
}

pub(super) fn columns_and_rows(chunk: &Cuboid, rank: usize) -> [usize; 2] {
    let last = rank.saturating_sub(1);
    [chunk.len(last), chunk.with(last, 0..1).volume()]
}

pub(super) fn first_long_axis(part: &Cuboid) -> Option<usize> {
    (0..part.start.len()).find(|&axis| part.len(axis) > 1)
}

/// Halves `whole`, and then its halves, for as long as `axis_to_halve` gives an axis.
pub(super) fn halves(
    whole: Cuboid,
    axis_to_halve: impl Fn(&Cuboid) -> Option<usize>,
) -> impl Iterator<Item = Cuboid> {
    let mut left = vec![whole];
    std::iter::from_fn(move || {
        let mut part = left.pop()?;
        while let Some(axis) = axis_to_halve(&part) {
            let middle = part.start[axis] + part.len(axis) / 2;
            left.push(part.with(axis, middle..part.end[axis]));
            part.end[axis] = middle;
        }
        Some(part)
    })
}

#[cfg(test)]
mod tests {
    use bayplan_queue::device::Region;

    use super::*;

    #[test]
    fn dispatches_cover_a_chunk_once_and_keep_to_the_limit() {
        let shapes: [&[usize]; 5] =
            [&[], &[4_000_000_000], &[3, 300_000_000], &[100_000_000, 1], &[1, 900, 7_000, 40]];
        for shape in shapes {
            let axes = shape.iter().enumerate();
            let chunk = axes.fold(Cuboid::UNIT, |all, (axis, len)| all.with(axis, 5..5 + len));
            let (group, mut covered) = (Group::new(&chunk, shape.len(), false), Region::default());
            for (part, counts) in group.dispatches(chunk, shape.len(), usize::MAX) {
                let ([x, y], [columns, rows]) =
                    (counts.map(|it| it as usize), columns_and_rows(&part, shape.len()));
                assert!(x.max(y) <= MOST_GROUPS);
                assert!(x * group.width * group.indices >= columns && y * group.height >= rows);
                assert!(chunk.contains(&part) && !covered.overlaps(&part.into()));
                covered.add_box(part);
            }
            assert_eq!(covered.volume(), chunk.volume());
        }
    }
}
