//! Why a tensor could not be made or read.

use crate::ElementType;
use crate::shape::{MAX_BYTES, MAX_RANK};

/// Why a tensor could not be made, or read as a slice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct TensorError(#[from] Cause);

impl TensorError {
    /// Whether the arguments were fine, but the system had too little memory.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self.0, Cause::OutOfMemory(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("a tensor has {0} axes, and the limit is {MAX_RANK}")]
    Rank(usize),
    #[error("a tensor of type {0}{1:?} is over the limit of {limit} GiB", limit = MAX_BYTES >> 30)]
    TooLarge(ElementType, Vec<usize>),
    #[error("could not allocate {0} bytes for a tensor")]
    OutOfMemory(usize),
    #[error("type {element}{shape:?} takes {expected} bytes, but the data has {found}")]
    ByteCount { element: ElementType, shape: Vec<usize>, expected: usize, found: usize },
    #[error("shape {shape:?} has {expected} elements, but the data has {found}")]
    ElementCount { shape: Vec<usize>, expected: usize, found: usize },
    #[error("the data is not aligned for {0}")]
    Misaligned(ElementType),
    #[error("the tensor holds {found}, not {asked}")]
    ElementType { found: ElementType, asked: ElementType },
    #[error("a bool tensor holds a byte that is neither 0 nor 1")]
    InvalidBool,
    #[error("the strings of one tensor are over the limit of 2 GiB")]
    TooMuchText,
    #[error("a string is not valid UTF-8")]
    NotText,
}
