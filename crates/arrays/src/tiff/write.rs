//! A result as a tiled TIFF, which is a BigTIFF only where it must be.

use std::io::{self, Seek, Write};

use bayplan_tensor::ElementType;
use bayplan_tensor::shape::element_bytes;
use tiff::encoder::{DirectoryEncoder, TiffEncoder, TiffKind};
use tiff::tags::{Tag, Type};
use tiff::{Directory, TiffError, TiffResult};

use super::{codec, geo, pages};
use crate::compression::compress;
use crate::spool::Spooled;
use crate::{Colour, Compression, Layout};

/// More than the tags of a page take, and those for each of its chunks.
const PAGE_OVERHEAD: u64 = 1 << 10;
const CHUNK_OVERHEAD: u64 = 16;

pub(crate) fn check(layout: &Layout) -> io::Result<()> {
    let fits = !matches!(layout.element, ElementType::BF16 | ElementType::Bool)
        && layout.samples() <= u16::MAX.into()
        && layout.shape.iter().all(|&len| u32::try_from(len).is_ok());
    description(layout, layout.plane_axis().filter(|_| fits).ok_or_else(|| pages::unfit(layout))?)
        .map(drop)
}

fn description(layout: &Layout, plane: usize) -> io::Result<Option<String>> {
    (layout.metadata.is_ome || plane > 0).then(|| pages::describe(layout, plane)).transpose()
}

fn compression(layout: &Layout) -> Compression {
    layout.compression.unwrap_or(Compression::Deflate)
}

/// Floats have none, since some readers lack the predictor for them.
fn has_predictor(layout: &Layout) -> bool {
    layout.element.is_integer()
        && layout.element.bits() <= 32
        && compression(layout) != Compression::None
}

pub(crate) fn encode(layout: &Layout, mut chunk: Vec<u8>) -> io::Result<Vec<u8>> {
    if let Some(plane) = layout.plane_axis().filter(|_| has_predictor(layout)) {
        let (samples, width) = (layout.samples(), element_bytes(layout.element));
        let rows = chunk.chunks_exact_mut(layout.chunk[plane + 1] * samples * width);
        rows.for_each(|row| codec::predict(row, samples, width, true));
    }
    compress(compression(layout), chunk)
}

pub(crate) fn write(
    layout: &Layout,
    chunks: &mut Spooled,
    file: impl Write + Seek,
) -> io::Result<()> {
    let plane = layout.plane_axis().ok_or_else(|| pages::unfit(layout))?;
    let count = |axis: usize| layout.shape[axis].div_ceil(layout.chunk[axis]);
    let (pages, tiles) = (layout.shape[..plane].iter().product(), count(plane) * count(plane + 1));
    let file_writer =
        FileWriter { layout, plane, pages, tiles, description: description(layout, plane)? };
    let overhead = (1 << 24) + pages as u64 * (PAGE_OVERHEAD + tiles as u64 * CHUNK_OVERHEAD);
    let outcome = match chunks.total_bytes() + overhead > u32::MAX.into() {
        true => TiffEncoder::new_big(file).and_then(|it| file_writer.write(it, chunks)),
        false => TiffEncoder::new(file).and_then(|it| file_writer.write(it, chunks)),
    };
    outcome.map_err(|cause| match cause {
        TiffError::IoError(cause) => cause,
        other => io::Error::other(other),
    })
}

struct FileWriter<'a> {
    layout: &'a Layout,
    plane: usize,
    pages: usize,
    /// In each page.
    tiles: usize,
    description: Option<String>,
}

impl FileWriter<'_> {
    fn write<W: Write + Seek, K: TiffKind>(
        &self,
        mut encoder: TiffEncoder<W, K>,
        chunks: &mut Spooled,
    ) -> TiffResult<()> {
        for page in 0..self.pages {
            let mut tags = encoder.image_directory()?;
            let (mut offsets, mut lengths) = (Vec::new(), Vec::new());
            for number in page * self.tiles..(page + 1) * self.tiles {
                let chunk = chunks.chunk(number)?;
                offsets.push(K::convert_offset(tags.write_data(&chunk[..])?)?);
                lengths.push(K::convert_offset(chunk.len() as u64)?);
                // What follows must begin on a word.
                tags.write_data(&[0_u8][..chunk.len() % 2])?;
            }
            tags.write_tag(Tag::TileOffsets, K::convert_slice(&offsets))?;
            tags.write_tag(Tag::TileByteCounts, K::convert_slice(&lengths))?;
            self.write_storage(&mut tags)?;
            geo::write(&self.layout.metadata.place, &mut tags)?;
            if let Some(value) = self.layout.metadata.no_data {
                write_text(
                    &mut tags,
                    Tag::GdalNodata,
                    format!("{value:?}").trim_end_matches(".0").to_lowercase().as_bytes(),
                )?;
            }
            if let Some(description) = self.description.as_ref().filter(|_| page == 0) {
                write_text(&mut tags, Tag::ImageDescription, description.as_bytes())?;
            }
            tags.finish()?;
        }
        Ok(())
    }

    fn write_storage<W: Write + Seek, K: TiffKind>(
        &self,
        tags: &mut DirectoryEncoder<'_, W, K>,
    ) -> TiffResult<()> {
        use ElementType::{U8, U16, U32, U64};
        let (Layout { element, shape, chunk, metadata, .. }, samples) =
            (self.layout, self.layout.samples());
        let is_rgb = metadata.colour == Colour::Rgb && samples == 3;
        let format: u16 = match element {
            U8 | U16 | U32 | U64 => 1,
            _ if element.is_integer() => 2,
            _ => 3,
        };
        let method = match compression(self.layout) {
            Compression::None => codec::UNCOMPRESSED,
            Compression::Deflate => codec::DEFLATE,
            Compression::Lzw => codec::LZW,
            Compression::Zstd => codec::ZSTD,
        };
        tags.write_tag(Tag::ImageLength, shape[self.plane] as u32)?;
        tags.write_tag(Tag::ImageWidth, shape[self.plane + 1] as u32)?;
        tags.write_tag(Tag::TileLength, chunk[self.plane] as u32)?;
        tags.write_tag(Tag::TileWidth, chunk[self.plane + 1] as u32)?;
        tags.write_tag(Tag::SamplesPerPixel, samples as u16)?;
        tags.write_tag(Tag::BitsPerSample, &vec![element.bits() as u16; samples][..])?;
        tags.write_tag(Tag::SampleFormat, &vec![format; samples][..])?;
        tags.write_tag(Tag::PlanarConfiguration, 1_u16)?;
        tags.write_tag(Tag::PhotometricInterpretation, if is_rgb { 2_u16 } else { 1 })?;
        tags.write_tag(Tag::Compression, method)?;
        if samples > 1 && !is_rgb {
            tags.write_tag(Tag::ExtraSamples, &vec![0_u16; samples - 1][..])?;
        }
        if has_predictor(self.layout) {
            tags.write_tag(Tag::Predictor, codec::HORIZONTAL_PREDICTOR)?;
        }
        Ok(())
    }
}

/// Unlike the encoder's own strings, this takes UTF-8, as OME-TIFF needs.
pub(super) fn write_text<W: Write + Seek, K: TiffKind>(
    tags: &mut DirectoryEncoder<'_, W, K>,
    tag: Tag,
    text: &[u8],
) -> TiffResult<()> {
    let text = [text.strip_suffix(&[0]).unwrap_or(text), &[0]].concat();
    let mut directory = Directory::empty();
    directory.extend([(tag, tags.write_entry_bytes(Type::ASCII, &text)?)]);
    tags.extend_from(&directory);
    let is_inline = text.len() <= size_of::<K::OffsetType>();
    tags.write_data(&[0_u8][..if is_inline { 0 } else { text.len() % 2 }]).map(drop)
}
