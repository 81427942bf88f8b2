//! A set of nodes, or of memories.

use crate::options::MAX_NODES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexSet([u64; MAX_NODES / 64]);

impl IndexSet {
    pub fn of(index: usize) -> Self {
        Self::default().with(index)
    }

    pub fn with(mut self, index: usize) -> Self {
        self.0[index / 64] |= 1 << (index % 64);
        self
    }

    pub fn without(mut self, index: usize) -> Self {
        self.0[index / 64] &= !(1 << (index % 64));
        self
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] & 1 << (index % 64) != 0
    }
}
