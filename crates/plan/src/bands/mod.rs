//! Runs groups of neighbouring steps band by band, so that what lies between them stays in cache.
//!
//! A *band* is some rows of one image, that is, a range along axis 1 at one index of axis 0. The
//! steps of a group are interleaved: each computes a band from the bands computed before. A value
//! that only the group reads lives in a *line buffer*, which holds just the rows that are still
//! needed. Nothing is computed twice, and results have the same bits as without bands.

mod line_buffers;
mod order;

use std::ops::Range;

use bayplan_graph::size::SizeValues;
use bayplan_memory::Schedule;

pub(crate) use self::line_buffers::LineBuffers;
use self::order::{BandStep, MAX_STEPS, Member};
use crate::Shapes;
use crate::footprint::Band;
use crate::step::Step;

/// A band of this size, those that it is made from and some weights fit a core's L2 cache.
const BAND_BYTES: usize = 96 << 10;

/// Smaller values stay in the last-level cache anyway.
const UNCACHED_BYTES: usize = 8 << 20;

/// The most bands of one step in an image. They are listed before the memory limit can refuse a run.
const MAX_BANDS: usize = 1 << 14;

/// When values are computed in bands, and how large those are.
#[derive(Clone, Copy, Debug)]
pub struct Banding {
    /// A step joins a group if it reads or writes a value of this size.
    pub least_bytes: usize,
    /// The usual size of a band, for each thread that shares it.
    pub band_bytes: usize,
}

impl Banding {
    /// Only for values that the last-level cache cannot hold.
    pub const WHERE_UNCACHED: Self = Self { least_bytes: UNCACHED_BYTES, band_bytes: BAND_BYTES };
    /// For every value of a few bands or more.
    pub const WHERE_POSSIBLE: Self = Self { least_bytes: 4 * BAND_BYTES, band_bytes: BAND_BYTES };
    pub const NEVER: Self = Self { least_bytes: usize::MAX, band_bytes: BAND_BYTES };
}

#[derive(Clone)]
pub(crate) struct Group {
    pub steps: Range<usize>,
    pub images: usize,
    /// Its part of [`Groups::order`], which is the same for each image.
    order: Range<usize>,
}

/// The groups of one layout, in running order.
#[derive(Default)]
pub(crate) struct Groups {
    groups: Vec<Group>,
    order: Vec<BandStep>,
}

/// What the groups of one stage are chosen from.
#[derive(Clone, Copy)]
pub(crate) struct Grouping<'a> {
    pub steps: &'a [Step],
    pub schedule: &'a Schedule,
    pub sizes: &'a SizeValues,
    pub banding: Banding,
    pub threads: usize,
}

impl Groups {
    #[inline]
    pub fn all(&self) -> &[Group] {
        &self.groups
    }

    /// The number of the group that `step` is in.
    pub fn position(&self, step: usize) -> Option<usize> {
        let position = self.groups.partition_point(|group| group.steps.end <= step);
        self.groups.get(position)?.steps.contains(&step).then_some(position)
    }

    #[inline]
    pub fn order(&self, group: &Group) -> &[BandStep] {
        &self.order[group.order.clone()]
    }

    /// Groups `steps`, in place of any groups from there on, and shrinks the line buffers.
    pub fn choose(&mut self, grouping: Grouping<'_>, steps: Range<usize>, bytes: &mut [usize]) {
        self.groups.retain(|group| group.steps.start < steps.start);
        self.order.truncate(self.groups.last().map_or(0, |last| last.order.end));
        // Most small models are ruled out here, which keeps a new shape cheap for them.
        let mut results = grouping.steps[steps.clone()].iter().map(|it| it.result.host_buffer());
        if results.all(|it| it.is_none_or(|buffer| bytes[buffer.0] < grouping.banding.least_bytes))
        {
            return;
        }
        let (mut first, mut members) = (steps.start, [Member::default(); MAX_STEPS]);
        while first < steps.end {
            // Until this step, a large value waits for its reader.
            let (mut count, mut awaited) = (0, 0);
            while count < MAX_STEPS.min(steps.end - first)
                && let Some(member) = grouping.member(first, first + count, first + count < awaited)
            {
                let buffer = grouping.steps[first + count].result.host_buffer();
                let large = buffer.filter(|it| bytes[it.0] >= grouping.banding.least_bytes);
                let reader = large.map(|it| grouping.schedule.last_use(it));
                awaited = awaited.max(reader.filter(|&it| it < first + MAX_STEPS).unwrap_or(0));
                (members[count], count) = (member, count + 1);
            }
            first += self.try_group(grouping, first, &mut members[..count], bytes).max(1);
        }
    }

    /// Makes a group of steps from `first` on, if that shrinks any of their values by half. Returns
    /// how many of them are dealt with.
    fn try_group(
        &mut self,
        grouping: Grouping<'_>,
        first: usize,
        members: &mut [Member],
        bytes: &mut [usize],
    ) -> usize {
        let (steps, start) = (first..first + members.len(), self.order.len());
        let own = &grouping.steps[steps.clone()];
        for ((member, step), index) in members.iter_mut().zip(own).zip(0..) {
            let last_use = step.result.host_buffer().map(|it| grouping.schedule.last_use(it));
            let last_reader = last_use.filter(|&last| last < steps.end).map(|last| last - first);
            member.restart(last_reader.filter(|&last| last > index));
        }
        if !members.iter().any(Member::has_line_buffer) {
            return members.len();
        }
        order::order_bands(grouping, first, members, &mut self.order);
        if let Some(count) =
            (2..members.len()).find(|&count| is_better_cut(members.split_at(count)))
        {
            self.order.truncate(start);
            return self.try_group(grouping, first, &mut members[..count], bytes);
        }

        let line_buffers = || {
            let line_buffers =
                members.iter().zip(own).filter(|(member, _)| member.has_line_buffer());
            line_buffers.filter_map(|(member, step)| {
                Some((step.result.host_buffer()?, member.line_buffer_bytes()))
            })
        };
        if !line_buffers().any(|(buffer, size)| 2 * size <= bytes[buffer.0]) {
            self.order.truncate(start);
            return members.len();
        }
        line_buffers().for_each(|(buffer, size)| bytes[buffer.0] = size);
        let images = Shapes::of(&own[0], grouping.sizes).result()[0];
        self.groups.push(Group { steps, images, order: start..self.order.len() });
        members.len()
    }
}

/// Whether a group should end between these steps. All its line buffers are live together, so once
/// they take much more than what would then be stored whole, a new group saves memory and cache.
fn is_better_cut((members, later): (&[Member], &[Member])) -> bool {
    let (mut line_buffers, mut stored) = (0, 0);
    for member in members {
        match member.last_reader {
            Some(reader) if reader < members.len() => line_buffers += member.line_buffer_bytes(),
            Some(_) => stored += member.image_bytes(),
            None => {}
        }
    }
    let later = later.iter().filter(|it| it.has_line_buffer()).map(Member::line_buffer_bytes);
    2 * line_buffers > 3 * stored && 4 * later.sum::<usize>() > stored
}

impl Grouping<'_> {
    /// Step `index` as a member of the group that begins at `first`, if it can be and is worth it.
    /// A small one is worth it if it `is_bypassed` by a large value, which a cut would store whole.
    fn member(&self, first: usize, index: usize, is_bypassed: bool) -> Option<Member> {
        let (step, Banding { mut least_bytes, band_bytes }) = (&self.steps[index], self.banding);
        if is_bypassed {
            least_bytes = least_bytes.min(Banding::WHERE_POSSIBLE.least_bytes);
        }
        let (bandable, shapes) = (step.bandable.as_ref()?, Shapes::of(step, self.sizes));
        let frame = shapes.frame();
        let (images, rows) = (frame[0], frame[1]);
        let row_bytes = frame[2..].iter().product::<usize>() * step.result.element_bytes();
        let first_row = shapes.in_band(Band { image: 0, rows: [0, 1] });
        let read = shapes.operand(0).iter().product::<usize>() * step.operands[0].element_bytes();

        let scale = self.threads as f64 * band_bytes as f64 / BAND_BYTES as f64;
        let least_pixels = (bandable.grain.min_band_pixels as f64 * scale) as usize;
        let row_pixels: usize = frame[2..frame.len() - 1].iter().product();
        let is_fit = images * rows * row_bytes > 0
            && read > 0
            && read.max(images * rows * row_bytes) >= least_bytes
            && rows * row_pixels >= least_pixels
            && images == Shapes::of(&self.steps[first], self.sizes).result()[0]
            && (0..step.operands.len()).all(|at| self.can_follow(first, step, first_row, at));
        is_fit.then(|| {
            let least_rows = least_pixels.div_ceil(row_pixels).max(rows.div_ceil(MAX_BANDS));
            let usual_rows = least_rows.max(self.threads * band_bytes / row_bytes);
            Member::new([rows, row_bytes], [least_rows, usual_rows], bandable.grain.rows)
        })
    }

    /// Whether an operand is there before the group, or else is read in the order of its bands.
    fn can_follow(&self, first: usize, step: &Step, first_row: Shapes<'_>, at: usize) -> bool {
        let Some(writer) = step.operands[at].writer.filter(|&writer| writer >= first) else {
            return true;
        };
        let (writer, part) = (&self.steps[writer], first_row.part(at));
        let written = Shapes::of(writer, self.sizes).result();
        let image_bytes = written[1..].iter().product::<usize>() * writer.result.element_bytes();
        !writer.bandable.as_ref().is_some_and(|it| it.is_to_planes)
            && part.image_bytes == Some(image_bytes)
            && (part.bytes.len() < image_bytes || first_row.frame()[1] == 1)
    }
}
