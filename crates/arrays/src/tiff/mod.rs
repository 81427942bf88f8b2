//! TIFF and BigTIFF, with the tags of GeoTIFF, OME-TIFF and ImageJ.
//!
//! The crate `tiff` reads and writes the directories. Chunks are decoded here, since its decoder
//! takes neither a part of a strip, nor chunks that a sparse file leaves out.

mod codec;
mod geo;
mod pages;
mod read;
mod tags;
mod write;

pub(crate) use self::read::open;
pub(crate) use self::write::{check, encode, write};
