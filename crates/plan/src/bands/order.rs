//! The order in which a group's steps compute their bands, and how much each line buffer must hold.
//!
//! The values that outlive the group advance together. Before a step computes a band, the steps
//! that it reads catch up as far as it needs and no further.

use std::ops::Range;

use super::Grouping;
use crate::Shapes;
use crate::footprint::Band;

/// The most steps in a group.
pub(crate) const MAX_STEPS: usize = 128;

/// Past this, memory counts for more than the time to move rows.
const LONG_LAG_BYTES: usize = 1 << 20;

/// One step on one band.
#[derive(Clone, Debug)]
pub(crate) struct BandStep {
    pub step: usize,
    pub rows: [usize; 2],
    /// For a line buffer, the bytes of the image that earlier bands wrote and later ones read.
    pub kept: Option<Range<usize>>,
}

/// A step of a group.
#[derive(Clone, Copy, Default)]
pub(super) struct Member {
    /// If only the group reads its result, the last member that does.
    pub last_reader: Option<usize>,
    rows: usize,
    row_bytes: usize,
    /// The height of a band: the least, the usual, and what it must be a multiple of.
    least: usize,
    usual: usize,
    grain: usize,
    /// The rows that it has computed.
    done: usize,
    /// The most bytes that were needed at once, and that were kept from one band to the next.
    most_live: usize,
    most_kept: usize,
}

impl Member {
    pub fn new([rows, row_bytes]: [usize; 2], [least, usual]: [usize; 2], grain: usize) -> Self {
        Self { rows, row_bytes, least, usual, grain, ..Self::default() }
    }

    pub fn restart(&mut self, last_reader: Option<usize>) {
        *self = Self { last_reader, done: 0, most_live: 0, most_kept: 0, ..*self };
    }

    pub fn has_line_buffer(&self) -> bool {
        self.last_reader.is_some()
    }

    pub fn image_bytes(&self) -> usize {
        self.rows * self.row_bytes
    }

    /// The size of its line buffer. When that is full, the rows still needed move to its start. The
    /// spare bytes make those moves cost no more than writing the value does, or thrice that for a
    /// long lag.
    pub fn line_buffer_bytes(&self) -> usize {
        let spare = self.most_kept.min(LONG_LAG_BYTES.max(self.most_kept / 3));
        (self.most_live + spare).min(self.image_bytes())
    }

    /// Where the next band ends, on the way to row `goal`.
    fn next_end(&self, goal: usize) -> usize {
        let left = goal - self.done;
        let bands = ((left + self.usual / 2) / self.usual).max(1);
        let end = (self.done + left.div_ceil(bands).max(self.least)).next_multiple_of(self.grain);
        if end + self.least / 2 >= self.rows { self.rows } else { end }
    }
}

/// Adds the bands of one image to `order`.
pub(super) fn order_bands(
    grouping: Grouping<'_>,
    first: usize,
    members: &mut [Member],
    order: &mut Vec<BandStep>,
) {
    let mut scheduler = Scheduler { grouping, first, members, order };
    while let Some(index) = scheduler.furthest_behind() {
        scheduler.advance(index, scheduler.members[index].rows);
    }
}

struct Scheduler<'a> {
    grouping: Grouping<'a>,
    first: usize,
    members: &'a mut [Member],
    order: &'a mut Vec<BandStep>,
}

impl Scheduler<'_> {
    fn furthest_behind(&self) -> Option<usize> {
        let members = self.members.iter().enumerate().rev();
        let open = members.filter(|(_, it)| !it.has_line_buffer() && it.done < it.rows);
        let progress = |member: &Member| member.done as f64 / member.rows as f64;
        open.min_by(|(_, a), (_, b)| progress(a).total_cmp(&progress(b))).map(|(index, _)| index)
    }

    /// Adds a member's next band, after all the bands that it reads.
    fn advance(&mut self, index: usize, goal: usize) {
        let Member { done, row_bytes, last_reader, .. } = self.members[index];
        let rows = [done, self.members[index].next_end(goal)];
        let step = &self.grouping.steps[self.first + index];
        for (position, operand) in step.operands.iter().enumerate() {
            let Some(writer) = operand.writer.and_then(|it| it.checked_sub(self.first)) else {
                continue;
            };
            let goal =
                self.needs(index, position, rows).end.div_ceil(self.members[writer].row_bytes);
            while self.members[writer].done < goal {
                self.advance(writer, goal);
            }
        }

        let kept =
            last_reader.map(|_| self.first_needed(index).min(done * row_bytes)..done * row_bytes);
        let member = &mut self.members[index];
        if let Some(kept) = &kept {
            member.most_live = member.most_live.max(rows[1] * row_bytes - kept.start);
            member.most_kept = member.most_kept.max(kept.len());
        }
        member.done = rows[1];
        self.order.push(BandStep { step: self.first + index, rows, kept });
    }

    /// The bytes of an operand's image that a member reads for `rows`.
    fn needs(&self, index: usize, position: usize, rows: [usize; 2]) -> Range<usize> {
        let shapes = Shapes::of(&self.grouping.steps[self.first + index], self.grouping.sizes);
        shapes.in_band(Band { image: 0, rows }).part(position).bytes
    }

    /// The first byte of a member's result that any later band reads.
    fn first_needed(&self, writer: usize) -> usize {
        let readers = self.members.iter().enumerate().skip(writer + 1);
        let starts = readers.filter(|(_, it)| it.done < it.rows).flat_map(|(index, reader)| {
            let operands = self.grouping.steps[self.first + index].operands.iter();
            let own =
                operands.enumerate().filter(move |it| it.1.writer == Some(self.first + writer));
            own.map(move |(at, _)| self.needs(index, at, [reader.done, reader.done + 1]).start)
        });
        starts.min().unwrap_or(usize::MAX)
    }
}
