//! Writes instructions: joins vectors into strided runs, and keeps clear of the hazards.

use crate::{Address, Architecture, Encoding, Instruction, Route, Simd, SimdOp};

/// What a SIMD instruction reads. Only register 1 is used, since every design has it.
#[derive(Clone, Copy)]
pub(super) enum Operands {
    None,
    Register,
    Sum(usize),
    SumAndRegister(usize),
}

/// Where its result goes. Never to both, which Tensil's emulator gets wrong.
#[derive(Clone, Copy)]
pub(super) enum Destination {
    Register,
    Sum(usize),
    OntoSum(usize),
}

pub(super) struct Writer {
    pub instructions: Vec<Instruction>,
    stride_depths: [usize; 2],
    max_count: usize,
    /// The accumulator that the last access wrote, unless that was a read.
    last_write: Option<usize>,
}

impl Writer {
    pub fn new(architecture: &Architecture) -> Self {
        Self {
            instructions: Vec::new(),
            stride_depths: [architecture.stride0_depth, architecture.stride1_depth],
            max_count: Encoding::of(architecture).max_count(),
            last_write: None,
        }
    }

    pub fn has_just_written(&self, sum: usize) -> bool {
        self.last_write == Some(sum)
    }

    /// Makes it safe to accumulate onto `sum` next. This may overwrite the register.
    pub fn prepare_to_accumulate(&mut self, sum: usize) {
        if self.has_just_written(sum) {
            self.load_register(sum);
        }
    }

    /// Each pair is an address in local memory, and one on the route's other side.
    pub fn move_vectors(&mut self, route: Route, pairs: &[[usize; 2]]) {
        for ([local, other], count) in self.runs(pairs) {
            match route {
                Route::ToAccumulators | Route::OntoAccumulators => {
                    self.note_writes(other, count, route == Route::OntoAccumulators);
                }
                Route::FromAccumulators => self.last_write = None,
                _ => {}
            }
            self.instructions.push(Instruction::DataMove { route, local, other, count });
        }
    }

    /// The same through the array. Without input, the pairs' local addresses only shape the runs.
    pub fn multiply(&mut self, pairs: &[[usize; 2]], has_input: bool, accumulate: bool) {
        for ([local, sums], count) in self.runs(pairs) {
            self.note_writes(sums, count, accumulate);
            let source = has_input.then_some(local);
            self.instructions.push(Instruction::MatMul { source, sums, count, accumulate });
        }
    }

    pub fn load_weights(&mut self, start: Option<usize>, count: usize) {
        if count > 0 {
            self.instructions
                .push(Instruction::LoadWeights { source: start.map(Address::from), count });
        }
    }

    pub fn simd(&mut self, op: SimdOp, operands: Operands, destination: Destination) {
        let (left, right, read) = match operands {
            Operands::None => (0, 0, None),
            Operands::Register => (1, 1, None),
            Operands::Sum(sum) => (0, 0, Some(sum)),
            Operands::SumAndRegister(sum) => (0, 1, Some(sum)),
        };
        let (dest, write, accumulate) = match destination {
            Destination::Register => (1, None, false),
            Destination::Sum(sum) => (0, Some(sum), false),
            Destination::OntoSum(sum) => (0, Some(sum), true),
        };
        assert!(!accumulate || read.is_some(), "only its own read keeps an accumulation safe");
        self.last_write = write.or(self.last_write.filter(|_| read.is_none()));
        self.instructions.push(Instruction::Simd(Simd {
            op,
            left,
            right,
            dest,
            read,
            write,
            accumulate,
        }));
    }

    pub fn load_register(&mut self, sum: usize) {
        self.simd(SimdOp::Move, Operands::Sum(sum), Destination::Register);
    }

    /// Puts `op` of an accumulator and the register into the register.
    pub fn fold(&mut self, op: SimdOp, sum: usize) {
        self.combine(op, sum, Destination::Register);
    }

    pub fn combine(&mut self, op: SimdOp, sum: usize, destination: Destination) {
        self.simd(op, Operands::SumAndRegister(sum), destination);
    }

    fn note_writes(&mut self, sums: Address, count: usize, accumulate: bool) {
        if accumulate {
            self.prepare_to_accumulate(sums.start);
        }
        self.last_write = Some(sums.item(count - 1));
    }

    fn runs<'a>(
        &self,
        mut pairs: &'a [[usize; 2]],
    ) -> impl Iterator<Item = ([Address; 2], usize)> + use<'a> {
        let (depths, max_count) = (self.stride_depths, self.max_count);
        std::iter::from_fn(move || {
            let first = *pairs.first()?;
            let addresses = [0, 1].map(|side| {
                let step = pairs.get(1).map_or(1, |second| second[side].wrapping_sub(first[side]));
                let is_stride = step.is_power_of_two() && (step.ilog2() as usize) < depths[side];
                Address { start: first[side], shift: if is_stride { step.ilog2() } else { 0 } }
            });
            let items = pairs.iter().take(max_count).enumerate();
            let count = items
                .take_while(|&(index, &pair)| pair == addresses.map(|it| it.item(index)))
                .count();
            pairs = &pairs[count..];
            Some((if count == 1 { first.map(Address::from) } else { addresses }, count))
        })
    }
}
