//! Tells saturation on purpose, as for a Relu, from an overflow.

use super::Emulator;
use crate::{Address, Instruction, Raw, Route, Store};

impl Emulator {
    /// Whether instruction `index` is one of a clamp's moves that are meant to saturate. Transfers
    /// with DRAM may lie between those.
    pub(super) fn is_clamp(&mut self, instructions: &[Instruction], index: usize) -> bool {
        let Some((sums, own)) = self.addition(&instructions[index]) else { return false };
        let Some(max) = self.architecture.data_type.fixed().map(|it| it.max() as Raw) else {
            return false;
        };
        let is_work = |instruction: &&Instruction| match instruction {
            Instruction::DataMove { route, .. } => route.other() == Store::Accumulators,
            _ => true,
        };
        let before = instructions[..index].iter().rfind(is_work);
        let after = instructions[index + 1..].iter().find(is_work);
        let [before, after] = [before, after].map(|it| {
            self.addition(it?).filter(|(others, _)| *others == sums).map(|(_, addend)| addend)
        });
        after.is_some_and(|after| match own {
            _ if own == -max - 1 => after == max || after == max / 2 + 1,
            _ if own == max && after == -max => true,
            _ => before == Some(max) && own > max / 2 && after == 1 - own,
        })
    }

    /// For a move that adds one number to all lanes of some sums: those, their count, and the number.
    fn addition(&mut self, instruction: &Instruction) -> Option<((Address, usize), Raw)> {
        let &Instruction::DataMove { route: Route::OntoAccumulators, local, other, count } =
            instruction
        else {
            return None;
        };
        self.check_operands(Some(local), None, count).ok()?;
        let memory = &mut self.memories[Store::Local as usize];
        let addend = memory.vector(local.start).0[0];
        let is_uniform =
            (0..count).all(|at| memory.vector(local.item(at)).0.iter().all(|&it| it == addend));
        is_uniform.then_some(((other, count), addend))
    }
}
