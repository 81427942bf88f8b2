//! How a model is compiled.

use std::num::NonZeroUsize;

use crate::{Error, Result};

const MAX_THREADS: usize = 1024;

/// What runs a compiled function.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Target {
    /// Vectorised, threaded kernels in planned memory.
    #[default]
    Cpu,
    /// Each operator's plain definition, with no optimisation. It is hundreds of times slower, and
    /// is there to check the other targets.
    Reference,
}

/// Options for [`Model::compile`](crate::Model::compile).
///
/// ```
/// let options = bayplan::Options::new().threads(2);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) target: Target,
    threads: usize,
}

impl Options {
    /// The CPU, with a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what runs the function.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Sets how many threads work on one run, or with 0, one for each core. The CPU's results do
    /// not depend on it.
    ///
    /// For the most runs per second, use 1 and call the function from a thread on each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    pub(crate) fn thread_count(&self) -> Result<NonZeroUsize> {
        match self.threads {
            count if count > MAX_THREADS => Err(Error::argument(format!(
                "{count} threads were asked for, and the limit is {MAX_THREADS}"
            ))),
            count => Ok(NonZeroUsize::new(count).unwrap_or_else(|| {
                std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
            })),
        }
    }
}
