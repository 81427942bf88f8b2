//! Runs a list of element-wise instructions in one pass over memory.
//!
//! The output is computed block by block. Each instruction does a whole block, from and into
//! *registers* of that length, which stay in the nearest cache.

mod instruction;
mod walk;

pub use instruction::{Data, Instruction};
use instruction::{Dense, Scattered};
pub use walk::Layout;
use walk::Walk;

use crate::quantize::Grid;
use crate::threads::CHUNK;
use crate::{Cpu, Isa, Operand};

pub const MAX_READS: usize = 8;

/// The most elements in a register: enough to hide the cost of choosing an instruction.
const BLOCK: usize = 2048;

/// The operands of one run. Those with no layout are floats: one, or one for each of the output's.
pub struct Reads<'a> {
    shape: &'a [usize],
    cuts: Cuts,
    count: usize,
    data: [Data<'a>; MAX_READS],
    walks: [Option<Walk>; MAX_READS],
}

impl<'a> Reads<'a> {
    #[inline]
    pub fn new(shape: &'a [usize]) -> Self {
        let (data, walks) = ([Data::Output; MAX_READS], [const { None }; MAX_READS]);
        Self { shape, cuts: Cuts::of(shape), count: 0, data, walks }
    }

    #[inline]
    pub fn push(&mut self, data: Data<'a>, layout: Option<&Layout>) {
        self.data[self.count] = data;
        if let Some(layout) = layout {
            self.walks[self.count] = Some(Walk::new(layout, self.shape, self.cuts.block));
        }
        self.count += 1;
    }

    /// The block at `position` of a value, unless that is in a register.
    fn in_place(
        &self,
        value: usize,
        position: usize,
        output: Operand<'a>,
        len: usize,
    ) -> Option<Dense<'a>> {
        match (self.data[..self.count].get(value)?, &self.walks[value]) {
            (Data::Output, _) => Some((output, 1)),
            (Data::Floats(one @ [_]), None) => Some((Operand::Slice(one), 0)),
            (Data::Floats(all), None) => Some((Operand::Slice(&all[position..][..len]), 1)),
            _ => None,
        }
    }
}

impl std::fmt::Debug for Reads<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reads").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub struct Formula {
    instructions: Vec<Instruction>,
    /// For each value but the last, which goes to the output.
    registers: Vec<usize>,
    register_count: usize,
}

impl Formula {
    pub fn new(read_count: usize, instructions: Vec<Instruction>) -> Self {
        assert!(read_count <= MAX_READS && !instructions.is_empty());
        // A read keeps its register, since what is there may serve the next block too.
        let mut registers: Vec<usize> = (0..read_count).collect();
        for done in 0..instructions.len() - 1 {
            let is_needed = |register| {
                let mut values = instructions[done..].iter().flat_map(Instruction::values);
                values.any(|&value| registers.get(value) == Some(&register))
            };
            let free = (read_count..).find(|&register| !is_needed(register));
            registers.extend(free);
        }
        let register_count = registers.iter().max().map_or(0, |last| last + 1);
        Self { instructions, registers, register_count }
    }

    pub fn scratch_bytes(&self, cpu: &Cpu, shape: &[usize], gives_codes: bool) -> usize {
        let cuts = Cuts::of(shape);
        let lanes = if cuts.is_shared { cpu.threads.count() } else { 1 };
        // One more holds the floats of a result that is codes.
        lanes
            * (self.register_count + usize::from(gives_codes))
            * cuts.register_len
            * size_of::<f32>()
    }

    pub fn run(&self, cpu: &Cpu, reads: &Reads<'_>, scratch: &mut [u8], output: &mut [f32]) {
        self.for_each_block(
            cpu,
            reads,
            scratch,
            output,
            |position, is_gathered, registers, block| {
                self.run_block(cpu.isa, reads, position, is_gathered, registers, block);
            },
        );
    }

    /// The same, and the result is rounded to a `grid`.
    pub fn run_to_codes(
        &self,
        cpu: &Cpu,
        reads: &Reads<'_>,
        grid: Grid,
        scratch: &mut [u8],
        output: &mut [u8],
    ) {
        self.for_each_block(
            cpu,
            reads,
            scratch,
            output,
            |position, is_gathered, registers, block| {
                let (floats, registers) = registers.split_at_mut(reads.cuts.register_len);
                let floats = &mut floats[..block.len()];
                self.run_block(cpu.isa, reads, position, is_gathered, registers, floats);
                grid.quantize_here(cpu.isa, floats, block);
            },
        );
    }

    /// `visit` gets a block's position, which reads are in their registers, those, and the block.
    fn for_each_block<T: Send>(
        &self,
        cpu: &Cpu,
        reads: &Reads<'_>,
        scratch: &mut [u8],
        output: &mut [T],
        visit: impl Fn(usize, &mut [bool; MAX_READS], &mut [f32], &mut [T]) + Sync,
    ) {
        let task = |start, chunk: &mut [T], scratch: &mut [u8]| {
            let (registers, len) = (bytemuck::cast_slice_mut(scratch), reads.cuts.block);
            let mut is_gathered = [false; MAX_READS];
            for (index, block) in chunk.chunks_mut(len).enumerate() {
                visit(start + index * len, &mut is_gathered, registers, block);
                for (is_gathered, walk) in is_gathered.iter_mut().zip(&reads.walks) {
                    *is_gathered &= walk.as_ref().is_some_and(|walk| walk.repeats);
                }
            }
        };
        if reads.cuts.is_shared {
            cpu.threads.for_each_chunk_with(output, reads.cuts.chunk, scratch, task);
        } else {
            task(0, output, scratch);
        }
    }

    fn run_block(
        &self,
        isa: Isa,
        reads: &Reads<'_>,
        position: usize,
        is_gathered: &mut [bool; MAX_READS],
        registers: &mut [f32],
        block: &mut [f32],
    ) {
        let (len, register_len) = (block.len(), reads.cuts.register_len);
        for (value, instruction) in (reads.count..).zip(&self.instructions) {
            let mut scattered = None;
            for (slot, &read) in instruction.values().iter().enumerate() {
                let Some(walk) = reads.walks.get(read).and_then(Option::as_ref) else { continue };
                let (data, register) =
                    (reads.data[read], &mut registers[read * register_len..][..len]);
                let can_walk = instruction.can_walk(slot) && scattered.is_none();
                match data {
                    _ if is_gathered[read] => continue,
                    Data::Codes(codes, grid) => {
                        walk.gather_codes(isa, (codes, grid), position, register)
                    }
                    _ if can_walk && walk.has_plain_runs() && !walk.repeats => {
                        scattered = Some(Scattered { slot, data, walk, position });
                        continue;
                    }
                    Data::Floats(values) => walk.gather(isa, values, position, register),
                    Data::Flags(flags) => walk.gather(isa, flags, position, register),
                    Data::Output => unreachable!("it has the output's layout"),
                }
                is_gathered[read] = true;
            }

            let own = self.registers.get(value).map(|register| register * register_len);
            let (before, rest) = registers.split_at_mut(own.unwrap_or(registers.len()));
            let (result, after, output) = match own {
                Some(_) => {
                    let (result, after) = rest.split_at_mut(register_len);
                    (&mut result[..len], &*after, Operand::Slice(block))
                }
                None => (&mut *block, &*rest, Operand::Output),
            };
            let fetch = |value: usize| {
                reads.in_place(value, position, output, len).unwrap_or_else(|| {
                    let at = self.registers[value] * register_len;
                    let later = at.checked_sub(before.len() + register_len);
                    let register = later.map_or_else(|| &before[at..], |at| &after[at..]);
                    (Operand::Slice(&register[..len]), 1)
                })
            };
            instruction.execute(isa, fetch, scattered, result);
        }
    }
}

/// How an output is divided. None of it depends on the number of threads.
#[derive(Clone, Copy)]
struct Cuts {
    block: usize,
    register_len: usize,
    chunk: usize,
    is_shared: bool,
}

impl Cuts {
    fn of(shape: &[usize]) -> Self {
        let len: usize = shape.iter().product();
        let (block, chunk) = match shape.last() {
            _ if len <= BLOCK => (len.max(1), len),
            // With whole rows in each block, a vector that is broadcast over them is laid out once.
            Some(&width) if width <= BLOCK => {
                let block = BLOCK - BLOCK % width;
                (block, (2 * CHUNK).next_multiple_of(block))
            }
            _ => (BLOCK, 2 * CHUNK),
        };
        Self { block, register_len: block.next_multiple_of(16), chunk, is_shared: len > chunk }
    }
}
