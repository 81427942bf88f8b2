//! Tensor files. Errors name the cause, and leave the path to the caller.

pub mod image;
pub mod npy;
pub mod npz;
pub mod safetensors;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Writes a file whole or not at all: on failure, whatever was at `path` stays.
pub fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let (path, partial) = partial_beside(path)?;
    let mut writer = BufWriter::new(partial.as_file());
    write(&mut writer)?;
    writer.into_inner()?;
    partial.persist(path)?;
    Ok(())
}

/// The file that `path` leads to, and a new one that can later take its place.
pub fn partial_beside(path: &Path) -> io::Result<(PathBuf, NamedTempFile)> {
    // That must not happen to a link or a device.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("expected a file, found a folder or a stream"));
    }
    let (folder, mut builder) = (path.parent().unwrap_or(Path::new("")), tempfile::Builder::new());
    // Unlike a default temporary file, one made by `create_new` has ordinary permissions.
    let partial =
        builder.prefix("bayplan-").suffix(".partial").make_in(folder, |it| File::create_new(it))?;
    Ok((path, partial))
}
