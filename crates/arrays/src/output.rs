//! A result that all nodes write chunk by chunk, and that appears whole or not at all.
//!
//! The chunks gather in a folder beside its place. For Zarr that folder becomes the result, and the
//! other formats are put together from it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bayplan_tensor::ElementType;
use bayplan_tensor::files::{Staged, destination};
use bayplan_tensor::shape::{self, Dims, element_bytes};
use tempfile::TempDir;

use crate::boxes::{self, chunk_box, chunks_in, intersection};
use crate::spool::{Spool, Spooled};
use crate::{Compression, Format, Metadata, invalid, picture};
#[cfg(feature = "formats")]
use crate::{tiff, zarr};

/// All that a result's file says, but its values.
#[derive(Clone, Debug)]
pub struct Layout {
    pub format: Format,
    pub element: ElementType,
    pub shape: Dims,
    pub chunk: Dims,
    pub compression: Option<Compression>,
    pub metadata: Metadata,
}

/// What a run that resumes must share with the one that was stopped.
#[derive(Clone, Debug)]
pub struct Resumption {
    pub fingerprint: String,
    pub is_wanted: bool,
}

#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    layout: Layout,
    folder: PathBuf,
    spool: Option<Spool>,
    /// Node 0 has one of these, which removes the folder when it is dropped.
    spools: Option<TempDir>,
    #[cfg(feature = "formats")]
    store: Option<zarr::PartialStore>,
    staged: Option<Staged>,
}

impl Layout {
    /// The channels of a pixel, where they are the last axis.
    pub(crate) fn samples(&self) -> usize {
        if self.has_samples() { self.shape[self.shape.len() - 1] } else { 1 }
    }

    fn has_samples(&self) -> bool {
        self.metadata.axes.last().is_some_and(|axis| axis.is_channels())
    }

    /// In an image, the axis of the rows. The columns follow it, and those before it count pages.
    pub fn plane_axis(&self) -> Option<usize> {
        self.shape.len().checked_sub(2 + usize::from(self.has_samples()))
    }

    /// Refuses what the format cannot hold.
    pub fn check(&self) -> io::Result<()> {
        match self.format {
            Format::Tiff | Format::Png | Format::Jpeg if self.shape.contains(&0) => {
                Err(invalid("the result is empty, and an image cannot be"))
            }
            Format::Png | Format::Jpeg => picture::colour_type(self.format, self).map(drop),
            #[cfg(feature = "formats")]
            Format::Tiff => tiff::check(self),
            Format::Zarr if self.compression == Some(Compression::Lzw) => {
                Err(invalid("Zarr has no LZW: use deflate or zstd"))
            }
            _ => Ok(()),
        }
    }

    fn chunk_number(&self, index: &[usize]) -> usize {
        let counts = self.shape.iter().zip(&self.chunk).map(|(len, chunk)| len.div_ceil(*chunk));
        index.iter().zip(counts).fold(0, |number, (at, count)| number * count + at)
    }
}

impl Output {
    /// On node 0, which makes the folder.
    #[cfg_attr(not(feature = "formats"), expect(unused_variables))]
    pub fn create(path: &Path, layout: Layout, resumption: &Resumption) -> io::Result<Self> {
        let place = destination(path);
        #[cfg(feature = "formats")]
        if layout.format == Format::Zarr {
            let store = zarr::PartialStore::open(&place, &layout, resumption)?;
            let joined = Self::join(path, layout, store.folder(), 0)?;
            return Ok(Self { store: Some(store), ..joined });
        }
        let mut builder = tempfile::Builder::new();
        let parent = place.parent().unwrap_or(Path::new(""));
        let spools = builder.prefix("bayplan-").suffix(".partial").tempdir_in(parent)?;
        let joined = Self::join(path, layout, spools.path(), 0)?;
        Ok(Self { spools: Some(spools), ..joined })
    }

    /// On another node. It may reach the place by another way, so only the name of `folder` counts.
    pub fn join(path: &Path, layout: Layout, folder: &Path, node: usize) -> io::Result<Self> {
        let path = destination(path);
        let folder = path.with_file_name(folder.file_name().unwrap_or_default());
        if !folder.is_dir() {
            return Err(io::Error::other("all nodes must see the same folder"));
        }
        let spool = (layout.format != Format::Zarr).then(|| Spool::create(&folder, node));
        Ok(Self {
            path,
            layout,
            folder,
            spool: spool.transpose()?,
            spools: None,
            #[cfg(feature = "formats")]
            store: None,
            staged: None,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether an earlier run has written all of `part`.
    #[cfg_attr(not(feature = "formats"), expect(unused_variables))]
    pub fn has(&self, part: &[Range<usize>]) -> bool {
        #[cfg(feature = "formats")]
        if self.layout.format == Format::Zarr {
            let is_there =
                |index: Dims| zarr::chunk_path(&self.folder, &self.layout, &index).is_file();
            return chunks_in(part, &self.layout.chunk).all(is_there);
        }
        false
    }

    /// Writes `part`, which is made of whole chunks but for the array's ends.
    pub fn write(&self, part: &[Range<usize>], bytes: &[u8]) -> io::Result<()> {
        let (layout, width) = (&self.layout, element_bytes(self.layout.element));
        for index in chunks_in(part, &layout.chunk) {
            let bounds = chunk_box(&index, &layout.chunk);
            let filled = intersection(&bounds, &shape::whole(&layout.shape));
            assert_eq!(filled, intersection(&bounds, part), "a tile holds whole chunks");
            let mut chunk = vec![0; boxes::volume(&bounds) * width];
            boxes::copy(&filled, width, (bytes, part), (&mut chunk, &bounds));
            match (layout.format, &self.spool) {
                #[cfg(feature = "formats")]
                (Format::Tiff, Some(spool)) => {
                    spool.append(layout.chunk_number(&index), &tiff::encode(layout, chunk)?)?;
                }
                (_, Some(spool)) => spool.append(layout.chunk_number(&index), &chunk)?,
                #[cfg(feature = "formats")]
                (_, None) => zarr::write_chunk(&self.folder, layout, &index, chunk)?,
                #[cfg(not(feature = "formats"))]
                (_, None) => return Err(crate::format::without_formats()),
            }
        }
        Ok(())
    }

    /// Lets node 0 see what this node has written.
    pub fn flush(&self) -> io::Result<()> {
        self.spool.iter().filter(|_| self.spools.is_none()).try_for_each(Spool::sync)
    }

    /// On node 0, once all have flushed, does everything that is left but to give it its name.
    pub fn complete(&mut self) -> io::Result<()> {
        #[cfg(feature = "formats")]
        if let Some(store) = &self.store {
            return store.complete(&self.layout);
        }
        if self.spools.is_none() {
            return Ok(());
        }
        let (layout, mut chunks) = (&self.layout, Spooled::open(&self.folder)?);
        self.staged = Some(Staged::write(&self.path, |file| match layout.format {
            #[cfg(feature = "formats")]
            Format::Tiff => tiff::write(layout, &mut chunks, file),
            format => picture::write(format, layout, &gather(layout, &mut chunks)?, file),
        })?);
        Ok(())
    }

    pub fn publish(self) -> io::Result<()> {
        #[cfg(feature = "formats")]
        if let Some(store) = self.store {
            return store.publish(&self.path);
        }
        self.staged.map_or(Ok(()), Staged::publish)
    }

    /// Gives up, and leaves what a later run can resume.
    pub fn suspend(self) {
        #[cfg(feature = "formats")]
        self.store.into_iter().for_each(zarr::PartialStore::keep);
    }
}

/// The whole array, from chunks that are not encoded.
fn gather(layout: &Layout, chunks: &mut Spooled) -> io::Result<Vec<u8>> {
    let (whole, width) = (shape::whole(&layout.shape), element_bytes(layout.element));
    let mut bytes = vec![0; boxes::volume(&whole) * width];
    for (number, index) in chunks_in(&whole, &layout.chunk).enumerate() {
        let (bounds, chunk) = (chunk_box(&index, &layout.chunk), chunks.chunk(number)?);
        boxes::copy(&intersection(&bounds, &whole), width, (&chunk, &bounds), (&mut bytes, &whole));
    }
    Ok(bytes)
}
