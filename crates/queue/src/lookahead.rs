//! Holds commands back until it is known what later ones will need.

use std::collections::VecDeque;

use crate::Lookahead;
use crate::buffer::BufferId;
use crate::command::{Command, Work};

/// In automatic mode, so many horizons without news mean that the buffers have stopped growing.
const QUIET_HORIZONS: usize = 2;

#[derive(Debug)]
pub(crate) enum Held {
    Command {
        command: Command,
        is_allocating: bool,
    },
    /// A buffer was created from values, which count from here on.
    UserData(BufferId),
    DropBuffer(BufferId),
}

#[derive(Debug)]
pub(crate) struct CommandQueue {
    pub mode: Lookahead,
    limit: usize,
    held: VecDeque<Held>,
    horizons_since_allocation: usize,
}

impl CommandQueue {
    pub fn new(mode: Lookahead, limit: usize) -> Self {
        Self { mode, limit, held: VecDeque::new(), horizons_since_allocation: 0 }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn push(&mut self, entry: Held) {
        match &entry {
            Held::Command { is_allocating: true, .. } => self.horizons_since_allocation = 0,
            Held::Command { command: Command { work: Work::Horizon, .. }, .. } => {
                self.horizons_since_allocation += 1;
            }
            _ => {}
        }
        self.held.push_back(entry);
    }

    /// The oldest entry, unless it is to be held.
    pub fn release(&mut self, is_flushed: bool) -> Option<Held> {
        let is_due = is_flushed
            || self.held.len() > self.limit
            || self.mode == Lookahead::Auto && self.horizons_since_allocation >= QUIET_HORIZONS;
        self.held.pop_front_if(|head| {
            is_due || !matches!(head, Held::Command { is_allocating: true, .. })
        })
    }
}
