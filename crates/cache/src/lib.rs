//! A folder of results that can be made again, which processes fill and read at the same time.
//!
//! Nothing here fails: what cannot be read is missing, and what cannot be written is not kept.
//!
//! This crate is internal to bayplan. Only what the `bayplan` crate re-exports is stable.

mod entry;
mod eviction;
mod private;
mod seal;
mod watch;

use std::fs;
use std::hash::Hash;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;
use memmap2::MmapMut;

use crate::entry::Entry;
use crate::eviction::Kind;

/// An entry belongs to a key, which is anything that can be hashed.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    byte_limit: u64,
    /// Part of every key.
    scope: Digest,
}

impl Cache {
    /// It has the entries of one `build` of the program. The limit is for those of all builds.
    pub fn new(folder: PathBuf, byte_limit: u64, build: &str) -> Self {
        Self { folder, byte_limit, scope: Digest::of(build) }
    }

    /// The same folder, with `scope` added to each key.
    #[must_use]
    pub fn within(&self, scope: &impl Hash) -> Self {
        Self { scope: self.name(scope), ..self.clone() }
    }

    /// A copy of what was [written](Self::write), if it is whole.
    pub fn read(&self, key: &impl Hash) -> Option<Vec<u8>> {
        self.read_file(self.name(key), Kind::Entry).ok()
    }

    /// Keeps `bytes` in place of what the key had. Returns whether it could.
    pub fn write(&self, key: &impl Hash, bytes: &[u8]) -> bool {
        self.write_file(self.name(key), Kind::Entry, bytes).is_ok()
    }

    /// What was [shared](Self::share), if it is whole. All who map it read the same pages.
    pub fn map(&self, key: &impl Hash) -> Option<MmapMut> {
        let name = self.name(key);
        let entry = Entry::open(&self.path(name, Kind::Entry), name).ok()?;
        let map = entry.map().ok()?;
        if !self.is_sealed(name, &entry) {
            let stamp = entry.stamp().ok()?;
            entry.check(&map).ok()?;
            self.seal(name, &entry, stamp);
        }
        Some(map)
    }

    /// Keeps `bytes`, which must be the only ones that the key can have, and maps them. Where
    /// another process was quicker, it maps that one's file, so the two still share their pages.
    pub fn share(&self, key: &impl Hash, bytes: &[u8]) -> Option<MmapMut> {
        if let Some(map) = self.map(key) {
            return Some(map);
        }
        let name = self.name(key);
        let (path, part) = (self.path(name, Kind::Entry), self.stage(name, bytes).ok()?);
        part.as_file().set_modified(seal::before_any_write()).ok()?;
        let file = match part.persist_noclobber(&path) {
            Ok(file) => file,
            Err(taken) => match self.map(key) {
                Some(map) => return Some(map),
                None => taken.file.persist(&path).ok()?,
            },
        };
        let entry = Entry::of(file, name).ok()?;
        self.seal(name, &entry, entry.stamp().ok()?);
        self.make_room(0);
        entry.map().ok()
    }

    /// What `hash` gives for the contents of the file at `path`, which had `stamp` when they were
    /// mapped. That is remembered for as long as the stamp stays.
    pub fn digest(&self, path: &Path, stamp: Stamp, hash: impl FnOnce() -> Digest) -> Digest {
        let is_unchanged = || Stamp::at(path) == Some(stamp);
        let Some(boot) = seal::boot().filter(|_| is_unchanged()) else { return hash() };
        let (key, state) = (("digest", path), Digest::of(&(stamp, boot)).0);
        let known = self.read(&key).and_then(|it| it.strip_prefix(&state)?.try_into().ok());
        known.map(Digest).unwrap_or_else(|| {
            let is_watched = stamp.has_settled() && watch::from_now(path, stamp).is_ok();
            let digest = hash();
            if is_watched && is_unchanged() {
                self.write(&key, &[state, digest.0].concat());
            }
            digest
        })
    }

    fn name(&self, key: &impl Hash) -> Digest {
        Digest::of(&(self.scope, key))
    }

    fn path(&self, name: Digest, kind: Kind) -> PathBuf {
        self.folder.join(format!("{name}{}", kind.suffix()))
    }

    fn read_file(&self, name: Digest, kind: Kind) -> io::Result<Vec<u8>> {
        let (entry, mut bytes) = (Entry::open(&self.path(name, kind), name)?, Vec::new());
        (&entry.file).take(entry.len).read_to_end(&mut bytes)?;
        entry.check(&bytes)?;
        // Eviction goes by this time. A folder that is read-only has no eviction.
        let _ = entry.file.set_modified(SystemTime::now());
        Ok(bytes)
    }

    fn write_file(&self, name: Digest, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        self.stage(name, bytes)?.persist(self.path(name, kind))?;
        Ok(())
    }

    /// Writes an entry under a name that no reader looks for.
    fn stage(&self, name: Digest, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
        let len = entry::file_len(bytes);
        if len > self.byte_limit.min(private::file_size_limit()) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        private::create_folder(&self.folder)?;
        self.make_room(len);
        let mut part = (tempfile::Builder::new().prefix(&name.to_string()))
            .suffix(Kind::Part.suffix())
            .tempfile_in(&self.folder)?;
        // The lock tells a part that is being written from one whose writer was killed.
        let _ = part.as_file().try_lock();
        entry::write(part.as_file_mut(), name, bytes)?;
        Ok(part)
    }

    fn make_room(&self, bytes: u64) {
        for path in eviction::surplus(&self.folder, self.byte_limit.saturating_sub(bytes)) {
            // Those who have mapped it keep their pages.
            let _ = fs::remove_file(path);
        }
    }
}
