//! The moves of a [`Clamp`].

use std::ops::Range;

use super::Emitter;
use super::interleave::free_instructions;
use crate::Route;
use crate::compiler::tiles::Clamp;

impl Emitter<'_> {
    /// Those of `sums` that are for moves. The SIMD unit takes the first while tiles are loaded.
    pub(super) fn sums_to_clamp(&self, clamp: Clamp, mut sums: Range<usize>) -> Range<usize> {
        if sums.start == 0 {
            // What the instructions of a Relu6 read and write. A Relu has only the last.
            let accesses = |sum| [[None; 2], [sum, None], [sum; 2]];
            let len = if clamp.steps == 1 { 1 } else { 3 };
            let simd = sums.clone().flat_map(|it| accesses(Some(it)).into_iter().skip(3 - len));
            let before = &self.writer.instructions[self.piece_start..];
            sums.start = free_instructions(before, simd, self.architecture.array_size) / len;
        }
        // No sum may be accumulated onto straight after a write to it.
        while !sums.is_empty()
            && (self.writer.has_just_written(sums.start) || sums.len() % clamp.run == 1)
        {
            sums.start += 1;
        }
        sums
    }

    pub(super) fn clamp(&mut self, Clamp { addends, run, moves, .. }: Clamp, sums: Range<usize>) {
        for start in sums.clone().step_by(run) {
            let local = self.scratch.constant(&mut self.writer, addends);
            for addend in moves {
                let pairs = (local + addend * run..).zip(start..sums.end.min(start + run));
                let pairs: Vec<_> = pairs.map(<[usize; 2]>::from).collect();
                self.writer.move_vectors(Route::OntoAccumulators, &pairs);
            }
        }
    }
}
