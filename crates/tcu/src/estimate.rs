//! How long a program takes: by Tensil's estimator, and by a model of the real hardware.

use crate::{Architecture, Instruction, Route, Store};

/// A strided read waits for DRAM again after about this many vectors. It is fitted to simulations.
const STRIDED_BURST: usize = 3;

/// Tensil's own figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    pub cycles: u64,
    /// The part of them that moves vectors to or from DRAM.
    pub dram_cycles: u64,
    pub energy: u64,
}

impl Estimate {
    pub fn of(architecture: &Architecture, instructions: &[Instruction]) -> Self {
        let (lanes, mut total, mut previous) = (architecture.array_size, Self::default(), None);
        for &instruction in instructions {
            let (cycles, energy) = match instruction {
                Instruction::NoOp | Instruction::Configure { .. } => (1, 0),
                Instruction::MatMul { count, .. } => {
                    let latency = match previous {
                        Some(Instruction::MatMul { .. }) => 0,
                        Some(Instruction::LoadWeights { .. }) => lanes,
                        _ => 2 * lanes,
                    };
                    (count + latency, count * lanes * lanes)
                }
                Instruction::DataMove { route, count, .. }
                    if route.other() != Store::Accumulators =>
                {
                    total.dram_cycles += count as u64;
                    (count, 100 * count)
                }
                Instruction::DataMove { count, .. } | Instruction::LoadWeights { count, .. } => {
                    (count, 10 * count)
                }
                Instruction::Simd(_) => (1, lanes),
            };
            total.cycles += cycles as u64;
            total.energy = total.energy.saturating_add(energy as u64);
            previous = Some(instruction);
        }
        total
    }
}

/// The way to DRAM.
#[derive(Clone, Copy, Debug)]
pub struct Bus {
    pub bits: usize,
    /// The cycles before a read's first word arrives.
    pub latency: usize,
}

impl Bus {
    /// The cycles that a simulation of the hardware would count, to within a few percent.
    pub fn cycles(self, architecture: &Architecture, instructions: &[Instruction]) -> u64 {
        let (lanes, vector_bits) = (architecture.array_size, 8 * architecture.vector_bytes());
        let (mut total, mut is_array_busy) = (0.0, false);
        for &instruction in instructions {
            total += match instruction {
                Instruction::NoOp | Instruction::Configure { .. } => 1,
                Instruction::MatMul { count, .. } => {
                    is_array_busy = true;
                    count
                }
                // The array must drain before its weights change.
                Instruction::LoadWeights { count, .. } => {
                    count + if std::mem::take(&mut is_array_busy) { 2 * lanes - 1 } else { 0 }
                }
                Instruction::DataMove { route: Route::FromAccumulators, count, .. } => count + 2,
                Instruction::DataMove { route, count, other, .. } => {
                    let words = (count * vector_bits).div_ceil(self.bits).max(count);
                    let bursts = if other.shift == 0 { 1 } else { count.div_ceil(STRIDED_BURST) };
                    match route.other() {
                        Store::Accumulators => count,
                        _ if route.writes_local() => words + bursts * self.latency,
                        _ => words,
                    }
                }
                Instruction::Simd(simd) => {
                    total += match (simd.read, simd.write) {
                        (Some(_), Some(_)) => 4.0,
                        (Some(_), None) => 2.0,
                        (None, _) => 1.5,
                    };
                    continue;
                }
            } as f64;
        }
        total as u64
    }
}
