//! What one caller's runs may use.

use std::fmt;
use std::sync::Arc;

use crate::RunError;

/// Tells whether the caller wants a run to end.
#[derive(Clone)]
pub struct Stop(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stop")
    }
}

/// Counts bytes before they are allocated, and the iterations of a run's loops.
#[derive(Clone, Debug)]
pub struct Budget {
    pub byte_limit: usize,
    pub bytes_held: usize,
    pub iteration_limit: u64,
    pub iterations: u64,
    pub stop: Option<Stop>,
}

impl Budget {
    pub const UNLIMITED: Self = Self {
        byte_limit: usize::MAX,
        bytes_held: 0,
        iteration_limit: u64::MAX,
        iterations: 0,
        stop: None,
    };

    /// Calls `allocate` if `bytes` more are within the limit, and counts them if that succeeds.
    pub fn spend<T>(
        &mut self,
        bytes: usize,
        allocate: impl FnOnce() -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let needed = self.bytes_held.saturating_add(bytes);
        if needed > self.byte_limit {
            return Err(RunError::OverLimit { needed, limit: self.byte_limit });
        }
        allocate().inspect(|_| self.bytes_held = needed)
    }

    #[inline]
    pub fn go_on(&self) -> Result<(), RunError> {
        if self.stop.as_ref().is_some_and(|stop| stop.0()) {
            Err(RunError::Stopped)
        } else {
            Ok(())
        }
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.bytes_held -= bytes;
    }
}
