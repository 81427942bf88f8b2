//! Files mapped into memory, so that weights are read only when they are packed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use bayplan_graph::{Facts, Place, Storage};
use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;
use bytes::Bytes;
use memmap2::Mmap;

/// Reading a page also maps its neighbours, up to a multiple of this.
const REACH: usize = 2 << 20;

/// One of a model's files, which is either mapped or on the heap.
#[derive(Clone, Debug, Default)]
pub struct ModelFile {
    pub bytes: Bytes,
    /// What the model calls its external data. The model's own file has the empty name.
    pub location: Arc<str>,
    map: Option<Mapped>,
    /// Of the whole model.
    pub(crate) facts: Arc<Facts>,
}

#[derive(Clone, Debug)]
struct Mapped(Arc<Mapping>);

#[derive(Debug)]
struct Mapping {
    map: Mmap,
    path: PathBuf,
    stamp: Stamp,
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl ModelFile {
    pub(crate) fn map(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("expected a file, found a folder or a stream"));
        }
        let file = File::open(path)?;
        let (stamp, path) = (Stamp::of(&file.metadata()?), path::absolute(path)?);
        // SAFETY: sound as long as nobody changes the file while it is mapped. `Model::load` makes
        // that its contract, and a function that keeps the model checks the files before it reads.
        let map = Mapped(Arc::new(Mapping { map: unsafe { Mmap::map(&file) }?, path, stamp }));
        Ok(Self { bytes: Bytes::from_owner(map.clone()), map: Some(map), ..Self::default() })
    }

    pub(crate) fn from_heap(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    /// As external data of the model that has these `facts`.
    pub(crate) fn at(self, location: &str, facts: &Arc<Facts>) -> Self {
        Self { location: location.into(), facts: facts.clone(), ..self }
    }

    /// From where it was mapped, unless it is on the heap.
    pub fn path(&self) -> Option<&Path> {
        self.map.as_ref().map(|Mapped(mapping)| &*mapping.path)
    }

    /// From before it was mapped.
    pub fn stamp(&self) -> Option<Stamp> {
        self.map.as_ref().map(|Mapped(mapping)| mapping.stamp)
    }

    /// Reads all bytes, with few of them in memory at a time.
    pub fn digest(&self) -> Digest {
        const PIECE_BYTES: usize = 4 * REACH;
        let pieces = (0..).step_by(PIECE_BYTES).zip(self.bytes.chunks(PIECE_BYTES));
        let digest = Digest::of_pieces(pieces.map(|(start, piece): (usize, _)| {
            self.evict(start.saturating_sub(PIECE_BYTES)..start);
            piece
        }));
        self.evict(0..self.bytes.len());
        digest
    }

    /// Storage for `part`, which is a slice of these bytes.
    pub(crate) fn storage(&self, part: Bytes) -> Arc<dyn Storage> {
        let offset = part.first().and_then(|first| self.bytes.element_offset(first));
        Arc::new(Part { bytes: part, offset, file: self.clone() })
    }

    /// Lets the pages of a mapping leave memory.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub(crate) fn evict(&self, bytes: Range<usize>) {
        /// Below this, the system call costs more than the memory is worth.
        const MIN_BYTES: usize = 16 << 10;

        #[cfg(unix)]
        if let Some(Mapped(mapping)) = self.map.as_ref().filter(|_| bytes.len() >= MIN_BYTES) {
            let start = bytes.start / REACH * REACH;
            let end = bytes.end.next_multiple_of(REACH).min(mapping.map.len());
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range is inside a read-only mapping of a file, so a later read brings
            // the same bytes back. It is only advice, so a refusal is no error.
            let _ = unsafe { mapping.map.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

struct Part {
    bytes: Bytes,
    offset: Option<usize>,
    file: ModelFile,
}

impl Storage for Part {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn place(&self) -> Option<Place<'_>> {
        Some(Place { facts: &self.file.facts, file: &self.file.location, offset: self.offset? })
    }

    fn evict(&self) {
        if let Some(offset) = self.offset {
            self.file.evict(offset..offset + self.bytes.len());
        }
    }
}
