//! What the two ways of cutting a run, exact tiles and blended windows, have in common.

use std::ops::Range;

use bayplan_arrays::boxes::Ranges;
use bayplan_tensor::shape::Dims;

use super::source::{Piece, Source};
use super::target::Target;
use crate::{Result, TensorView};

/// From so many times the work that is needed, a higher limit is suggested.
pub(super) const MUCH_WORK: f64 = 1.5;
/// What the suggested limit brings that down to.
pub(super) const LITTLE_WORK: f64 = 1.25;

/// Takes an output's position, the box of it that is finished, and the values of a box around that.
pub(super) type Emit<'a> =
    dyn FnMut(usize, &[Range<usize>], TensorView<'_>, &[Range<usize>]) -> Result<()> + 'a;

/// Computes a tile from its inputs.
pub(super) type Worker<'a> = Box<dyn FnMut(usize, &[Piece], &mut Emit<'_>) -> Result<()> + 'a>;

/// Tiles that together give each element of the outputs once.
pub(super) trait Tiling: Sync {
    fn summary(&self) -> &Summary;

    /// What a tile reads of an input.
    fn read(&self, tile: usize, input: usize) -> Ranges;

    /// What it gives of an output.
    fn kept(&self, tile: usize, output: usize) -> Ranges;

    /// If an axis of an output is cut, the length at whose multiples tiles begin.
    fn grain(&self, output: usize, axis: usize) -> Option<usize>;

    /// It leaves the caches so many bytes of the limit, beside what the plan counts.
    fn worker(&self, cache_bytes: usize) -> Result<Worker<'_>>;
}

#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub tiles: usize,
    /// What the largest tile reads of each input.
    pub reads: Vec<Dims>,
    /// The work of all tiles, over that without any repeats.
    pub work_ratio: f64,
    /// The bytes beside the weights with which little work would be repeated.
    pub ample_bytes: Option<usize>,
    /// What the tiles leave of the limit.
    pub spare_bytes: usize,
}

/// The files of a run.
#[derive(Clone, Copy)]
pub(super) struct Ends<'a> {
    pub sources: &'a [Source],
    /// For each output.
    pub targets: &'a [Option<Target>],
}

impl Ends<'_> {
    pub fn targets(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.targets
            .iter()
            .enumerate()
            .filter_map(|(output, target)| Some((output, target.as_ref()?)))
    }

    /// The memory for reading and writing tiles of these shapes.
    pub fn staging_bytes(
        &self,
        read: impl Fn(usize) -> Dims,
        written: impl Fn(usize) -> Dims,
    ) -> usize {
        let reading =
            self.sources.iter().enumerate().map(|(input, it)| it.staging_bytes(&read(input)));
        let writing = self.targets().map(|(output, it)| it.staging_bytes(&written(output)));
        reading.chain(writing).fold(0, usize::saturating_add)
    }

    /// The fewest steps that end where every target can begin a chunk. `step` gives an output's axis
    /// and the length of a step on it.
    pub fn least_grain(&self, step: impl Fn(usize) -> (usize, usize)) -> usize {
        let steps = |(output, target): (usize, &Target)| {
            let (axis, len) = step(output);
            target.alignment(axis) / gcd(target.alignment(axis), len)
        };
        // Alignments are powers of two, so the greatest is a multiple of all.
        self.targets().map(steps).max().unwrap_or(1)
    }
}

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The greatest power of two times `unit` that is at most `len`, or else `unit`.
pub(super) fn round_grain(len: usize, unit: usize) -> usize {
    unit << (len / unit).max(1).ilog2()
}
