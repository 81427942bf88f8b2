//! Keeps the cache to its user.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

#[cfg(unix)]
use rustix::{fs::OFlags, process};

/// A folder that is there keeps its permissions.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)
}

/// Opens a plain file that nobody else can have written.
pub fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // Opening a named pipe would wait for a writer.
    #[cfg(unix)]
    options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed());
    let file = options.read(true).open(path)?;
    let found = file.metadata()?;
    #[cfg(unix)]
    if found.uid() != process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    if found.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Writing past it kills the process.
pub fn file_size_limit() -> u64 {
    #[cfg(unix)]
    if let Some(bytes) = process::getrlimit(process::Resource::Fsize).current {
        return bytes;
    }
    u64::MAX
}
