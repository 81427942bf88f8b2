//! The uniforms of a kernel: the user's parameters, and then words at the positions named here.

use bayplan_queue::device::{Cuboid, MAX_AXES, Region};

use super::grid::columns_and_rows;

/// What every adapter can bind as uniforms.
pub(super) const UNIFORM_BYTES: usize = 16 << 10;

/// Where in the status buffer this dispatch reports.
pub(super) const REPORT: usize = 0;
pub(super) const COLUMNS: usize = 1;
pub(super) const ROWS: usize = 2;
/// The number 2, where no compiler can see it.
pub(super) const TWO: usize = 3;
/// The indices to run, as a box.
pub(super) const RANGE: usize = 4;

/// A box is its start on each axis, and then its length on each.
pub(super) const BOX_WORDS: usize = 2 * MAX_AXES;

/// The positions of the words of one access.
pub(super) struct AccessWords {
    pub origin: usize,
    pub strides: usize,
    pub shape: usize,
    /// The region's largest box, which settles most checks.
    pub core: usize,
    /// Two words, which say from where to where its other boxes lie.
    pub others: usize,
}

impl AccessWords {
    pub fn of(access: usize) -> Self {
        let origin = RANGE + BOX_WORDS + access * (3 + 2 * MAX_AXES + BOX_WORDS);
        let (strides, shape) = (origin + 1, origin + 1 + MAX_AXES);
        let core = shape + MAX_AXES;
        Self { origin, strides, shape, core, others: core + BOX_WORDS }
    }
}

/// The words of the parameters, up to the alignment of what follows.
pub(super) fn parameter_words(words: usize) -> usize {
    words.next_multiple_of(4)
}

/// Whether so many words of parameters and accesses fit, if each region is one box.
pub(super) fn have_room(parameters: usize, accesses: usize) -> bool {
    (parameter_words(parameters) + AccessWords::of(accesses).origin) * 4 <= UNIFORM_BYTES
}

pub(super) struct Arguments {
    all: Vec<u32>,
    /// Where positions count from.
    first: usize,
}

impl Arguments {
    pub fn new(parameters: &[u32], accesses: usize) -> Self {
        let first = parameter_words(parameters.len());
        let mut all = vec![0; first + AccessWords::of(accesses).origin];
        all[..parameters.len()].copy_from_slice(parameters);
        all[first + TWO] = 2;
        Self { all, first }
    }

    pub fn words(&self) -> &[u32] {
        &self.all
    }

    pub fn set_dispatch(&mut self, range: &Cuboid, rank: usize, report: usize) {
        let [columns, rows] = columns_and_rows(range, rank);
        self.set(REPORT, [report as u32]);
        self.set(COLUMNS, [columns as u32]);
        self.set(ROWS, [rows as u32]);
        self.set(RANGE, box_words(range));
    }

    pub fn set_shape(&mut self, access: usize, extent: &Cuboid) {
        self.set(AccessWords::of(access).shape, extent.end.map(|len| len as u32));
    }

    pub fn set_region(
        &mut self,
        access: usize,
        region: &Region,
        (origin, strides): (u32, [u32; MAX_AXES]),
    ) {
        let (at, boxes) = (AccessWords::of(access), region.boxes());
        let Some(core) = boxes.iter().max_by_key(|part| part.volume()) else { return };
        let start = self.all.len();
        self.all.extend(boxes.iter().filter(|part| *part != core).flat_map(box_words));
        self.set(at.origin, [origin]);
        self.set(at.strides, strides);
        self.set(at.core, box_words(core));
        self.set(at.others, [start, self.all.len()].map(|it| (it - self.first) as u32));
    }

    fn set<const N: usize>(&mut self, position: usize, words: [u32; N]) {
        self.all[self.first + position..][..N].copy_from_slice(&words);
    }
}

fn box_words(part: &Cuboid) -> [u32; BOX_WORDS] {
    std::array::from_fn(|word| match word.checked_sub(MAX_AXES) {
        None => part.start[word] as u32,
        Some(axis) => part.len(axis) as u32,
    })
}
