//! Why a node is invalid, and why a run failed.

use bayplan_tensor::TensorError;

use crate::Origin;

/// A node breaks its operator's rules. Whoever catches this adds which node it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<TensorError> for Invalid {
    fn from(error: TensorError) -> Self {
        Self(error.to_string())
    }
}

/// Makes an [`Invalid`] from a format string.
#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => { $crate::Invalid(format!($($format)*)) };
}

/// Returns an [`Invalid`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)*) => {
        if !$condition {
            return Err($crate::invalid!($($format)*).into());
        }
    };
}

/// Why a step of a back end's life cycle failed.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The inputs' shapes or values are outside what a node accepts.
    #[error("{origin}: {cause}")]
    Node { origin: Origin, cause: Invalid },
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

impl RunError {
    pub fn node(origin: &Origin, cause: impl Into<Invalid>) -> Self {
        Self::Node { origin: origin.clone(), cause: cause.into() }
    }

    pub fn resources(cause: impl ToString) -> Self {
        Self::Resources(cause.to_string())
    }
}
