//! Runs a list of element-wise instructions in one pass over memory.
//!
//! The output is computed block by block. Each instruction does a whole block, from and into
//! *registers* of that length, which stay in the nearest cache.

mod reader;

pub use reader::{Data, Read};
use reader::{Place, Reader};
use tinyvec::ArrayVec;

use crate::threads::CHUNK;
use crate::{Cpu, Isa, Operand, binary, select, unary};

pub const MAX_READS: usize = 8;

/// The most elements in a register: enough to hide the cost of choosing an instruction.
const BLOCK: usize = 1024;

/// The values of a formula are its reads, and then the results of its instructions.
#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    Unary(unary::Function, usize),
    Binary(binary::Function, [usize; 2]),
    /// The second value where the first is not 0, and the third elsewhere. If this is the last
    /// instruction, none of them may be in the output.
    Select([usize; 3]),
}

impl Instruction {
    fn values(&self) -> &[usize] {
        match self {
            Self::Unary(_, value) => std::slice::from_ref(value),
            Self::Binary(_, values) => values,
            Self::Select(values) => values,
        }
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

    pub fn scratch_bytes(&self, cpu: &Cpu, shape: &[usize]) -> usize {
        let cuts = Cuts::of(shape);
        let lanes = if cuts.is_shared { cpu.threads.count() } else { 1 };
        lanes * self.register_count * cuts.register_len * size_of::<f32>()
    }

    /// `read` gives each read by its position.
    pub fn run<'a>(
        &self,
        cpu: &Cpu,
        read: impl Fn(usize) -> Read<'a>,
        shape: &[usize],
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let (cuts, read_count) =
            (Cuts::of(shape), self.registers.len() + 1 - self.instructions.len());
        let mut readers = ArrayVec::<[Reader<'_>; MAX_READS]>::new();
        readers.extend((0..read_count).map(|at| Reader::new(read(at), shape, cuts.block)));
        let task = |start, chunk: &mut [f32], scratch: &mut [u8]| {
            self.run_chunk(
                cpu.isa,
                &readers,
                cuts,
                start,
                bytemuck::cast_slice_mut(scratch),
                chunk,
            );
        };
        if cuts.is_shared {
            cpu.threads.for_each_chunk_with(output, cuts.chunk, scratch, task);
        } else {
            task(0, output, scratch);
        }
    }

    fn run_chunk(
        &self,
        isa: Isa,
        readers: &[Reader<'_>],
        Cuts { block: block_len, register_len, .. }: Cuts,
        start: usize,
        registers: &mut [f32],
        chunk: &mut [f32],
    ) {
        let mut places = [Place::Unread; MAX_READS];
        for (position, block) in (start..).step_by(block_len).zip(chunk.chunks_mut(block_len)) {
            let len = block.len();
            for (at, (reader, place)) in readers.iter().zip(&mut places).enumerate() {
                reader.advance(isa, place, position, &mut registers[at * register_len..][..len]);
            }
            for (value, instruction) in (readers.len()..).zip(&self.instructions) {
                let own = self.registers.get(value).map(|register| register * register_len);
                let (before, rest) = registers.split_at_mut(own.unwrap_or(registers.len()));
                let (result, after, output) = match own {
                    Some(_) => {
                        let (result, after) = rest.split_at_mut(register_len);
                        (&mut result[..len], &*after, Operand::Slice(block))
                    }
                    None => (&mut *block, &*rest, Operand::Output),
                };
                let fetch = |value: usize| match places[..readers.len()].get(value) {
                    Some(&Place::Memory(values, step)) => (Operand::Slice(values), step),
                    Some(Place::Output) => (output, 1),
                    _ => {
                        let at = self.registers[value] * register_len;
                        let later = at.checked_sub(before.len() + register_len);
                        let register = later.map_or_else(|| &before[at..], |at| &after[at..]);
                        (Operand::Slice(&register[..len]), 1)
                    }
                };
                execute(isa, instruction, fetch, result);
            }
        }
    }
}

/// `fetch` gives a value's elements, with a step of 0 if one stands for all.
fn execute<'a>(
    isa: Isa,
    instruction: &Instruction,
    fetch: impl Fn(usize) -> (Operand<'a>, isize),
    result: &mut [f32],
) {
    match *instruction {
        Instruction::Unary(function, value) => match fetch(value) {
            (operand, 0) => {
                unary::map_one(isa, function, operand, &mut result[..1]);
                result.fill(result[0]);
            }
            (operand, _) => unary::map_one(isa, function, operand, result),
        },
        Instruction::Binary(function, values) => {
            binary::zip_one(isa, function, values.map(fetch), result)
        }
        Instruction::Select(values) => {
            let operands = values.map(fetch).map(|(operand, step)| (operand.or(&[]), step));
            select::select_one(isa, operands, result);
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
        // With whole rows in each block, a vector that is broadcast over them is laid out once.
        let width = shape.last().copied().filter(|width| (1..=BLOCK).contains(width)).unwrap_or(1);
        let len: usize = shape.iter().product();
        let block = (BLOCK - BLOCK % width).min(len).max(1);
        let chunk = (2 * CHUNK).next_multiple_of(block);
        Self { block, register_len: block.next_multiple_of(16), chunk, is_shared: len > chunk }
    }
}
