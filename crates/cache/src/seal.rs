//! The record that a large entry was found whole, which spares later readers its checksum.
//!
//! It holds until the file's stamp changes, or the machine restarts. A crash can lose what had not
//! reached the disk, and the first reader after one has to fetch every byte anyway.

use std::fs;
use std::sync::OnceLock;
use std::time::SystemTime;

use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;

use crate::Cache;
use crate::entry::Entry;
use crate::eviction::Kind;

/// The checksum of fewer bytes takes a fraction of a millisecond, so it is always taken.
const LEAST_SEALED: u64 = 2 << 20;

impl Cache {
    pub(crate) fn is_sealed(&self, name: Digest, entry: &Entry) -> bool {
        let expected = entry.stamp().ok().and_then(|stamp| contents(entry, stamp));
        expected.is_some_and(|it| self.read_file(name, Kind::Seal).is_ok_and(|found| found == it.0))
    }

    /// The entry was whole after it had `stamp`.
    pub(crate) fn seal(&self, name: Digest, entry: &Entry, stamp: Stamp) {
        let Some(contents) = contents(entry, stamp) else {
            // An entry without a seal keeps its own time of use.
            let _ = entry.file.set_modified(SystemTime::now());
            return;
        };
        let modified = entry.file.metadata().and_then(|file| file.modified());
        if modified.is_ok_and(|time| time <= before_any_write()) {
            let _ = self.write_file(name, Kind::Seal, &contents.0);
        }
    }
}

fn contents(entry: &Entry, stamp: Stamp) -> Option<Digest> {
    boot().filter(|_| entry.len >= LEAST_SEALED).map(|boot| Digest::of(&(stamp, boot)))
}

/// A time of modification that no write from now on can give a file.
pub fn before_any_write() -> SystemTime {
    SystemTime::now() - Stamp::COARSE_TICK
}

/// Tells this start of this machine from all others. Only Linux has it.
pub fn boot() -> Option<&'static str> {
    static ID: OnceLock<Option<String>> = OnceLock::new();
    ID.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()).as_deref()
}
