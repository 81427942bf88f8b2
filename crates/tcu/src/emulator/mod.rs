//! Runs programs bit for bit as the hardware does, and reports what the hardware would get wrong.

mod array;
mod clamps;
mod hazards;
mod lanes;
mod memory;

use std::fmt;

use bayplan_graph::{Invalid, ensure, invalid};

use self::array::Array;
use self::hazards::{Access, Hazards};
use self::memory::Memory;
use crate::{Address, Architecture, Instruction, Raw, Route, Simd, SimdOp, Store};

/// A report lists this many instructions, and only counts the rest.
const LISTED_FINDINGS: usize = 20;

/// One instruction may move this many vectors, and the memories may grow to this many bytes.
const MAX_COUNT: usize = 1 << 26;
const MAX_BYTES: usize = 8 << 30;

/// The state of one accelerator, which carries over from run to run.
#[derive(Clone, Debug)]
pub struct Emulator {
    architecture: Architecture,
    /// In the order of [`Store`].
    memories: [Memory; 4],
    registers: Memory,
    array: Array,
    hazards: Hazards,
    report: Report,
    is_in_stream: bool,
    /// What is wrong with the current instruction.
    fault: Option<(FindingKind, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// How many results were out of range, and were replaced by the nearest that is not.
    /// Those of a Relu by saturation do not count.
    pub saturations: u64,
    /// How many instructions have each kind of finding.
    pub hazards: usize,
    pub unwritten_reads: usize,
    /// The first of them.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    Hazard,
    UnwrittenRead,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: FindingKind,
    pub index: usize,
    instruction: Instruction,
    cause: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hazard = if self.kind == FindingKind::Hazard { "hazard: " } else { "" };
        write!(f, "{}: {hazard}{}", place(self.index, &self.instruction), self.cause)
    }
}

fn place(index: usize, instruction: &Instruction) -> String {
    let text = instruction.to_string();
    format!("instruction {index} ({})", text.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Emulator {
    /// With a seed, everything starts full of noise, as on a board. Without, it starts at zero.
    pub fn new(architecture: Architecture, noise: Option<u64>) -> Self {
        let Architecture { array_size: lanes, data_type, .. } = architecture;
        let mut noise = noise.map(fastrand::Rng::with_seed);
        let mut memory = || Memory::new(lanes, data_type, noise.as_mut().map(fastrand::Rng::fork));
        let mut rows = memory();
        Self {
            architecture,
            memories: [(); 4].map(|()| memory()),
            registers: memory(),
            array: Array::new(data_type, (0..=lanes).map(|row| rows.vector(row).0.to_vec())),
            hazards: Hazards::default(),
            report: Report::default(),
            is_in_stream: false,
            fault: None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memories.iter().map(Memory::bytes).sum()
    }

    /// Writes whole vectors, as a driver does.
    pub fn write(&mut self, store: Store, start: usize, scalars: &[Raw]) -> Result<(), Invalid> {
        let vectors = scalars.chunks_exact(self.architecture.array_size);
        self.check_range(store, start.into(), vectors.len())?;
        (start..).zip(vectors).for_each(|(at, it)| self.memories[store as usize].write(at, it));
        Ok(())
    }

    pub fn read(&mut self, store: Store, start: usize, count: usize) -> Result<Vec<Raw>, Invalid> {
        self.check_range(store, start.into(), count)?;
        let mut scalars = Vec::new();
        (start..start + count)
            .for_each(|at| scalars.extend(&*self.memories[store as usize].vector(at).0));
        Ok(scalars)
    }

    /// Fails at the first address that is out of range.
    pub fn run(&mut self, instructions: &[Instruction]) -> Result<Report, Invalid> {
        (self.report, self.fault) = Default::default();
        let mut vectors = [0; 3].map(|_| vec![0; self.architecture.array_size]);
        for (index, instruction) in instructions.iter().enumerate() {
            self.hazards.begin(instruction);
            let saturations = self.report.saturations;
            self.execute(*instruction, &mut vectors)
                .map_err(|cause| invalid!("{}: {cause}", place(index, instruction)))?;
            if self.report.saturations > saturations && self.is_clamp(instructions, index) {
                self.report.saturations = saturations;
            }
            let Some((kind, cause)) = self.fault.take() else { continue };
            match kind {
                FindingKind::Hazard => self.report.hazards += 1,
                FindingKind::UnwrittenRead => self.report.unwritten_reads += 1,
            }
            if self.report.findings.len() < LISTED_FINDINGS {
                self.report.findings.push(Finding {
                    kind,
                    index,
                    instruction: *instruction,
                    cause,
                });
            }
        }
        Ok(std::mem::take(&mut self.report))
    }

    /// The same for a layer whose weights pass through the array. Of a product for accumulator `a`,
    /// from `N * N` on, only lane `a / N % N` is used. The others stay zero, and cannot saturate.
    pub(crate) fn run_stream(&mut self, instructions: &[Instruction]) -> Result<Report, Invalid> {
        self.is_in_stream = true;
        let report = self.run(instructions);
        self.is_in_stream = false;
        report
    }

    fn execute(
        &mut self,
        instruction: Instruction,
        vectors: &mut [Vec<Raw>; 3],
    ) -> Result<(), Invalid> {
        let ([input, output, _], lanes) = (&mut *vectors, self.architecture.array_size);
        match instruction {
            Instruction::NoOp | Instruction::Configure { .. } => {}
            Instruction::Simd(simd) => self.simd(simd, vectors)?,
            Instruction::MatMul { source, sums, count, accumulate } => {
                self.check_operands(source, Some((Store::Accumulators, sums)), count)?;
                if !self.array.is_loaded(if source.is_some() { lanes + 1 } else { 1 }) {
                    self.note_unwritten(format_args!("a row of the array"));
                }
                for item in 0..count {
                    self.fetch_or_zero(source, item, input);
                    self.report.saturations += match sums.item(item) / lanes {
                        column if self.is_in_stream && column >= lanes => {
                            self.array.multiply_lane(input, column % lanes, output)
                        }
                        _ => self.array.multiply(input, output),
                    };
                    self.store(Store::Accumulators, sums.item(item), output, accumulate);
                }
            }
            Instruction::LoadWeights { source, count } => {
                self.check_operands(source, None, count)?;
                for item in (0..count.min(lanes + 1)).rev() {
                    self.fetch_or_zero(source, item, input);
                    self.array.push(input);
                }
            }
            Instruction::DataMove { route, local, other, count } => {
                let mut sides = [(Store::Local, local), (route.other(), other)];
                self.check_operands(Some(local), Some(sides[1]), count)?;
                sides.rotate_left(route.writes_local().into());
                let [(from, source), (to, target)] = sides;
                for item in 0..count {
                    self.fetch(from, source.item(item), input);
                    self.store(to, target.item(item), input, route == Route::OntoAccumulators);
                }
            }
        }
        Ok(())
    }

    fn simd(&mut self, simd: Simd, [read, left, right]: &mut [Vec<Raw>; 3]) -> Result<(), Invalid> {
        let registers = self.architecture.simd_registers_depth;
        let highest = simd.left.max(simd.right).max(simd.dest);
        ensure!(usize::from(highest) <= registers, "`simd_registers_depth` is {registers}");
        for address in simd.read.into_iter().chain(simd.write) {
            self.check_range(Store::Accumulators, address.into(), 1)?;
        }
        self.fault = hazards::in_flags(&simd).map(|cause| (FindingKind::Hazard, cause.to_owned()));
        if simd.op == SimdOp::NoOp {
            return Ok(());
        }
        match simd.read {
            Some(address) => self.fetch(Store::Accumulators, address, read),
            None => read.fill(0),
        }
        let sources = [(simd.left, &mut *left), (simd.right, &mut *right)];
        for (source, values) in sources.into_iter().take(simd.op.operands()) {
            let (register, &mut is_written) = self.registers.vector(source.into());
            values.copy_from_slice(if source == 0 { read } else { register });
            if source > 0 && !is_written {
                self.note_unwritten(format_args!("r{source}"));
            }
        }

        for (a, &b) in left.iter_mut().zip(&*right) {
            let (result, is_saturated) = lanes::apply(self.architecture.data_type, simd.op, *a, b);
            *a = result;
            self.report.saturations += u64::from(is_saturated);
        }
        if simd.dest > 0 {
            self.registers.write(simd.dest.into(), left);
        }
        if let Some(address) = simd.write {
            self.store(Store::Accumulators, address, left, simd.accumulate);
        }
        Ok(())
    }

    fn fetch_or_zero(&mut self, source: Option<Address>, item: usize, values: &mut [Raw]) {
        match source {
            Some(source) => self.fetch(Store::Local, source.item(item), values),
            None => values.fill(0),
        }
    }

    fn fetch(&mut self, store: Store, address: usize, values: &mut [Raw]) {
        let (vector, &mut is_written) = self.memories[store as usize].vector(address);
        values.copy_from_slice(vector);
        if !is_written {
            self.note_unwritten(format_args!("{store}[{address}]"));
        }
        if store == Store::Accumulators {
            self.hazards.access(address, Access::Read);
        }
    }

    fn store(&mut self, store: Store, address: usize, values: &[Raw], accumulate: bool) {
        let (vector, is_written) = self.memories[store as usize].vector(address);
        if accumulate {
            for (sum, &value) in vector.iter_mut().zip(values) {
                let (result, is_saturated) = self.architecture.data_type.add(*sum, 1, value);
                *sum = result;
                self.report.saturations += u64::from(is_saturated);
            }
        } else {
            vector.copy_from_slice(values);
        }
        if !std::mem::replace(is_written, true) && accumulate {
            self.note_unwritten(format_args!("{store}[{address}]"));
        }
        let access = if accumulate { Access::Accumulate } else { Access::Write };
        if store == Store::Accumulators
            && let Some(cause) = self.hazards.access(address, access)
        {
            self.fault = Some((FindingKind::Hazard, format!("at acc[{address}], {cause}")));
        }
    }

    fn note_unwritten(&mut self, what: fmt::Arguments<'_>) {
        let cause = || format!("it reads {what}, which nothing has written");
        self.fault.get_or_insert_with(|| (FindingKind::UnwrittenRead, cause()));
    }

    fn check_operands(
        &self,
        local: Option<Address>,
        other: Option<(Store, Address)>,
        count: usize,
    ) -> Result<(), Invalid> {
        let strides = [self.architecture.stride0_depth, self.architecture.stride1_depth];
        for (side, depth) in [local.map(|it| (Store::Local, it)), other].into_iter().zip(strides) {
            let Some((store, address)) = side else { continue };
            ensure!((address.shift as usize) < depth, "strides go up to {}", 1_u64 << (depth - 1));
            self.check_range(store, address, count)?;
        }
        Ok(())
    }

    fn check_range(&self, store: Store, address: Address, count: usize) -> Result<(), Invalid> {
        let depth = self.architecture.depth(store);
        let last = address.start as u128 + ((count.saturating_sub(1) as u128) << address.shift);
        ensure!(last < depth as u128, "{store}[{last}] is out of range: the depth is {depth}");
        ensure!(count <= MAX_COUNT, "the emulator moves at most {MAX_COUNT} vectors at once");
        let (vector_bytes, held) =
            (self.architecture.array_size * size_of::<Raw>(), self.memory_bytes());
        let touched = count.saturating_mul(vector_bytes << address.shift.min(10));
        ensure!(held + touched <= MAX_BYTES, "the emulator holds at most {} GiB", MAX_BYTES >> 30);
        Ok(())
    }
}
