//! What changes when a file is written or replaced.

use std::fs::Metadata;
use std::path::Path;
use std::time::{Duration, SystemTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    inode: Option<Inode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Inode {
    device: u64,
    number: u64,
    /// Since 1970. Unlike the time of modification, no program can set it back.
    changed: Duration,
}

impl Stamp {
    /// The coarsest step of any file system's times, which is FAT's.
    pub const COARSE_TICK: Duration = Duration::from_secs(2);
    /// Those that keep fractions of a second take them from a clock of 100 Hz or more.
    const FINE_TICK: Duration = Duration::from_millis(30);

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    pub fn of(file: &Metadata) -> Self {
        Self { len: file.len(), modified: file.modified().ok(), inode: Inode::of(file) }
    }

    /// Whether any write from now on gives the file another stamp. One that came within a tick of
    /// the last would not.
    pub fn has_settled(&self) -> bool {
        self.inode.is_some_and(|Inode { changed, .. }| {
            let is_fine = changed.subsec_nanos() != 0;
            let tick = if is_fine { Self::FINE_TICK } else { Self::COARSE_TICK };
            SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + tick)
        })
    }
}

impl Inode {
    #[cfg(unix)]
    fn of(file: &Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let changed =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        Some(Self { device: file.dev(), number: file.ino(), changed })
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Option<Self> {
        None
    }
}
