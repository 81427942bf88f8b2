//! A Relu without the SIMD unit, whose instruction takes four cycles where a move takes one.
//!
//! Sums saturate. So adding the type's largest number and taking it off again gives `min(x, 0)`.
//! `max(x, 0)` likewise takes the lowest number, whose opposite has to be added in two halves.

use super::{Constants, Vectors};
use crate::compiler::network::{Layer, Source, Step};
use crate::{Raw, SimdOp};

/// A move has no stride of zero, so each addend is stored once for each vector of a move.
const MAX_RUN: usize = 8;

/// With fewer vectors, a layer would gain less than the addends take to fetch.
const MIN_VECTORS: usize = 32;

/// What is moved onto a run of sums to bound them by zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clamp {
    /// An end of the range, and what takes the sums back.
    pub addends: [Vectors; 2],
    /// How often the second is added.
    pub returns: usize,
}

impl Clamp {
    /// For a layer's step number `at`, if moves can take it.
    pub(super) fn of(layer: &Layer, at: usize, constants: &mut Constants) -> Option<Self> {
        let Step::Constant(op, bounds) = &layer.steps[at] else { return None };
        let max = constants.ty.fixed()?.max() as Raw;
        let (addends, returns) = match op {
            SimdOp::Min => ([max, -max], 1),
            SimdOp::Max => ([-max - 1, max / 2 + 1], 2),
            _ => return None,
        };
        // A pool takes its Relu on the way, and so does the upper bound of a Relu6.
        let is_free = (at == 0 && matches!(layer.source, Source::Pool(_)))
            || matches!(layer.steps.get(at + 1), Some(Step::Constant(..)));
        // Both addends must fit where a tile does, and one sum cannot take two moves in a row.
        let run = MAX_RUN.min(constants.lanes / 2);
        let pays = !is_free && run >= 2 && layer.grid.vectors() >= MIN_VECTORS;
        (pays && bounds.iter().all(|&bound| bound == 0.0))
            .then(|| Self { addends: addends.map(|it| constants.repeated(it, run)), returns })
    }
}
