//! Page-aligned memory for an arena or for packed constants.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// The system refused to provide memory.
#[derive(Debug, thiserror::Error)]
#[error("could not allocate {bytes} bytes: {cause}")]
pub struct OutOfMemory {
    pub(crate) bytes: usize,
    pub(crate) cause: std::io::Error,
}

/// Bytes that are mapped straight from the system so that dropping them gives them back.
#[derive(Debug, Default)]
pub struct Block(Option<MmapMut>);

impl Block {
    /// It is zeroed.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        if bytes == 0 {
            return Ok(Self(None));
        }
        let map = MmapMut::map_anon(bytes).map_err(|cause| OutOfMemory { bytes, cause })?;
        // Huge pages spare kernels most TLB misses. It is only advice, so a refusal is no error.
        #[cfg(all(target_os = "linux", not(miri)))]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(Some(map)))
    }

    /// Makes the block at least `bytes` long, and keeps its contents.
    pub fn grow(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        if self.len() < bytes {
            let mut grown = Self::new(bytes)?;
            grown[..self.len()].copy_from_slice(self);
            *self = grown;
        }
        Ok(())
    }
}

impl From<MmapMut> for Block {
    fn from(map: MmapMut) -> Self {
        Self(Some(map))
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}
