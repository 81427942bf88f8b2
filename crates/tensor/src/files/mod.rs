//! Tensor files. Errors name the cause, and leave the path to the caller.

pub mod image;
pub mod npy;
pub mod npz;
pub mod safetensors;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Writes a file whole or not at all: on failure, whatever was at `path` stays.
pub fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    // Unlike a default temporary file, one made by `create_new` has ordinary permissions.
    let partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    let mut writer = BufWriter::new(partial.as_file());
    write(&mut writer)?;
    writer.into_inner()?;
    partial.persist(path)?;
    Ok(())
}
