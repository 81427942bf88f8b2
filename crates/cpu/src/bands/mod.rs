//! Runs groups of neighbouring steps band by band, so that what lies between them stays in cache.
//!
//! A *band* is some rows of one image, that is, a range along axis 1 at one index of axis 0. The
//! steps of a group take *turns*, in each of which one computes a band from those computed before.
//! A value that only the group reads is a *window*, which holds just the rows that are still
//! needed. Nothing is computed twice, and results have the same bits as without bands.

mod reach;
mod turns;
mod windows;

use std::ops::Range;

use bayplan_graph::backend::Strategy;
use bayplan_graph::size::SizeValues;

pub(crate) use self::reach::{Band, Bandable, Grain, Part};
use self::turns::{MAX_STEPS, Member, Turn};
pub(crate) use self::windows::Windows;
use crate::kernel::Shapes;
use crate::program::{Program, Step};

/// A band of this size, those that it is made from and some weights fit a core's L2 cache.
const BAND_BYTES: usize = 96 << 10;

/// Smaller values stay in the last-level cache anyway.
const UNCACHED_BYTES: usize = 8 << 20;

/// The most turns of one step in an image. They are listed before the memory limit can refuse a run.
const MAX_BANDS: usize = 1 << 14;

/// When values are computed in bands, and how large those are.
#[derive(Clone, Copy, Debug)]
pub struct Banding {
    /// A step joins a group if it reads or writes a value of this size.
    pub least_bytes: usize,
    /// For each thread.
    pub band_bytes: usize,
}

impl From<Strategy> for Banding {
    fn from(strategy: Strategy) -> Self {
        let least_bytes = match strategy {
            Strategy::Auto => UNCACHED_BYTES,
            Strategy::LocalIsolated => usize::MAX,
            Strategy::LocalVars => 4 * BAND_BYTES,
        };
        Self { least_bytes, band_bytes: BAND_BYTES }
    }
}

#[derive(Clone)]
pub(crate) struct Group {
    pub steps: Range<usize>,
    pub images: usize,
    /// Its part of [`Groups::turns`], which is the same for each image.
    turns: Range<usize>,
}

/// The groups of one layout, in running order.
#[derive(Default)]
pub(crate) struct Groups {
    groups: Vec<Group>,
    turns: Vec<Turn>,
}

/// What the groups of one stage are chosen from.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub program: &'a Program,
    pub sizes: &'a SizeValues,
    pub banding: Banding,
    pub threads: usize,
}

impl Groups {
    pub fn all(&self) -> &[Group] {
        &self.groups
    }

    /// The number of the group that `step` is in.
    pub fn position(&self, step: usize) -> Option<usize> {
        let position = self.groups.partition_point(|group| group.steps.end <= step);
        self.groups.get(position)?.steps.contains(&step).then_some(position)
    }

    pub fn turns(&self, group: &Group) -> &[Turn] {
        &self.turns[group.turns.clone()]
    }

    /// Groups `steps`, in place of any groups from there on, and shrinks the windows' buffers.
    pub fn choose(&mut self, setting: Setting<'_>, steps: Range<usize>, bytes: &mut [usize]) {
        self.groups.retain(|group| group.steps.start < steps.start);
        self.turns.truncate(self.groups.last().map_or(0, |last| last.turns.end));
        // Most small models are ruled out here, which keeps a new shape cheap for them.
        let mut results = setting.program.steps[steps.clone()].iter().map(|it| it.result.buffer());
        if results.all(|it| it.is_none_or(|buffer| bytes[buffer.0] < setting.banding.least_bytes)) {
            return;
        }
        let (mut first, mut members) = (steps.start, [Member::default(); MAX_STEPS]);
        while first < steps.end {
            let mut count = 0;
            while count < MAX_STEPS.min(steps.end - first)
                && let Some(member) = setting.member(first, first + count)
            {
                (members[count], count) = (member, count + 1);
            }
            first += self.try_group(setting, first, &mut members[..count], bytes).max(1);
        }
    }

    /// Makes a group of steps from `first` on, if that shrinks any of their values by half. Returns
    /// how many of them are dealt with.
    fn try_group(
        &mut self,
        setting: Setting<'_>,
        first: usize,
        members: &mut [Member],
        bytes: &mut [usize],
    ) -> usize {
        let (steps, start) = (first..first + members.len(), self.turns.len());
        let own = &setting.program.steps[steps.clone()];
        for ((member, step), index) in members.iter_mut().zip(own).zip(0..) {
            let last_use = step.result.buffer().map(|it| setting.program.schedule.last_use(it));
            let last_reader = last_use.filter(|&last| last < steps.end).map(|last| last - first);
            member.restart(last_reader.filter(|&last| last > index));
        }
        if !members.iter().any(Member::is_window) {
            return members.len();
        }
        turns::take_turns(setting, first, members, &mut self.turns);
        if let Some(count) = (2..members.len()).find(|&count| is_better_cut(&members[..count])) {
            self.turns.truncate(start);
            return self.try_group(setting, first, &mut members[..count], bytes);
        }

        let windows = || {
            let windows = members.iter().zip(own).filter(|(member, _)| member.is_window());
            windows.filter_map(|(member, step)| Some((step.result.buffer()?, member.room())))
        };
        if !windows().any(|(buffer, room)| 2 * room <= bytes[buffer.0]) {
            self.turns.truncate(start);
            return members.len();
        }
        windows().for_each(|(buffer, room)| bytes[buffer.0] = room);
        let images = Shapes::of(&own[0], setting.sizes).result()[0];
        self.groups.push(Group { steps, images, turns: start..self.turns.len() });
        members.len()
    }
}

/// Whether a group should end after these steps. All its windows are live together, so once they
/// take much more than what would then be stored whole, a new group saves memory and cache.
fn is_better_cut(members: &[Member]) -> bool {
    let (mut windows, mut stored) = (0, 0);
    for member in members {
        match member.last_reader {
            Some(reader) if reader < members.len() => windows += member.room(),
            Some(_) => stored += member.image_bytes(),
            None => {}
        }
    }
    2 * windows > 3 * stored
}

impl Setting<'_> {
    /// Step `index` as a member of the group that begins at `first`, if it can be and is worth it.
    fn member(&self, first: usize, index: usize) -> Option<Member> {
        let (step, Banding { least_bytes, band_bytes }) =
            (&self.program.steps[index], self.banding);
        let (bandable, shapes) = (step.bandable.as_ref()?, Shapes::of(step, self.sizes));
        let frame = shapes.frame();
        let (images, rows) = (frame[0], frame[1]);
        let row_bytes = frame[2..].iter().product::<usize>() * step.result.element_bytes();
        let first_row = shapes.in_band(Band { image: 0, rows: [0, 1] });
        let read = shapes.operand(0).iter().product::<usize>() * step.operands[0].element_bytes();

        let scale = self.threads as f64 * band_bytes as f64 / BAND_BYTES as f64;
        let least_pixels = (bandable.grain.least_pixels as f64 * scale) as usize;
        let row_pixels: usize = frame[2..frame.len() - 1].iter().product();
        let is_fit = images * rows * row_bytes > 0
            && read > 0
            && read.max(images * rows * row_bytes) >= least_bytes
            && rows * row_pixels >= least_pixels
            && images == Shapes::of(&self.program.steps[first], self.sizes).result()[0]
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
        let (writer, part) = (&self.program.steps[writer], first_row.part(at));
        let written = Shapes::of(writer, self.sizes).result();
        let image_bytes = written[1..].iter().product::<usize>() * writer.result.element_bytes();
        !writer.bandable.as_ref().is_some_and(|it| it.is_to_planes)
            && part.image_bytes == Some(image_bytes)
            && (part.bytes.len() < image_bytes || first_row.frame()[1] == 1)
    }
}
