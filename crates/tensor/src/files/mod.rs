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

/// The one name of the file that `path` leads to, which need not exist yet.
pub fn destination(path: &Path) -> PathBuf {
    let in_folder =
        || Some(Path::new(".").join(path).parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}

/// The [`destination`], and a new file that can later take its place.
pub fn partial_beside(path: &Path) -> io::Result<(PathBuf, NamedTempFile)> {
    // That must not happen to a link or a device.
    let path = destination(path);
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("expected a file, found a folder or a stream"));
    }
    let (folder, mut builder) = (path.parent().unwrap_or(Path::new("")), tempfile::Builder::new());
    // Unlike a default temporary file, one made by `create_new` has ordinary permissions.
    let partial =
        builder.prefix("bayplan-").suffix(".partial").make_in(folder, |it| File::create_new(it))?;
    if let Ok(old) = path.metadata() {
        // Some file systems have none to set.
        let _ = partial.as_file().set_permissions(old.permissions());
    }
    Ok((path, partial))
}
