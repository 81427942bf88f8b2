//! A Relu without the SIMD unit, whose instruction takes four cycles where a move takes one.
//!
//! Sums saturate. So adding the type's largest number and taking it off again gives `min(x, 0)`.
//! `max(x, 0)` likewise takes the lowest number, whose opposite has to be added in two parts. For a
//! Relu6, the second part goes on to the top of the range.

use super::{Constants, Vectors};
use crate::compiler::network::{Layer, Source, Step};
use crate::{Raw, SimdOp};

/// A move has no stride of zero, so each addend is stored once for each vector of a move.
const MAX_RUN: usize = 8;

/// With fewer vectors, a layer would gain less than the addends take to fetch.
const MIN_VECTORS: usize = 32;

/// What is moved onto a run of sums to bound them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clamp {
    /// How many steps it takes.
    pub steps: usize,
    /// Each addend is `run` vectors of these.
    pub addends: Vectors,
    pub run: usize,
    /// The number of each move's addend.
    pub moves: &'static [usize],
}

impl Clamp {
    /// For a layer's steps from number `at`, if moves can take them.
    pub(super) fn of(layer: &Layer, at: usize, constants: &mut Constants) -> Option<Self> {
        let (ty, steps) = (constants.ty, &layer.steps[at..]);
        let max = ty.fixed()?.max() as Raw;
        let bound = |at: usize, wanted: SimdOp| match steps.get(at)? {
            Step::Constant(op, all) if *op == wanted && all.iter().all(|&it| it == all[0]) => {
                Some(ty.raw(all[0]))
            }
            _ => None,
        };
        let (steps, addends, moves): (_, _, &[_]) = match bound(1, SimdOp::Min) {
            _ if bound(0, SimdOp::Min) == Some(0) => (1, vec![max, -max], &[0, 1]),
            // A pool takes its Relu on the way.
            _ if !steps[0].is_relu() || (at == 0 && matches!(layer.source, Source::Pool(_))) => {
                return None;
            }
            Some(top) if (1..=max / 2).contains(&top) => {
                (2, vec![-max - 1, max, max - top + 1, top - max], &[0, 1, 2, 3])
            }
            // The SIMD unit takes a Relu before another constant in two cycles.
            _ if matches!(steps.get(1), Some(Step::Constant(..))) => return None,
            _ => (1, vec![-max - 1, max / 2 + 1], &[0, 1, 1]),
        };
        // The addends must fit where a tile does, and one sum cannot take two moves in a row.
        let run = MAX_RUN.min(constants.lanes / addends.len());
        (run >= 2 && layer.grid.vectors() >= MIN_VECTORS).then(|| Self {
            steps,
            addends: constants.repeated(&addends, run),
            run,
            moves,
        })
    }
}
