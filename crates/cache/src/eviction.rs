//! Which files to drop. Any that the cache did not name are left alone, and do not count.

use std::collections::HashMap;
use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bayplan_tensor::Digest;

use crate::private;

/// A file takes whole blocks of the disk, so many small ones reach the limit too.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Entry,
    Seal,
    /// An entry or a seal that is not finished.
    Part,
}

impl Kind {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Entry => ".bayplan",
            Self::Seal => ".bayplan-seal",
            Self::Part => ".bayplan-part",
        }
    }

    /// With the name of the entry to which the file belongs.
    fn of(file_name: &str) -> Option<(Self, &str)> {
        let name = file_name.get(..2 * Digest::BYTES)?;
        let mut kinds = [Self::Entry, Self::Seal, Self::Part].into_iter();
        let kind = kinds.find(|kind| file_name.ends_with(kind.suffix()))?;
        name.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some((kind, name))
    }
}

/// An entry with its seal.
#[derive(Default)]
struct Group {
    paths: Vec<PathBuf>,
    bytes: u64,
    last_use: Option<SystemTime>,
}

/// What killed writers left, and the entries that were used too long ago to fit `byte_limit`.
pub fn surplus(folder: &Path, byte_limit: u64) -> Vec<PathBuf> {
    let (mut surplus, mut groups) = (Vec::new(), HashMap::<String, Group>::new());
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, file_name) = (file.path(), file.file_name());
        let Some((kind, name)) = file_name.to_str().and_then(Kind::of) else { continue };
        if kind == Kind::Part {
            surplus.extend(is_abandoned(&path).then_some(path));
        } else if let Ok(found) = file.metadata() {
            let group = groups.entry(name.into()).or_default();
            group.paths.push(path);
            group.bytes += found.len().next_multiple_of(BLOCK_BYTES);
            group.last_use = group.last_use.max(found.modified().ok());
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| group.last_use);
    let mut total: u64 = groups.iter().map(|group| group.bytes).sum();
    for group in groups {
        if total > byte_limit {
            total -= group.bytes;
            surplus.extend(group.paths);
        }
    }
    surplus
}

/// A writer locks its part before it writes, so an empty one may be about to be locked.
fn is_abandoned(part: &Path) -> bool {
    const PATIENCE_SECONDS: u64 = 60;
    let Ok(file) = private::open(part) else { return false };
    let Ok(found) = file.metadata() else { return false };
    let age = found.modified().ok().and_then(|time| time.elapsed().ok());
    let is_old = age.is_some_and(|age| age.as_secs() > PATIENCE_SECONDS);
    (found.len() > 0 || is_old)
        && match file.try_lock() {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => false,
            Err(TryLockError::Error(_)) => is_old,
        }
}
