//! Tensor files, and the rules for all that bayplan reads and writes. Errors name the cause, and
//! leave the path to the caller.

mod access;
mod companions;
pub mod image;
mod in_use;
pub mod jpeg;
pub mod npy;
pub mod npz;
pub mod pixels;
pub mod safetensors;
mod stamp;
mod whole;

use std::io;

pub use self::companions::Companions;
pub use self::in_use::FilesInUse;
pub use self::stamp::Stamp;
pub use self::whole::{Staged, destination, partial_beside, write_whole};

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
