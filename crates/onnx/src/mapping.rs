//! Files mapped into memory, so that weights are read only when they are packed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bayplan_graph::Storage;
use bytes::Bytes;
use memmap2::Mmap;

/// A whole file's bytes, which are either mapped or on the heap.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileBytes {
    pub bytes: Bytes,
    map: Option<Mapped>,
}

#[derive(Clone, Debug)]
struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FileBytes {
    pub fn map(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("expected a file, found a folder or a stream"));
        }
        let file = File::open(path)?;
        // SAFETY: sound as long as nobody changes the file while it is mapped. `Model::load` makes
        // that its contract, and a function that keeps the model checks the files before it reads.
        let map = Mapped(Arc::new(unsafe { Mmap::map(&file) }?));
        Ok(Self { bytes: Bytes::from_owner(map.clone()), map: Some(map) })
    }

    pub fn from_heap(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), map: None }
    }

    pub fn is_mapped(&self) -> bool {
        self.map.is_some()
    }

    /// Storage for `part`, which is a slice of these bytes.
    pub fn storage(&self, part: Bytes) -> Arc<dyn Storage> {
        Arc::new(Part { bytes: part, map: self.map.clone() })
    }
}

struct Part {
    bytes: Bytes,
    #[cfg_attr(not(unix), expect(dead_code))]
    map: Option<Mapped>,
}

impl Storage for Part {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn is_in_model(&self) -> bool {
        true
    }

    #[cfg(unix)]
    fn evict(&self) {
        /// Below this, the system call costs more than the memory is worth.
        const MIN_BYTES: usize = 16 << 10;
        /// Reading a page also maps its neighbours, up to a multiple of this.
        const REACH: usize = 2 << 20;

        let Some(Mapped(map)) = &self.map else { return };
        if self.bytes.len() >= MIN_BYTES && map.as_ptr_range().contains(&self.bytes.as_ptr()) {
            let offset = self.bytes.as_ptr().addr() - map.as_ptr().addr();
            let start = offset / REACH * REACH;
            let end = (offset + self.bytes.len()).next_multiple_of(REACH).min(map.len());
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range is inside a read-only mapping of a file, so a later read brings
            // the same bytes back. It is only advice, so a refusal is no error.
            let _ = unsafe { map.unchecked_advise_range(advice, start, end - start) };
        }
    }
}
