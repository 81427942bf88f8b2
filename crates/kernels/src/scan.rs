//! Running totals along the middle axis of `[outer, len, inner]`.

use crate::Cpu;
use crate::element::Element;
use crate::isa::autovectorize;
use crate::threads::CHUNK;

/// The columns whose totals are on the stack together.
const COLUMNS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub len: usize,
    pub inner: usize,
    /// Whether each total leaves out its own element.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Scan {
    pub fn run<T: Element>(
        self,
        cpu: &Cpu,
        identity: T::Total,
        combine: impl Fn(T::Total, T::Total) -> T::Total + Copy + Sync,
        input: &[T],
        output: &mut [T],
    ) {
        let Self { len, inner, exclusive, reverse } = self;
        let step = move |total: &mut T::Total, (y, &x): (&mut T, &T)| {
            let before = std::mem::replace(total, combine(*total, x.widen()));
            *y = T::narrow(if exclusive { before } else { *total });
        };
        let place = move |index| if reverse { len - 1 - index } else { index };
        if inner < 8 {
            let plane = len * inner;
            return cpu.threads.for_each_chunk(
                output,
                CHUNK.next_multiple_of(plane),
                |start, chunk| {
                    for (results, values) in
                        chunk.chunks_exact_mut(plane).zip(input[start..].chunks(plane))
                    {
                        for column in 0..inner {
                            let mut total = identity;
                            for at in (0..len).map(|index| place(index) * inner + column) {
                                step(&mut total, (&mut results[at], &values[at]));
                            }
                        }
                    }
                },
            );
        }
        // A task takes several small planes.
        let (rows, height) =
            (output.len() / inner, (CHUNK / inner.min(COLUMNS)).next_multiple_of(len));
        cpu.threads.for_each_block(output, [rows, inner], [height, COLUMNS], |mut block| {
            let mut totals = [identity; COLUMNS];
            let totals = &mut totals[..block.columns.len()];
            let corner = &input[block.rows.start * inner + block.columns.start..];
            autovectorize!(
                cpu.isa,
                for top in (0..block.rows.len()).step_by(len) {
                    totals.fill(identity);
                    for row in (0..len).map(|index| top + place(index)) {
                        let each = block.row(row).iter_mut().zip(&corner[row * inner..]);
                        totals
                            .iter_mut()
                            .zip(each)
                            .for_each(move |(total, pair)| step(total, pair));
                    }
                }
            );
        });
    }
}
