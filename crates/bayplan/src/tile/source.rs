//! Boxes of a `.npy` file, as a model's input.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bayplan_tensor::files::npy::Header;
use bayplan_tensor::shape::{self, Dims, Offsets, element_bytes};

use crate::binding::Ports;
use crate::parts::shape_of;
use crate::{ElementType, Error, Result, Tensor, files};

/// So many elements are converted or reordered at a time.
const PIECE: usize = 1 << 16;

pub(super) struct Source {
    path: PathBuf,
    file: File,
    pub header: Header,
    /// Where the elements begin.
    start: u64,
    /// As the model sees them.
    element: ElementType,
    pub shape: Dims,
}

impl Source {
    /// For the input at `position`.
    pub fn open(path: &Path, inputs: &Ports, position: usize) -> Result<Self> {
        let open = || -> io::Result<_> {
            let mut file = File::open(path)?;
            let len = file.seek(SeekFrom::End(0))?;
            file.rewind()?;
            let (header, start) = (Header::read(&mut file)?, file.stream_position()?);
            header.check_len(len - start)?;
            Ok((file, header, start))
        };
        let (file, header, start) = open().map_err(|cause| Error::io(cause).in_file(path))?;
        let info = &inputs.infos[position];
        let (from, element) = (header.element, info.element_type());
        if !(from.is_float() && element.is_float() || from.is_integer() && element.is_integer()) {
            inputs.check_element(position, from)?;
        }
        let missing = info.shape().len().saturating_sub(header.shape.len());
        let shape = std::iter::repeat_n(1, missing).chain(header.shape).collect();
        Ok(Self { path: path.to_owned(), file, header, start, element, shape })
    }

    /// Fills `bytes` with `part`, row-major.
    pub fn read(&mut self, part: &[Range<usize>], bytes: &mut [u8]) -> Result<()> {
        let is_plain = self.header.element == self.element && !self.header.is_fortran;
        let outcome = if is_plain { self.copy(part, bytes) } else { self.adapt(part, bytes) };
        outcome.map_err(|error| error.in_file(&self.path))
    }

    fn copy(&mut self, part: &[Range<usize>], bytes: &mut [u8]) -> Result<()> {
        let (len, [firsts]) = shape::runs(part, [&shape::whole(&self.shape)]);
        let runs = bytes.chunks_exact_mut((len * element_bytes(self.element)).max(1));
        firsts.zip(runs).try_for_each(|(first, run)| self.fetch(first, run))
    }

    fn adapt(&mut self, part: &[Range<usize>], bytes: &mut [u8]) -> Result<()> {
        let (mut part, mut stored) = (part.to_vec(), self.shape);
        let mut strides = shape::strides(&shape_of(&part));
        if self.header.is_fortran {
            part.reverse();
            stored.reverse();
            strides.reverse();
        }
        let mut places = Offsets::new(&shape_of(&part), &strides, 0);
        let (len, [firsts]) = shape::runs(&part, [&shape::whole(&stored)]);
        let width = element_bytes(self.element);
        for (first, done) in
            firsts.flat_map(|it| (0..len).step_by(PIECE).map(move |done| (it, done)))
        {
            let mut piece = Tensor::zeros(self.header.element, &[PIECE.min(len - done)])?;
            self.fetch(first + done, piece.view_mut().as_mut_bytes())?;
            if self.header.element != self.element {
                piece = files::convert_from(piece.view(), self.element, first + done)?;
            }
            for (value, place) in piece.view().as_bytes().chunks_exact(width).zip(&mut places) {
                bytes[place * width..][..width].copy_from_slice(value);
            }
        }
        Ok(())
    }

    /// Reads from the element `first` on.
    fn fetch(&mut self, first: usize, bytes: &mut [u8]) -> Result<()> {
        let at = SeekFrom::Start(self.start + (first * element_bytes(self.header.element)) as u64);
        self.file.seek(at).and_then(|_| self.file.read_exact(bytes)).map_err(Error::io)?;
        self.header.fix_byte_order(bytes);
        Ok(())
    }
}
