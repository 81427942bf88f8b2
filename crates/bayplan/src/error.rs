//! The error type. The queue has its own, which converts to this one.

use std::fmt;
use std::path::Path;

use bayplan_onnx::{LoadError, Obstacle, Refusal};
use bayplan_plan::{RunError, WrongGuess};
use bayplan_tensor::TensorError;
use bayplan_tensor::files::FilesInUse;
use bytesize::ByteSize;

#[cfg(feature = "queue")]
use crate::queue;

/// A result whose error is bayplan's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was refused or failed. The message names the cause, in the model's own names.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    memory_needed: Option<usize>,
    wrong_guess: Option<Box<WrongGuess>>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read, written or downloaded.
    Io,
    /// A file is damaged, or not of the expected format.
    Format,
    /// The model breaks ONNX's rules, or uses something that is not supported.
    Compile,
    /// What the caller gave does not fit: a name, a type, a shape, a value or an option.
    Argument,
    /// The system has too little memory or too few threads, or a run passes its limit of memory or
    /// of iterations.
    Resources,
    /// A task of a queue failed, or another node did not run it.
    Task,
    /// The caller asked for the work to stop.
    Interrupted,
    /// There is no such GPU, or it was lost or refused the work.
    Device,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), memory_needed: None, wrong_guess: None }
    }

    pub(crate) fn argument(message: impl ToString) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn output_shape(name: &str, found: &[usize], expected: &[usize]) -> Self {
        Self::argument(format!(
            "output `{name}` has shape {found:?}: expected {expected:?} for these inputs"
        ))
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self::new(self.kind, format!("`{}`: {}", path.display(), self.message))
    }

    pub(crate) fn io(cause: std::io::Error) -> Self {
        let kind = match cause.kind() {
            std::io::ErrorKind::InvalidData => ErrorKind::Format,
            _ if FilesInUse::is_conflict(&cause) => ErrorKind::Argument,
            _ => ErrorKind::Io,
        };
        Self::new(kind, cause)
    }

    pub(crate) fn load(cause: LoadError) -> Self {
        match cause {
            LoadError::Io(cause) => Self::io(cause),
            other => Self::new(ErrorKind::Format, other),
        }
    }

    pub(crate) fn compile(obstacles: Vec<Obstacle>) -> Self {
        let lines: String = obstacles.iter().map(|obstacle| format!("\n  {obstacle}")).collect();
        Self::new(ErrorKind::Compile, format!("the model cannot be compiled:{lines}"))
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        Self::compile(refusal.obstacles)
    }

    pub(crate) fn run(cause: RunError) -> Self {
        match cause {
            RunError::Node { .. } => Self::argument(cause),
            RunError::Guess { ref guess, .. } => {
                Self::argument(&cause).for_guess(Some(guess.clone()))
            }
            RunError::Stopped => Self::new(ErrorKind::Interrupted, cause),
            RunError::Resources(_) => Self::new(ErrorKind::Resources, cause),
            RunError::Device(_) => Self::new(ErrorKind::Device, cause),
            RunError::OverLimit { needed, limit } => Self::over_limit(needed, limit, ""),
        }
    }

    pub(crate) fn for_guess(self, guess: Option<WrongGuess>) -> Self {
        Self { wrong_guess: guess.map(Box::new), ..self }
    }

    /// Present if another variant may take the inputs.
    pub(crate) fn wrong_guess(&self) -> Option<&WrongGuess> {
        self.wrong_guess.as_deref()
    }

    pub(crate) fn over_limit(needed: usize, limit: usize, purpose: &str) -> Self {
        let size = |bytes: usize| format!("{} ({bytes} bytes)", ByteSize(bytes as u64));
        let (need, limit) = (size(needed), size(limit));
        let message =
            format!("the model needs at least {need}{purpose}, and the memory limit is {limit}");
        Self { memory_needed: Some(needed), ..Self::new(ErrorKind::Resources, message) }
    }

    /// If the memory limit was passed, the bytes that are needed at least.
    pub fn memory_needed(&self) -> Option<usize> {
        self.memory_needed
    }
}

impl From<TensorError> for Error {
    fn from(cause: TensorError) -> Self {
        Self::new(
            if cause.is_out_of_memory() { ErrorKind::Resources } else { ErrorKind::Argument },
            cause,
        )
    }
}

#[cfg(feature = "gpu")]
impl Error {
    pub(crate) fn gpu(cause: bayplan_gpu::GpuError) -> Self {
        Self::run(cause.into())
    }
}

#[cfg(feature = "queue")]
impl From<queue::Error> for Error {
    fn from(cause: queue::Error) -> Self {
        let kind = match cause.kind() {
            queue::ErrorKind::Argument
            | queue::ErrorKind::OverlappingWrites
            | queue::ErrorKind::UninitializedRead => ErrorKind::Argument,
            queue::ErrorKind::Resize | queue::ErrorKind::Resources => ErrorKind::Resources,
            queue::ErrorKind::Io => ErrorKind::Io,
            queue::ErrorKind::Device => ErrorKind::Device,
            _ => ErrorKind::Task,
        };
        Self::new(kind, cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message as it is, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
