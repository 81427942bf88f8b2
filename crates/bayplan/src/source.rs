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

use bayplan_cache::Cache;
use bayplan_cpu::SharedConstants;
use bayplan_onnx::{Files, ModelFile};
use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;

use crate::{Error, ErrorKind, Model, Options, Result, cache};

pub(crate) struct Source {
    files: Arc<Files>,
    pub path: Option<PathBuf>,
    pub packed: Arc<SharedConstants>,
    mapped: OnceLock<Vec<Mapped>>,
}

struct Mapped {
    file: ModelFile,
    checksum: OnceLock<Option<Checksum>>,
}

/// What a file held.
enum Checksum {
    Crc(u32),
    /// A cache knows this without reading the file, for as long as its stamp stays.
    Cached(Cache, Digest),
}

impl Source {
    pub fn new(model: &bayplan_onnx::Model, path: Option<PathBuf>) -> Arc<Self> {
        let files = model.files().clone();
        Arc::new(Self { files, path, packed: Arc::default(), mapped: OnceLock::new() })
    }

    /// Notes the state of `model`'s files, unless that is done. One that cannot be read is left for
    /// compiling to report, with all other faults.
    pub fn note(&self, model: &bayplan_onnx::Model, options: &Options, with_checksums: bool) {
        let mapped = self.mapped.get_or_init(|| {
            let files = model.all_files().into_iter().filter(|file| file.path().is_some());
            files.map(|file| Mapped { file, checksum: OnceLock::new() }).collect()
        });
        for file in mapped.iter().filter(|_| with_checksums) {
            file.checksum.get_or_init(|| file.take_checksum(options.open_cache().ok().flatten()));
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let is_changed = |file: &&Mapped| match file.checksum.get() {
            Some(known) => !known.as_ref().is_some_and(|known| file.has_checksum(known)),
            None => !file.has_its_stamp(),
        };
        let changed = self.mapped.get().into_iter().flatten().find(is_changed);
        self.files.evict();
        changed.map_or(Ok(()), |file| {
            let message = format!(
                "`{}` has changed since it was loaded: load it again",
                file.path().display()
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
    fn path(&self) -> &Path {
        self.file.path().expect("a mapped file has one")
    }

    fn has_its_stamp(&self) -> bool {
        Stamp::at(self.path()) == self.file.stamp()
    }

    fn take_checksum(&self, cache: Option<Cache>) -> Option<Checksum> {
        self.is_whole().then(|| match cache {
            Some(cache) => Checksum::Cached(cache.clone(), cache::digest(&cache, &self.file)),
            None => {
                // Through the mapping the whole file would be in memory at once.
                let read = self.has_its_stamp().then(|| checksum(self.path()).ok()).flatten();
                Checksum::Crc(read.unwrap_or_else(|| crc32fast::hash(&self.file.bytes)))
            }
        })
    }

    fn has_checksum(&self, known: &Checksum) -> bool {
        self.is_whole()
            && match known {
                Checksum::Crc(known) => *known == crc32fast::hash(&self.file.bytes),
                Checksum::Cached(cache, known) => *known == cache::digest(cache, &self.file),
            }
    }

    fn is_whole(&self) -> bool {
        is_cut_short(&self.file.bytes).is_ok_and(|is_cut| !is_cut)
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
