//! Lets a tensor's elements be sizes.

use crate::{Builder, Invalid, Size, ValueId, invalid};

impl Builder {
    /// The elements of a small integer tensor, in row-major order.
    pub fn read_sizes(&mut self, value: ValueId) -> Result<Vec<Size>, Invalid> {
        self.as_sizes(value).ok_or_else(|| invalid!("it depends on a tensor's data"))
    }

    /// The one element of an integer tensor. A run in which it is negative fails.
    pub fn read_length(&mut self, value: ValueId) -> Result<Size, Invalid> {
        let value = self.reshape(value, Vec::new())?;
        Ok(self.read_sizes(value)?[0])
    }
}
