//! Makes sure that a file cannot change without its stamp.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bayplan_tensor::files::Stamp;

/// Fails unless each write from now on gives the file another stamp than this, which has settled.
pub fn from_now(path: &Path, stamp: Stamp) -> io::Result<()> {
    let mut file = File::open(path)?;
    if Stamp::of(&file.metadata()?) != stamp || is_in_memory(&file) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    // A long write sets the times when it begins. XFS has a read wait for it, and the others a seek.
    file.read_exact(&mut [0])?;
    #[cfg(target_os = "linux")]
    rustix::fs::seek(&file, rustix::fs::SeekFrom::Data(0))?;
    // A write through a mapping changes the times only if its page was clean. This also fails in a
    // read-only image, whose stamps another image may repeat.
    file.sync_data()
}

/// The pages of tmpfs have no disk to go to, so they are never clean.
#[cfg(target_os = "linux")]
fn is_in_memory(file: &File) -> bool {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &File) -> bool {
    false
}
