//! Why a run failed.

use bayplan_graph::{Invalid, Origin};

/// Why a step of a back end's life cycle failed.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The inputs' shapes or values are outside what a node accepts.
    #[error("{origin}: {cause}")]
    Node { origin: Origin, cause: Invalid },
    /// The graph was built for other inputs.
    #[error("{}: {cause}", guess.origin)]
    Guess { guess: WrongGuess, cause: Invalid },
    #[error("the run was stopped")]
    Stopped,
    /// The system lacks memory or threads, or loops have used up their iterations.
    #[error("{0}")]
    Resources(String),
    /// An accelerator was lost, or refused the work.
    #[error("{0}")]
    Device(String),
    /// The [`Budget`](crate::Budget) does not allow the bytes.
    #[error("{needed} bytes are needed, and the limit is {limit}")]
    OverLimit { needed: usize, limit: usize },
}

/// A size that is not what it was [assumed](bayplan_graph::Builder::assume) to be.
#[derive(Clone, Debug)]
pub struct WrongGuess {
    pub site: u64,
    pub truth: i64,
    pub origin: Origin,
}

impl RunError {
    pub fn node(origin: &Origin, cause: impl Into<Invalid>) -> Self {
        Self::Node { origin: origin.clone(), cause: cause.into() }
    }

    pub fn resources(cause: impl ToString) -> Self {
        Self::Resources(cause.to_string())
    }
}
