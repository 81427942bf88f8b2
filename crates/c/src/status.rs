//! Errors, as `OrtStatus`.

use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;

use bayplan::ErrorKind;

use crate::boundary::{Object, Tagged};

pub type Result<T = (), E = Status> = std::result::Result<T, E>;

/// The values of `OrtErrorCode` that the library gives.
#[derive(Clone, Copy)]
pub enum Code {
    Fail = 1,
    InvalidArgument = 2,
    NoSuchFile = 3,
    RuntimeException = 6,
    InvalidProtobuf = 7,
    NotImplemented = 9,
    InvalidGraph = 10,
    LoadCanceled = 12,
}

pub struct Status {
    /// A caller can make a status with any code.
    code: i32,
    message: CString,
}

impl Object for Status {
    const NAME: &str = "OrtStatus";
}

impl Status {
    #[cold]
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code: code as i32, message: c_string(&message.to_string()) }
    }

    pub fn argument(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn fail(message: impl Display) -> Self {
        Self::new(Code::Fail, message)
    }

    pub fn lacking(what: impl Display) -> Self {
        Self::new(Code::NotImplemented, format_args!("bayplan does not implement {what}"))
    }

    /// Begins the message with its subject.
    #[cold]
    pub fn about(self, subject: impl Display) -> Self {
        let message = format!("{subject} {}", self.message.to_string_lossy());
        Self { message: c_string(&message), ..self }
    }

    #[cold]
    pub fn in_entry(self, entry: &str) -> Self {
        self.about(format_args!("{entry}:"))
    }
}

impl From<bayplan::Error> for Status {
    fn from(error: bayplan::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Argument => Code::InvalidArgument,
            ErrorKind::Format => Code::InvalidProtobuf,
            ErrorKind::Compile => Code::InvalidGraph,
            _ => Code::Fail,
        };
        Self::new(code, error)
    }
}

impl From<bayplan::TensorError> for Status {
    fn from(error: bayplan::TensorError) -> Self {
        bayplan::Error::from(error).into()
    }
}

/// As much of `text` as C would read.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

pub fn create(code: i32, message: Option<&CStr>) -> *const Tagged<Status> {
    Tagged::give(Status { code, message: message.unwrap_or_default().into() })
}

/// Null means success.
pub fn code(status: Option<&Status>) -> i32 {
    status.map_or(0, |status| status.code)
}

pub fn message(status: Option<&Status>) -> *const c_char {
    status.map_or(c"", |status| &status.message).as_ptr()
}
