//! An entry's file: its bytes, then its name, their count and their checksum.
//!
//! The bytes come first, so that a mapping of them is aligned as the system's huge pages are.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;
use memmap2::{MmapMut, MmapOptions};

use crate::private;

const FOOTER_BYTES: usize = Digest::BYTES + size_of::<u64>() + size_of::<u32>();

pub struct Entry {
    pub file: File,
    /// Without the footer.
    pub len: u64,
    checksum: u32,
}

pub fn file_len(bytes: &[u8]) -> u64 {
    (bytes.len() + FOOTER_BYTES) as u64
}

pub fn write(file: &mut File, name: Digest, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.write_all(&footer(name, bytes.len() as u64, crc32fast::hash(bytes)))
}

fn footer(name: Digest, len: u64, checksum: u32) -> Vec<u8> {
    [&name.0[..], &len.to_le_bytes(), &checksum.to_le_bytes()].concat()
}

fn require(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

impl Entry {
    pub fn open(path: &Path, name: Digest) -> io::Result<Self> {
        Self::of(private::open(path)?, name)
    }

    /// Fails unless the file is as long as it was written, and was written for `name`.
    pub fn of(mut file: File, name: Digest) -> io::Result<Self> {
        let (len, mut found) =
            (file.seek(SeekFrom::End(-(FOOTER_BYTES as i64)))?, [0; FOOTER_BYTES]);
        file.read_exact(&mut found)?;
        file.rewind()?;
        let checksum = u32::from_le_bytes(*found.last_chunk().expect("the footer is longer"));
        require(footer(name, len, checksum) == found)?;
        Ok(Self { file, len, checksum })
    }

    pub fn check(&self, bytes: &[u8]) -> io::Result<()> {
        require(bytes.len() as u64 == self.len && crc32fast::hash(bytes) == self.checksum)
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::of(&self.file.metadata()?))
    }

    /// The pages are the file's own until they are written, which never changes the file.
    #[allow(unsafe_code)]
    pub fn map(&self) -> io::Result<MmapMut> {
        let len = self.len.try_into().map_err(io::Error::other)?;
        // SAFETY: sound as long as nobody changes the file. Only this user can, and the cache never
        // does: it replaces a file, or deletes it.
        let map = unsafe { MmapOptions::new().len(len).no_reserve_swap().map_copy(&self.file) }?;
        // It is only advice, so a refusal is no error.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(map)
    }
}
