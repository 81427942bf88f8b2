//! Element-wise steps for any element type: logic, comparisons, casts and arithmetic.
//!
//! Only a loop over neighbouring elements is compiled for each function and type. Broadcasting and
//! threads are shared, and see bytes. Strides are as in [`binary`](crate::binary).

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::isa::autovectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::{Cpu, Isa};

/// The bytes that wait on the stack, between two stages or as copies of one element.
const BLOCK_BYTES: usize = 4096;

type Block = [u64; BLOCK_BYTES / 8];

/// Sets each element of `output` to its position plus `first`.
pub fn iota(cpu: &Cpu, first: i64, output: &mut [i64]) {
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        let first = first.wrapping_add(start as i64);
        let each = chunk.iter_mut().enumerate();
        autovectorize!(cpu.isa, each.for_each(move |(at, y)| *y = first.wrapping_add(at as i64)));
    });
}

/// A function of one element.
pub struct Map {
    /// The bytes in an element of the input, and of the output.
    widths: [usize; 2],
    #[expect(clippy::type_complexity)]
    run: Box<dyn Fn(Isa, &[u8], &mut [u8]) + Send + Sync>,
}

impl Map {
    pub fn new<T: Pod, Y: Pod>(f: impl Fn(T) -> Y + Copy + Send + Sync + 'static) -> Self {
        Self::of_slices(move |isa, input: &[T], output: &mut [Y]| {
            autovectorize!(
                isa,
                for (y, &x) in output.iter_mut().zip(input) {
                    *y = f(x);
                }
            );
        })
    }

    pub fn of_slices<T: Pod, Y: Pod>(
        f: impl Fn(Isa, &[T], &mut [Y]) + Send + Sync + 'static,
    ) -> Self {
        let run = move |isa, input: &[u8], output: &mut [u8]| {
            f(isa, cast_slice(input), cast_slice_mut(output));
        };
        Self { widths: [size_of::<T>(), size_of::<Y>()], run: Box::new(run) }
    }

    /// This and then `next`, a block at a time.
    pub fn then(self, next: Self) -> Self {
        let ([from, between], [_, to]) = (self.widths, next.widths);
        let len = BLOCK_BYTES / between;
        let run = move |isa, input: &[u8], output: &mut [u8]| {
            let mut block: Block = [0; _];
            for (input, output) in input.chunks(len * from).zip(output.chunks_mut(len * to)) {
                let block = &mut cast_slice_mut(&mut block)[..output.len() / to * between];
                (self.run)(isa, input, block);
                (next.run)(isa, block, output);
            }
        };
        Self { widths: [from, to], run: Box::new(run) }
    }

    pub fn run(&self, cpu: &Cpu, input: &[u8], output: &mut [u8]) {
        let [from, to] = self.widths;
        cpu.threads.for_each_chunk(output, chunk_len(from.max(to)) * to, |start, chunk| {
            (self.run)(cpu.isa, &input[start / to * from..][..chunk.len() / to * from], chunk);
        });
    }
}

/// A function of two elements of one type.
pub struct Zip {
    /// The bytes in an element of an operand, and of the output.
    widths: [usize; 2],
    #[expect(clippy::type_complexity)]
    run: Box<dyn Fn(Isa, [&[u8]; 2], &mut [u8]) + Send + Sync>,
}

impl Zip {
    pub fn new<T: Pod, Y: Pod>(f: impl Fn(T, T) -> Y + Copy + Send + Sync + 'static) -> Self {
        Self::of_slices(move |isa: Isa, [a, b]: [&[T]; 2], output: &mut [Y]| {
            let each = output.iter_mut().zip(a).zip(b);
            autovectorize!(isa, each.for_each(move |((y, &a), &b)| *y = f(a, b)));
        })
    }

    /// The operands may be longer than the output.
    pub fn of_slices<T: Pod, Y: Pod>(
        f: impl Fn(Isa, [&[T]; 2], &mut [Y]) + Send + Sync + 'static,
    ) -> Self {
        let run = move |isa, operands: [&[u8]; 2], output: &mut [u8]| {
            f(isa, operands.map(cast_slice), cast_slice_mut(output))
        };
        Self { widths: [size_of::<T>(), size_of::<Y>()], run: Box::new(run) }
    }

    pub fn run(
        &self,
        cpu: &Cpu,
        operands: [(&[u8], &[isize]); 2],
        shape: &[usize],
        output: &mut [u8],
    ) {
        let runs = Runs::new(shape, operands.map(|it| it.1));
        let operands = operands.map(|it| it.0);
        match self.widths[1] {
            1 => self.run_into::<u8>(cpu, &runs, operands, output),
            2 => self.run_into::<u16>(cpu, &runs, operands, cast_slice_mut(output)),
            4 => self.run_into::<u32>(cpu, &runs, operands, cast_slice_mut(output)),
            _ => self.run_into::<u64>(cpu, &runs, operands, cast_slice_mut(output)),
        }
    }

    fn run_into<Y: Pod + Send>(
        &self,
        cpu: &Cpu,
        runs: &Runs<2>,
        operands: [&[u8]; 2],
        output: &mut [Y],
    ) {
        let (width, steps) = (self.widths[0], runs.axis(0).strides);
        if runs.axis(0).len == 1 {
            return (self.run)(cpu.isa, operands, cast_slice_mut(output));
        }
        // Both cannot be broadcast along one axis.
        let broadcast = steps.iter().position(|&step| step == 0);
        cpu.threads.for_each_chunk(output, chunk_len(width), |start, chunk| {
            let at = |offsets: [isize; 2]| {
                [0, 1].map(|it| &operands[it][offsets[it] as usize * width..])
            };
            let Some(same) = broadcast else {
                return runs.for_each(start, chunk, |offsets, output| {
                    let own = at(offsets).map(|it| &it[..output.len() * width]);
                    (self.run)(cpu.isa, own, cast_slice_mut(output));
                });
            };
            let (mut copies, len): (Block, _) = ([0; _], BLOCK_BYTES / width);
            runs.for_each(start, chunk, |offsets, output| {
                let own = at(offsets);
                let copies = &mut copies[..(output.len().min(len) * width).div_ceil(8)];
                let word =
                    u64::from_ne_bytes(std::array::from_fn(|byte| own[same][byte & (width - 1)]));
                autovectorize!(cpu.isa, copies.fill(word));
                for (output, other) in output.chunks_mut(len).zip(own[1 - same].chunks(BLOCK_BYTES))
                {
                    let mut pair = [other; 2];
                    pair[same] = cast_slice(copies);
                    (self.run)(cpu.isa, pair, cast_slice_mut(output));
                }
            });
        });
    }
}

/// The elements in a task.
fn chunk_len(width: usize) -> usize {
    8 * CHUNK / width.min(4)
}

impl std::fmt::Debug for Map {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Map").field("widths", &self.widths).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Zip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Zip").field("widths", &self.widths).finish_non_exhaustive()
    }
}
