//! The kinds of file, and opening one.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Array, Metadata, invalid, npy, picture};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Png,
    Jpeg,
    Tiff,
    Zarr,
}

/// How the chunks of a TIFF or Zarr output are compressed. All are lossless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// The default for TIFF. Zarr calls it gzip.
    Deflate,
    /// For TIFF only.
    Lzw,
    /// The default for Zarr.
    Zstd,
}

/// A file that is ready to be read.
#[derive(Debug)]
pub struct Opened {
    pub array: Arc<dyn Array>,
    pub metadata: Metadata,
    /// The memory that it takes while it is open.
    pub held_bytes: usize,
}

impl Format {
    /// By the extension, in any letter case. An array in a Zarr group need not have one.
    pub fn of(path: &Path) -> io::Result<Self> {
        let extension = |path: &Path| path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_zarr =
            || ["zarr.json", ".zarray", ".zgroup"].iter().any(|name| path.join(name).is_file());
        let format = match extension(path).to_str().unwrap_or_default() {
            "npy" => Self::Npy,
            "png" => Self::Png,
            "jpg" | "jpeg" => Self::Jpeg,
            "tif" | "tiff" | "btf" | "tf8" | "svs" => Self::Tiff,
            "zarr" => Self::Zarr,
            _ if is_zarr() => Self::Zarr,
            _ => {
                return Err(invalid(
                    "expected a file that ends in .npy, .tif, .zarr, .png or .jpg",
                ));
            }
        };
        if matches!(format, Self::Tiff | Self::Zarr) && !cfg!(feature = "formats") {
            return Err(without_formats());
        }
        Ok(format)
    }

    /// Reads only headers. A PNG or JPEG image is decoded at its first read.
    pub fn open(self, path: &Path) -> io::Result<Opened> {
        match self {
            Self::Npy => npy::open(path),
            Self::Png | Self::Jpeg => picture::open(path),
            #[cfg(feature = "formats")]
            Self::Tiff => crate::tiff::open(path),
            #[cfg(feature = "formats")]
            Self::Zarr => crate::zarr::open(path),
            #[cfg(not(feature = "formats"))]
            Self::Tiff | Self::Zarr => Err(without_formats()),
        }
    }

    /// The file or folder whose contents an input at `path` is read from.
    pub fn storage(self, path: &Path) -> PathBuf {
        #[cfg(feature = "formats")]
        if self == Self::Zarr
            && let Ok(array) = crate::zarr::find_array(path)
        {
            return array;
        }
        path.to_owned()
    }
}

pub(crate) fn without_formats() -> io::Error {
    invalid("TIFF and Zarr need the feature `formats` of the crate `bayplan`")
}

/// Refuses a chunk that no memory limit would be set for, and otherwise gives its bytes.
#[cfg(feature = "formats")]
pub(crate) fn chunk_bytes(
    element: bayplan_tensor::ElementType,
    chunk: &[usize],
) -> io::Result<usize> {
    const MAX_CHUNK_BYTES: usize = 2 << 30;
    let bytes = chunk.iter().fold(element.bits() / 8, |bytes, &len| bytes.saturating_mul(len));
    if (1..=MAX_CHUNK_BYTES).contains(&bytes) {
        return Ok(bytes);
    }
    Err(invalid(format!(
        "its header claims chunks of {element}{chunk:?}, and a chunk takes from 1 byte to 2 GiB"
    )))
}
