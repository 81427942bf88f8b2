//! Arrays that are read and written in parts, and the files that hold them.
//!
//! Errors name the cause, and leave the path to the caller. This crate is internal to bayplan.

pub mod boxes;
mod cache;
#[cfg(feature = "formats")]
mod compression;
mod format;
mod metadata;
mod npy;
mod output;
mod picture;
pub mod samples;
mod spool;
#[cfg(feature = "formats")]
mod tiff;
#[cfg(feature = "formats")]
mod zarr;

use std::ops::Range;
use std::{fmt, io};

use bayplan_tensor::{ElementType, TensorView};

pub use self::cache::ChunkCache;
pub use self::format::{Compression, Format, Opened};
pub use self::metadata::{Axis, Colour, Metadata, Scaling};
pub use self::output::{Layout, Output, Resumption};

/// An array of your own that a tiled run reads or fills, one box at a time.
///
/// The calls come from other threads than the one that starts the run.
pub trait Array: Send + Sync + fmt::Debug {
    /// The type of its elements.
    fn element_type(&self) -> ElementType;

    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// The shape of the chunks that it is stored in. If there is one, each call of
    /// [`read`](Self::read) is for one whole chunk, and the run keeps those that it needs again.
    fn chunk_shape(&self) -> Option<&[usize]> {
        None
    }

    /// A name for each axis, or none. `c`, `channel` and `band` name the channels.
    fn axis_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// Fills `bytes` with the elements of `part`, row-major.
    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()>;

    /// Sets the elements of `part`.
    fn write(&self, _part: &[Range<usize>], _values: TensorView<'_>) -> io::Result<()> {
        Err(io::Error::other("the array can only be read"))
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
