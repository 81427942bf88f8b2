//! The bytes in use, and the limit on them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use bytesize::ByteSize;

use super::Allocation;
use crate::buffer::{BufferId, BufferInfo};
use crate::order::{Dependencies, Id};
use crate::{Error, ErrorKind, Result};

/// It counts in the order of compiling. The executor may run an allocation before an earlier free,
/// so near the limit, allocations are made to wait for frees.
#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    pub live: usize,
    pub peak: usize,
    by_buffer: BTreeMap<BufferId, (Arc<BufferInfo>, usize)>,
    /// Instructions that give back so many bytes, and that a new allocation could overtake.
    recent_frees: Vec<(Id, usize)>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, live: 0, peak: 0, by_buffer: BTreeMap::new(), recent_frees: Vec::new() }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.room()
    }

    pub fn room(&self) -> usize {
        self.limit - self.live
    }

    /// Takes `bytes` for `allocation`, and returns the frees that must come first.
    pub fn charge(
        &mut self,
        allocation: &Allocation,
        bytes: usize,
        task: &str,
    ) -> Result<Dependencies> {
        if !self.has_room(bytes) {
            return Err(self.refusal(allocation, bytes, task));
        }
        self.live += bytes;
        self.peak = self.peak.max(self.live);
        let buffer = &allocation.buffer;
        self.by_buffer.entry(buffer.id).or_insert_with(|| (buffer.clone(), 0)).1 += bytes;

        let mut room = self.limit - self.live;
        let may_be_overtaken = |(_, bytes): &&(Id, usize)| {
            room.checked_sub(*bytes).inspect(|&rest| room = rest).is_some()
        };
        Ok(self.recent_frees.iter().rev().skip_while(may_be_overtaken).map(|&(id, _)| id).collect())
    }

    /// Gives back `bytes`, as of the instruction `free`.
    pub fn credit(&mut self, buffer: BufferId, bytes: usize, free: Id) {
        self.live -= bytes;
        if let Some((_, held)) = self.by_buffer.get_mut(&buffer) {
            *held -= bytes;
            if *held == 0 {
                self.by_buffer.remove(&buffer);
            }
        }
        if self.limit < usize::MAX {
            self.recent_frees.push((free, bytes));
        }
    }

    /// Every allocation waits for the epoch, and so for what is before it.
    pub fn forget_before(&mut self, epoch: Id) {
        self.recent_frees.retain(|&(id, _)| id > epoch);
    }

    fn refusal(&self, allocation: &Allocation, bytes: usize, task: &str) -> Error {
        const SHOWN: usize = 20;
        let size = |bytes: usize| format!("{} ({bytes} bytes)", ByteSize(bytes as u64));
        let mut message = format!(
            "task `{task}` needs {} more for buffer `{}` on {}, and the memory budget of {} has {} left",
            size(bytes),
            allocation.buffer.name,
            allocation.memory,
            size(self.limit),
            size(self.limit - self.live),
        );
        let mut live: Vec<_> = self.by_buffer.values().collect();
        live.sort_by_key(|(_, bytes)| Reverse(*bytes));
        message += if live.is_empty() { "\nno buffer is live" } else { "\nlive buffers:" };
        for (buffer, bytes) in live.iter().take(SHOWN) {
            let _ = write!(message, "\n  `{}`: {}", buffer.name, size(*bytes));
        }
        if live.len() > SHOWN {
            let _ = write!(message, "\n  and {} smaller ones", live.len() - SHOWN);
        }
        Error::new(ErrorKind::Resources, message)
    }
}
