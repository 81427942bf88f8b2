//! Boxes of a `.npy` file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bayplan_tensor::ElementType;
use bayplan_tensor::files::npy::Header;
use bayplan_tensor::shape::{self, Dims, Offsets, element_bytes};
use parking_lot::Mutex;

use crate::boxes::{Ranges, shape_of};
use crate::{Array, Metadata, Opened};

/// So many elements are reordered at a time.
const PIECE: usize = 1 << 16;

#[derive(Debug)]
struct NpyFile {
    file: Mutex<File>,
    header: Header,
    /// Where the elements begin.
    start: u64,
}

pub(crate) fn open(path: &Path) -> io::Result<Opened> {
    let mut file = File::open(path)?;
    let len = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let (header, start) = (Header::read(&mut file)?, file.stream_position()?);
    header.check_len(len - start)?;
    let mut metadata = Metadata::with_names(header.shape.iter().map(|_| ""));
    metadata.is_fortran = header.is_fortran;
    let array = Arc::new(NpyFile { file: Mutex::new(file), header, start });
    Ok(Opened { array, metadata, held_bytes: 0 })
}

impl Array for NpyFile {
    fn element_type(&self) -> ElementType {
        self.header.element
    }

    fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        if self.header.is_fortran {
            return self.read_reordered(part, bytes);
        }
        let (len, [firsts]) = shape::runs(part, [&shape::whole(self.shape())]);
        let runs = bytes.chunks_exact_mut((len * element_bytes(self.header.element)).max(1));
        firsts.zip(runs).try_for_each(|(first, run)| self.fetch(first, run))
    }
}

impl NpyFile {
    fn read_reordered(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        let mut strides = shape::strides(&shape_of(part));
        strides.reverse();
        let part: Ranges = part.iter().rev().cloned().collect();
        let stored: Dims = self.shape().iter().rev().copied().collect();
        let mut places = Offsets::new(&shape_of(&part), &strides, 0);
        let (len, [firsts]) = shape::runs(&part, [&shape::whole(&stored)]);
        let (width, mut piece) = (element_bytes(self.header.element), Vec::new());
        for first in firsts {
            for done in (0..len).step_by(PIECE) {
                piece.resize(PIECE.min(len - done) * width, 0);
                self.fetch(first + done, &mut piece)?;
                for (value, place) in piece.chunks_exact(width).zip(&mut places) {
                    bytes[place * width..][..width].copy_from_slice(value);
                }
            }
        }
        Ok(())
    }

    /// Reads from the element `first` on.
    fn fetch(&self, first: usize, bytes: &mut [u8]) -> io::Result<()> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(
            self.start + (first * element_bytes(self.header.element)) as u64,
        ))?;
        file.read_exact(bytes)?;
        self.header.fix_byte_order(bytes);
        Ok(())
    }
}
