//! A model's files, from which a function compiles its variants, and the proof that they have not
//! changed.
//!
//! A file may be rewritten in place and then deleted. Its times could show that only through a
//! descriptor, and a process has too few of those to keep one for each model. So checksums are kept
//! where variants are expected. Elsewhere a file must still be at its path, with its old times.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bayplan_cpu::SharedConstants;
use bayplan_onnx::Files;
use bytes::Bytes;

use crate::{Error, ErrorKind, Model, Result};

pub(crate) struct Source {
    files: Arc<Files>,
    pub path: Option<PathBuf>,
    pub packed: Arc<SharedConstants>,
    mapped: OnceLock<Vec<Mapped>>,
}

struct Mapped {
    path: PathBuf,
    bytes: Bytes,
    stamp: Option<Stamp>,
    checksum: OnceLock<Option<u32>>,
}

/// What changes when a file is written or replaced.
#[derive(Debug, PartialEq)]
pub(crate) struct Stamp {
    len: u64,
    modified: Option<std::time::SystemTime>,
    /// The device, the inode, and when that last changed.
    #[cfg(unix)]
    identity: (u64, u64, i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let file = path.metadata().ok()?;
        Some(Self {
            len: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            identity: (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Source {
    pub fn new(model: &bayplan_onnx::Model, path: Option<PathBuf>) -> Arc<Self> {
        let files = model.files().clone();
        Arc::new(Self { files, path, packed: Arc::default(), mapped: OnceLock::new() })
    }

    /// Notes the state of `model`'s files, unless that is done. One that cannot be read is left for
    /// compiling to report, with all other faults.
    pub fn note(&self, model: &bayplan_onnx::Model, with_checksums: bool) {
        let mapped = self.mapped.get_or_init(|| {
            let files = self.path.iter().flat_map(|path| model.mapped_files(path));
            let mapped = files.map(|(path, bytes)| Mapped {
                stamp: Stamp::of(&path),
                path,
                bytes,
                checksum: OnceLock::new(),
            });
            mapped.collect()
        });
        for file in mapped.iter().filter(|_| with_checksums) {
            file.checksum.get_or_init(|| {
                // Through the mapping the whole file would be in memory at once.
                let is_there = file.stamp.is_some() && Stamp::of(&file.path) == file.stamp;
                let read = is_there.then(|| checksum(&file.path).ok()).flatten();
                read.or_else(|| file.checksum_in_place())
            });
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let is_changed = |file: &&Mapped| match file.checksum.get() {
            Some(&known) => known.is_none() || known != file.checksum_in_place(),
            None => file.stamp.is_none() || Stamp::of(&file.path) != file.stamp,
        };
        let changed = self.mapped.get().into_iter().flatten().find(is_changed);
        self.files.evict();
        changed.map_or(Ok(()), |file| {
            let message = format!(
                "`{}` has changed since it was compiled: compile it again",
                file.path.display()
            );
            Err(Error::new(ErrorKind::Io, message))
        })
    }

    /// The model again, if its files are as they were.
    pub fn reopen(self: Arc<Self>) -> Result<Model> {
        self.check_unchanged()?;
        let onnx = bayplan_onnx::Model::of(self.files.clone()).map_err(Error::load)?;
        Ok(Model { onnx, source: self })
    }
}

impl Mapped {
    fn checksum_in_place(&self) -> Option<u32> {
        (!is_cut_short(&self.bytes).ok()?).then(|| crc32fast::hash(&self.bytes))
    }
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        let len = piece.len();
        hasher.update(piece);
        file.consume(len);
    }
    Ok(hasher.finalize())
}

/// Whether a mapping reaches past its file's end. Reading there would kill the process with SIGBUS,
/// but a system call that is given such an address only fails.
fn is_cut_short(mapped: &[u8]) -> io::Result<bool> {
    let (_reader, mut writer) = io::pipe()?;
    Ok(writer.write_all(&mapped[mapped.len().saturating_sub(1)..]).is_err())
}
