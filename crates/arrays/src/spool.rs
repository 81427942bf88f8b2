//! Encoded chunks that wait, in any order, until their file is put together.
//!
//! Each node appends to a file of its own. A record is a chunk's number, its length and its bytes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use parking_lot::Mutex;

#[derive(Debug)]
pub(crate) struct Spool(Mutex<File>);

impl Spool {
    pub fn create(folder: &Path, node: usize) -> io::Result<Self> {
        File::create_new(folder.join(node.to_string())).map(|file| Self(Mutex::new(file)))
    }

    pub fn append(&self, number: usize, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.0.lock();
        file.write_all(bytemuck::bytes_of(&[number as u64, bytes.len() as u64]))?;
        file.write_all(bytes)
    }

    /// Lets other machines see the records.
    pub fn sync(&self) -> io::Result<()> {
        self.0.lock().sync_data()
    }
}

/// The records of all nodes.
pub(crate) struct Spooled {
    files: Vec<File>,
    /// For each number, a file and the place and length in it.
    records: HashMap<u64, (usize, u64, u64)>,
}

impl Spooled {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (mut files, mut records) = (Vec::new(), HashMap::new());
        for entry in fs::read_dir(folder)? {
            let mut file = File::open(entry?.path())?;
            let (mut at, end) = (0, file.metadata()?.len());
            while at < end {
                let mut head = [0_u64; 2];
                file.read_exact(bytemuck::bytes_of_mut(&mut head))?;
                let ([number, len], start) = (head, at + size_of_val(&head) as u64);
                records.insert(number, (files.len(), start, len));
                at = file.seek(SeekFrom::Start(start + len))?;
            }
            files.push(file);
        }
        Ok(Self { files, records })
    }

    #[cfg(feature = "formats")]
    pub fn total_bytes(&self) -> u64 {
        self.records.values().map(|&(.., len)| len).sum()
    }

    pub fn chunk(&mut self, number: usize) -> io::Result<Vec<u8>> {
        let missing = || io::Error::other(format!("chunk {number} was not written"));
        let &(file, start, len) = self.records.get(&(number as u64)).ok_or_else(missing)?;
        let mut bytes = vec![0; len as usize];
        self.files[file].seek(SeekFrom::Start(start))?;
        self.files[file].read_exact(&mut bytes).map(|()| bytes)
    }
}
