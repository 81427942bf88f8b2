//! The queue's error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A result whose error is the queue's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that a task may return.
pub type TaskError = Box<dyn std::error::Error + Send + Sync>;

/// Why a task was refused, or why the queue stopped. The message names the task and the buffer.
///
/// If a task returned an error, [`task_error`](Self::task_error) has it.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    task_error: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, a buffer or the description of a task makes no sense.
    Argument,
    /// Two chunks of a task, or two of its accesses, write the same element.
    OverlappingWrites,
    /// A task reads an element that has never been written, or has been discarded.
    UninitializedRead,
    /// A task touched an element that its mapper did not declare.
    OutsideRegion,
    /// A task or its mapper panicked, or a task returned an error.
    Task,
    /// A buffer would have been resized, which [`strict`](crate::Options::strict) forbids.
    Resize,
    /// A budget would be passed, or the system has too little memory or too few threads.
    Resources,
    /// Another node submitted different tasks, or ended before it had submitted the same.
    Cluster,
    /// A file could not be written.
    Io,
    /// A GPU was lost, or refused the work.
    Device,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the task returned, which can be downcast. The message already quotes it.
    pub fn task_error(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.task_error.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), task_error: None }
    }

    pub(crate) fn argument(message: impl ToString) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn no_thread(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Resources, format!("could not start a thread: {cause}"))
    }

    pub(crate) fn returned_by(task: &str, cause: TaskError) -> Self {
        let message = format!("task `{task}` failed: {cause}");
        Self { kind: ErrorKind::Task, message, task_error: Some(cause.into()) }
    }

    pub(crate) fn on_node(self, node: usize) -> Self {
        Self { message: format!("on node {node}: {}", self.message), ..self }
    }
}

/// Runs `work`, and turns a panic into an error about `who`. An [`Error`] may itself be the payload.
pub(crate) fn catch<T>(who: fmt::Arguments<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        Err(payload.downcast::<Error>().map(|error| *error).unwrap_or_else(|payload| {
            Error::new(ErrorKind::Task, format!("{who} panicked: {}", panic_message(&*payload)))
        }))
    })
}

fn panic_message(payload: &dyn Any) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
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
