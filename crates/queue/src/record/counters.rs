//! Totals that every queue keeps.

use crate::device::Memory;
use crate::instruction::Operation;

/// What one node's scheduler has compiled so far, whether or not it has run yet.
///
/// A resize is one copy out of an allocation that another replaces. Growing in place, a buffer has one
/// allocation in each memory, and its bytes are those of the pages in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Tasks, with horizons and epochs.
    pub tasks: u64,
    /// Commands, held or not.
    pub commands: u64,
    /// Commands, and ends of buffers, that lookahead holds now.
    pub held: u64,
    /// Instructions.
    pub instructions: u64,
    /// Allocations for buffers, on the devices.
    pub allocations: u64,
    /// Resizes on the devices.
    pub resizes: u64,
    /// The bytes that those copy.
    pub resize_bytes: u64,
    /// The bytes allocated on the devices now.
    pub live_bytes: u64,
    /// The most that there have been.
    pub peak_bytes: u64,
    /// Allocations for buffers, on the host.
    pub host_allocations: u64,
    /// Resizes on the host.
    pub host_resizes: u64,
    /// The bytes that those copy.
    pub host_resize_bytes: u64,
    /// The bytes allocated on the host now.
    pub host_live_bytes: u64,
    /// The most that there have been.
    pub host_peak_bytes: u64,
    /// Copies that are not resizes.
    pub copies: u64,
    /// Their bytes.
    pub copy_bytes: u64,
    /// Messages with buffers' elements that this node sends.
    pub messages: u64,
    /// Their bytes.
    pub message_bytes: u64,
}

impl Counters {
    pub(crate) fn count(&mut self, operation: &Operation) {
        let (count, total) = match operation {
            Operation::Allocate(allocation) if !allocation.is_scratch => {
                let is_host = allocation.memory == Memory::Host;
                return *(if is_host {
                    &mut self.host_allocations
                } else {
                    &mut self.allocations
                }) += 1;
            }
            Operation::Copy { is_resize: false, .. } => (&mut self.copies, &mut self.copy_bytes),
            Operation::Copy { to, .. } if to.memory == Memory::Host => {
                (&mut self.host_resizes, &mut self.host_resize_bytes)
            }
            Operation::Copy { .. } => (&mut self.resizes, &mut self.resize_bytes),
            Operation::Send { .. } => (&mut self.messages, &mut self.message_bytes),
            _ => return,
        };
        *count += 1;
        if let Some((allocation, region)) = operation.subject() {
            *total =
                total.saturating_add((region.volume() * allocation.buffer.element_bytes) as u64);
        }
    }
}
