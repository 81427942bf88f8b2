//! Keeps a node from sending far more than a slower one has taken.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::instruction::{Instruction, Operation};
use crate::order::Id;

/// A send waits while its receiver has more than this left to take for earlier tasks. Later ones do
/// not count, so the oldest send can always go.
const MAX_UNTAKEN_BYTES: usize = 16 << 20;
/// What a parcel counts for besides its elements.
const OVERHEAD_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Outbox(FxHashMap<usize, Account>);

#[derive(Debug, Default)]
struct Account {
    untaken: BTreeMap<Id, usize>,
    total: usize,
    parked: Vec<Instruction>,
}

impl Outbox {
    /// Returns the instruction, unless it is a send that must wait.
    pub fn admit(&mut self, instruction: Instruction) -> Option<Instruction> {
        let Operation::Send { from, bounds, node, .. } = &instruction.operation else {
            return Some(instruction);
        };
        let account = self.0.entry(*node).or_default();
        let later: usize = account.untaken.range(instruction.task..).map(|(_, bytes)| bytes).sum();
        if account.total - later > MAX_UNTAKEN_BYTES {
            account.parked.push(instruction);
            return None;
        }
        let bytes = from.buffer.layout(*bounds).bytes() + OVERHEAD_BYTES;
        *account.untaken.entry(instruction.task).or_default() += bytes;
        account.total += bytes;
        Some(instruction)
    }

    /// Returns the sends that should be looked at again.
    pub fn settle(&mut self, receiver: usize, task: Id, bytes: usize) -> Vec<Instruction> {
        let (account, bytes) = (self.0.entry(receiver).or_default(), bytes + OVERHEAD_BYTES);
        let left = account.untaken.remove(&task).unwrap_or(bytes) - bytes;
        account.untaken.extend((left > 0).then_some((task, left)));
        account.total -= bytes;
        std::mem::take(&mut account.parked)
    }

    pub fn unpark_all(&mut self) -> impl Iterator<Item = Instruction> {
        self.0.values_mut().flat_map(|account| account.parked.drain(..))
    }
}
