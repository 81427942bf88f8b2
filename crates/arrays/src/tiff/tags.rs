//! The values in one image's directory.

use std::io;

use tiff::TiffError;
use tiff::decoder::IfdDecoder;
use tiff::decoder::ifd::Value;
use tiff::tags::{Tag, Type, ValueBuffer};

use crate::invalid;

pub(super) struct Tags<'a>(pub IfdDecoder<'a>);

pub(super) fn damaged(cause: TiffError) -> io::Error {
    invalid(format!("not a valid TIFF file: {cause}"))
}

impl Tags<'_> {
    /// Empty if the tag is absent, as are all lists here.
    pub fn integers<T: TryFrom<u64>>(&mut self, tag: Tag) -> io::Result<Vec<T>> {
        Ok(self.0.find_tag_unsigned_vec(tag).map_err(damaged)?.unwrap_or_default())
    }

    pub fn integer(&mut self, tag: Tag, default: usize) -> io::Result<usize> {
        Ok(self.integers(tag)?.first().copied().unwrap_or(default))
    }

    pub fn doubles(&mut self, tag: Tag) -> io::Result<Vec<f64>> {
        let value = self.0.find_tag(tag).map_err(damaged)?;
        value.map_or(Ok(Vec::new()), |value| value.into_f64_vec().map_err(damaged))
    }

    /// A ratio above zero.
    pub fn ratio(&mut self, tag: Tag) -> Option<f64> {
        match self.0.find_tag(tag) {
            Ok(Some(Value::Rational(above @ 1.., below @ 1..))) => {
                Some(f64::from(above) / f64::from(below))
            }
            _ => None,
        }
    }

    pub fn bytes(&mut self, tag: Tag) -> io::Result<Vec<u8>> {
        let mut buffer = ValueBuffer::empty(Type::BYTE);
        let entry = self.0.find_tag_buf(tag, &mut buffer).map_err(damaged)?;
        Ok(entry.map(|_| buffer.as_bytes().to_vec()).unwrap_or_default())
    }

    /// TIFF asks for ASCII, but files hold UTF-8 and worse.
    pub fn text(&mut self, tag: Tag) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(tag)?).trim_end_matches('\0').to_owned())
    }
}
