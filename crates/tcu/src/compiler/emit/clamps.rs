//! The moves of a [`Clamp`].

use std::ops::Range;

use super::Emitter;
use super::interleave::hidden_sums;
use crate::compiler::tiles::Clamp;
use crate::{Route, SimdOp};

impl Emitter<'_> {
    /// Bounds `sums` by zero. The SIMD unit takes as many as it can while tiles are loaded.
    pub(super) fn clamp(&mut self, op: SimdOp, clamp: Clamp, sums: Range<usize>) {
        let (run, lanes) = (clamp.addends[0].count as usize, self.architecture.array_size);
        let own = &self.writer.instructions[self.piece_start..];
        let mut first =
            if sums.start == 0 { hidden_sums(own, sums.end, lanes) } else { sums.start };
        // No sum may be accumulated onto straight after a write to it.
        first += usize::from(first < sums.end && self.writer.has_just_written(first));
        first += usize::from((sums.end - first) % run == 1);
        if first > sums.start {
            self.apply_constant(op, None, sums.start..first);
        }
        if first == sums.end {
            return;
        }

        let [end, back] = self.scratch.constants(&mut self.writer, clamp.addends.map(Some));
        for start in (first..sums.end).step_by(run) {
            for local in end.into_iter().chain(back.into_iter().cycle().take(clamp.returns)) {
                let pairs = (local..).zip(start..sums.end.min(start + run));
                let pairs: Vec<_> = pairs.map(<[usize; 2]>::from).collect();
                self.writer.move_vectors(Route::OntoAccumulators, &pairs);
            }
        }
    }
}
