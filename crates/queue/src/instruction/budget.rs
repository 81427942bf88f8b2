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
    /// The part of the limit that GPUs keep for data on its way.
    staging: usize,
    pub live: usize,
    pub peak: usize,
    by_buffer: BTreeMap<BufferId, (Arc<BufferInfo>, usize)>,
    /// Instructions that give back so many bytes, and that a new allocation could overtake.
    recent_frees: Vec<(Id, usize)>,
}

impl Budget {
    pub fn new(limit: usize, staging: usize) -> Self {
        Self {
            limit,
            staging,
            live: 0,
            peak: 0,
            by_buffer: BTreeMap::new(),
            recent_frees: Vec::new(),
        }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.room()
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.staging).saturating_sub(self.live)
    }

    pub fn is_limited(&self) -> bool {
        self.limit < usize::MAX
    }

    /// By how much `bytes` more would pass the limit.
    pub fn shortfall(&self, bytes: usize) -> usize {
        self.live.saturating_add(bytes).saturating_sub(self.limit.saturating_sub(self.staging))
    }

    /// Counts memory that is in use already, whether or not there is room for it.
    pub fn add(&mut self, buffer: &Arc<BufferInfo>, bytes: usize) {
        self.live += bytes;
        self.peak = self.peak.max(self.live);
        self.by_buffer.entry(buffer.id).or_insert_with(|| (buffer.clone(), 0)).1 += bytes;
    }

    /// Fails if [`add`](Self::add) has passed the limit.
    pub fn check(&self, task: &str) -> Result<()> {
        if self.shortfall(0) == 0 {
            return Ok(());
        }
        Err(self.with_live_buffers(format!(
            "before task `{task}`, the values given to `buffer_from` pass the host's memory budget of {} by {}",
            size(self.limit),
            size(self.shortfall(0)),
        )))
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
        self.add(&allocation.buffer, bytes);

        let mut room = self.room();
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
        if self.is_limited() {
            self.recent_frees.push((free, bytes));
        }
    }

    /// Every allocation waits for the epoch, and so for what is before it.
    pub fn forget_before(&mut self, epoch: Id) {
        self.recent_frees.retain(|&(id, _)| id > epoch);
    }

    fn refusal(&self, allocation: &Allocation, bytes: usize, task: &str) -> Error {
        let mut message = format!(
            "task `{task}` needs {} more for buffer `{}` on {}, and the memory budget of {} has {} left",
            size(bytes),
            allocation.buffer.name,
            allocation.memory,
            size(self.limit),
            size(self.room()),
        );
        if self.staging > 0 {
            let _ =
                write!(message, "\nthe GPUs keep {} of it for data on its way", size(self.staging));
        }
        self.with_live_buffers(message)
    }

    fn with_live_buffers(&self, mut message: String) -> Error {
        const SHOWN: usize = 20;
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

fn size(bytes: usize) -> String {
    format!("{} ({bytes} bytes)", ByteSize(bytes as u64))
}
