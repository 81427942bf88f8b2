//! Which part of its value each window of a running group holds.

use std::ops::Range;

use super::turns::MAX_STEPS;
use super::{Band, Group, Part};
use crate::program::Slot;

pub(crate) struct Windows {
    first_step: usize,
    /// For each step whose result is a window, the byte of the image that it begins with.
    starts: [Option<usize>; MAX_STEPS],
}

impl Windows {
    pub fn new(group: &Group) -> Self {
        Self { first_step: group.steps.start, starts: [None; MAX_STEPS] }
    }

    /// Lets the window of `step` reach to byte `end` of the image, and still hold `kept`.
    pub fn make_room(&mut self, step: usize, window: &mut [u8], kept: Range<usize>, end: usize) {
        let start = self.starts[step - self.first_step].get_or_insert(0);
        // With nothing to keep, starting afresh costs nothing and reuses what is in the cache.
        if end - *start > window.len() || kept.is_empty() {
            window.copy_within(kept.start - *start..kept.end - *start, 0);
            *start = kept.start;
        }
    }

    /// Where a part of a value is in the memory of its slot.
    pub fn locate(&self, slot: &Slot, part: &Part, band: Band) -> Range<usize> {
        let member = slot.writer.and_then(|writer| writer.checked_sub(self.first_step));
        match member.and_then(|member| self.starts[member]) {
            _ if part.bytes.is_empty() => 0..0,
            Some(start) => part.bytes.start - start..part.bytes.end - start,
            None => part.in_value(band.image),
        }
    }
}
