//! Tells saturation on purpose, as for a Relu, from an overflow.

use super::Emulator;
use crate::{Address, Instruction, Route, Store};

impl Emulator {
    /// Whether the first of `instructions` adds half of the range or more to all lanes of some
    /// sums, and the next does so with the other sign. Transfers with DRAM may lie between them.
    pub(super) fn is_clamp(&mut self, instructions: &[Instruction]) -> bool {
        let is_transfer = |instruction: &Instruction| match instruction {
            Instruction::DataMove { route, .. } => route.other() != Store::Accumulators,
            _ => false,
        };
        self.large_addition(&instructions[0]).is_some_and(|(sums, count, is_negative)| {
            let next = instructions[1..].iter().find(|it| !is_transfer(it));
            next.and_then(|it| self.large_addition(it)) == Some((sums, count, !is_negative))
        })
    }

    /// For such a move, its sums, their count, and whether its addend is negative.
    fn large_addition(&mut self, instruction: &Instruction) -> Option<(Address, usize, bool)> {
        let &Instruction::DataMove { route: Route::OntoAccumulators, local, other, count } =
            instruction
        else {
            return None;
        };
        self.check_operands(Some(local), None, count).ok()?;
        let (ty, memory) = (self.architecture.data_type, &mut self.memories[Store::Local as usize]);
        let addend = memory.vector(local.start).0[0];
        let is_large = 2.0 * ty.value(addend).abs() >= ty.max()
            && (0..count).all(|at| memory.vector(local.item(at)).0.iter().all(|&it| it == addend));
        is_large.then_some((other, count, addend < 0))
    }
}
