//! The memory of a cache that is updated in place on a GPU.
//!
//! A GPU's buffer cannot grow, so it has room for more rows than it holds, and is copied to a larger
//! one when it is full.

use super::on_gpu::{Device, DeviceTensor};
use crate::{ElementType, ErrorKind, Result};

/// The least room of a cache that grows.
const MIN_ROWS: usize = 64;

/// Room for the undo log of a run of a few tokens, after the rows that were reserved.
const LOG_ROWS: usize = 16;

pub(super) struct DeviceRows {
    device: Device,
    pub tensor: Option<DeviceTensor>,
    /// The tensor before the present run made a larger one. It comes back if the run fails.
    outgrown: Option<DeviceTensor>,
    /// How many rows the caller expects.
    pub reserved: usize,
    /// Past these bytes, a memory limit leaves it little room ahead.
    share: usize,
}

impl DeviceRows {
    pub fn new(device: Device, share: usize) -> Self {
        Self { device, tensor: None, outgrown: None, reserved: 0, share }
    }

    pub fn capacity(&self) -> usize {
        self.tensor.as_ref().map_or(0, DeviceTensor::byte_len)
    }

    /// The bytes that it takes once it holds `needed` bytes in so many `rows`.
    pub fn capacity_for(&self, needed: usize, rows: usize, grows: bool) -> usize {
        if needed <= self.capacity() {
            return self.capacity();
        }
        let wanted = match self.reserved.saturating_add(LOG_ROWS) {
            _ if !grows => rows + LOG_ROWS,
            reserved if self.reserved > 0 && reserved >= rows => reserved,
            _ => rows.saturating_mul(2).max(MIN_ROWS),
        };
        let most = self.share.max(barely(needed)).min(self.device.tensor_limit());
        (needed / rows).saturating_mul(wanted).min(most).max(needed)
    }

    /// Takes the `capacity` for `needed` bytes, and keeps its first `kept`. Returns the bytes copied.
    pub fn grow(&mut self, [needed, capacity]: [usize; 2], kept: usize) -> Result<usize> {
        if self.tensor.is_some() && needed <= self.capacity() {
            return Ok(0);
        }
        let allocate = |bytes| self.device.allocate(ElementType::U8, [bytes].into_iter().collect());
        let larger = match allocate(capacity) {
            Err(error) if error.kind() == ErrorKind::Resources && barely(needed) < capacity => {
                allocate(barely(needed))?
            }
            outcome => outcome?,
        };
        if let Some(old) = self.tensor.as_ref().filter(|_| kept > 0) {
            larger.copy_from(old, kept)?;
        }
        self.outgrown = self.tensor.replace(larger);
        Ok(kept)
    }

    /// Ends a run, or a change of the value.
    pub fn settle(&mut self, has_succeeded: bool) {
        if let Some(old) = self.outgrown.take().filter(|_| !has_succeeded) {
            self.tensor = Some(old);
        }
    }

    pub fn free(&mut self) {
        (self.tensor, self.outgrown) = (None, None);
    }
}

/// Little more than `needed`, but enough that copies stay rare.
fn barely(needed: usize) -> usize {
    needed.saturating_add(needed / 8)
}
