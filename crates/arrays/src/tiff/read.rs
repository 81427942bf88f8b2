//! A TIFF file as one array. Its axes are those of its pages, then rows and columns, with the samples
//! before or after those as the file has them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::shape::{self, element_bytes};
use parking_lot::Mutex;
use tiff::decoder::Decoder;
use tiff::tags::{ByteOrder, Tag};

use super::codec::{self, Codec};
use super::tags::{Tags, damaged};
use super::{geo, pages};
use crate::format::chunk_bytes;
use crate::{Array, Axis, Colour, Metadata, Opened, invalid};

/// A strip that is not compressed is read in chunks of about this size.
const SLICE_BYTES: usize = 64 << 10;
/// The bits of `NewSubfileType` for an overview and for a mask.
const NOT_A_PAGE: usize = 0b101;
const RGB: usize = 2;
const YCBCR: usize = 6;

/// What all pages have in common.
#[derive(Clone, Debug, PartialEq)]
struct Geometry {
    rows: usize,
    columns: usize,
    /// The samples of a pixel, if each has chunks of its own, and otherwise 1.
    planes: usize,
    chunk_rows: usize,
    codec: Codec,
}

#[derive(Debug)]
struct Page {
    offsets: Vec<u64>,
    lengths: Vec<u64>,
    jpeg_tables: Vec<u8>,
}

#[derive(Debug)]
struct TiffFile {
    file: Mutex<File>,
    file_len: u64,
    geometry: Geometry,
    /// In the array's order.
    pages: Vec<Page>,
    page_axes: usize,
    shape: Vec<usize>,
    chunk: Vec<usize>,
    /// The element that stands in a chunk that the file leaves out.
    fill: Vec<u8>,
}

pub(crate) fn open(path: &Path) -> io::Result<Opened> {
    let mut decoder = Decoder::new(BufReader::new(File::open(path)?)).map_err(damaged)?;
    let is_big_endian = decoder.byte_order() == ByteOrder::BigEndian;
    let mut tags = Tags(decoder.image_ifd());
    let geometry = Geometry::read(&mut tags, is_big_endian)?;
    let Geometry { rows, columns, planes, chunk_rows, ref codec } = geometry;
    let (element, samples) = (codec.element, codec.samples);
    let description = tags.text(Tag::ImageDescription)?;
    let is_rgb = matches!(tags.integer(Tag::PhotometricInterpretation, 1)?, RGB | YCBCR);
    let mut metadata = Metadata {
        colour: if is_rgb && planes * samples == 3 { Colour::Rgb } else { Colour::Bands },
        no_data: tags.text(Tag::GdalNodata)?.trim().parse().ok(),
        place: geo::read(&mut tags)?,
        ..Metadata::default()
    };

    let slice_rows = (SLICE_BYTES / codec.row_bytes().max(1)).max(1);
    let is_sliced = codec.compression == codec::UNCOMPRESSED && chunk_rows > slice_rows;
    let is_one_strip = chunk_rows >= rows;
    let read_rows = match is_sliced {
        // A slice must not straddle two chunks.
        true => {
            (1..=slice_rows).rfind(|it| is_one_strip || chunk_rows.is_multiple_of(*it)).unwrap_or(1)
        }
        false => chunk_rows,
    };
    let decoded_bytes = chunk_bytes(element, &[read_rows, codec.columns, samples])?;

    let mut found = read_pages(&mut decoder, &geometry)?;
    let stack = pages::read(&description, planes * samples, &found, &metadata.place)?;
    let page = |&number: &usize| {
        let missing = || {
            invalid(format!(
                "its description names page {number}, which is missing or unlike the first"
            ))
        };
        found.get_mut(number).and_then(Option::take).ok_or_else(missing)
    };
    let pages = stack.pages.iter().map(page).collect::<io::Result<Vec<_>>>()?;

    let mut axes: Vec<_> = stack.axes.into_iter().map(|(axis, len)| (axis, len, 1)).collect();
    let (page_axes, [y, x]) = (axes.len(), stack.plane);
    axes.extend((planes > 1).then(|| (Axis::named("c"), planes, 1)));
    axes.extend([(y, rows, read_rows), (x, columns, codec.columns)]);
    axes.extend((samples > 1).then(|| (Axis::named("c"), samples, samples)));
    let (shape, chunk): (Vec<_>, _) = axes.iter().map(|&(_, len, chunk)| (len, chunk)).unzip();
    shape::byte_len(element, &shape).map_err(invalid)?;
    metadata.axes = axes.into_iter().map(|(axis, ..)| axis).collect();
    metadata.is_ome = stack.is_ome;

    let fill = scalar::collect(element, &[1], [Scalar::Float(metadata.no_data.unwrap_or(0.0))]);
    let fill = fill.map_err(invalid)?.view().as_bytes().to_vec();
    let index_bytes: usize = pages.iter().map(|page| 2 * size_of_val(&page.offsets[..])).sum();
    let file = File::open(path)?;
    let (file_len, file) = (file.metadata()?.len(), Mutex::new(file));
    let array =
        Arc::new(TiffFile { file, file_len, geometry, pages, page_axes, shape, chunk, fill });
    // One chunk as it is stored, and as it is decoded.
    Ok(Opened { array, metadata, held_bytes: index_bytes + 2 * decoded_bytes })
}

/// One for each directory, which is `None` for an overview, a mask, or another kind of image.
fn read_pages(
    decoder: &mut Decoder<BufReader<File>>,
    geometry: &Geometry,
) -> io::Result<Vec<Option<Page>>> {
    let (mut pages, mut seen, mut next) = (Vec::new(), HashSet::new(), decoder.ifd_pointer());
    while let Some(pointer) = next.filter(|pointer| seen.insert(pointer.0)) {
        let directory = decoder.read_directory(pointer).map_err(damaged)?;
        let mut tags = Tags(decoder.read_directory_tags(&directory));
        let is_page = pages.is_empty()
            || tags.integer(Tag::NewSubfileType, 0)? & NOT_A_PAGE == 0
                && tags.integer(Tag::ImageLength, 0)? == geometry.rows
                && tags.integer(Tag::ImageWidth, 0)? == geometry.columns;
        if is_page && Geometry::read(&mut tags, geometry.codec.is_big_endian)? != *geometry {
            return Err(invalid(format!("page {} is not stored like the first", pages.len())));
        }
        pages.push(is_page.then(|| Page::read(&mut tags, geometry)).transpose()?);
        next = directory.next();
    }
    Ok(pages)
}

impl Geometry {
    fn read(tags: &mut Tags<'_>, is_big_endian: bool) -> io::Result<Self> {
        use ElementType::{F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
        let (rows, columns) =
            (tags.integer(Tag::ImageLength, 0)?, tags.integer(Tag::ImageWidth, 0)?);
        let (format, bits) =
            (tags.integer(Tag::SampleFormat, 1)?, tags.integer(Tag::BitsPerSample, 1)?);
        let types: &[_] = match format {
            1 | 4 => &[U8, U16, U32, U64],
            2 => &[I8, I16, I32, I64],
            3 => &[F16, F32, F64],
            _ => &[],
        };
        let element = *types.iter().find(|it| it.bits() == bits).ok_or_else(|| {
            invalid(format!(
                "its samples have {bits} bits and format {format}: expected integers or floats of 8, 16, 32 or 64 bits"
            ))
        })?;
        let all_samples = tags.integer(Tag::SamplesPerPixel, 1)?;
        let is_planar = tags.integer(Tag::PlanarConfiguration, 1)? == 2;
        let (planes, samples) = if is_planar { (all_samples, 1) } else { (1, all_samples) };
        let strip_rows = tags.integer(Tag::RowsPerStrip, rows)?.min(rows);
        let codec = Codec {
            element,
            columns: tags.integer(Tag::TileWidth, columns)?,
            samples,
            compression: tags.integer(Tag::Compression, 1)? as u16,
            predictor: tags.integer(Tag::Predictor, 1)? as u16,
            is_big_endian,
            is_ycbcr: tags.integer(Tag::PhotometricInterpretation, 1)? == YCBCR,
        };
        codec.check()?;
        chunk_bytes(element, &[1, codec.columns, samples])?;
        if tags.integer(Tag::FillOrder, 1)? != 1 {
            return Err(invalid("its bits are in reverse order"));
        }
        Ok(Self {
            rows,
            columns,
            planes,
            chunk_rows: tags.integer(Tag::TileLength, strip_rows)?,
            codec,
        })
    }

    /// The chunks down and across one plane.
    fn grid(&self) -> [usize; 2] {
        [self.rows.div_ceil(self.chunk_rows), self.columns.div_ceil(self.codec.columns)]
    }
}

impl Page {
    fn read(tags: &mut Tags<'_>, geometry: &Geometry) -> io::Result<Self> {
        let offsets =
            [tags.integers(Tag::TileOffsets)?, tags.integers(Tag::StripOffsets)?].concat();
        let lengths =
            [tags.integers(Tag::TileByteCounts)?, tags.integers(Tag::StripByteCounts)?].concat();
        let count = geometry.grid().into_iter().fold(geometry.planes, usize::saturating_mul);
        if (offsets.len(), lengths.len()) != (count, count) {
            return Err(invalid(format!(
                "a page lists {} chunks, and needs {count}",
                offsets.len()
            )));
        }
        Ok(Self { offsets, lengths, jpeg_tables: tags.bytes(Tag::JPEGTables)? })
    }
}

impl Array for TiffFile {
    fn element_type(&self) -> ElementType {
        self.geometry.codec.element
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.chunk)
    }

    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        let Geometry { planes, chunk_rows, codec, .. } = &self.geometry;
        let (outer, inner) = part.split_at(self.page_axes);
        let page = outer.iter().zip(&self.shape).fold(0, |page, (at, len)| page * len + at.start);
        let (plane, inner) = if *planes > 1 { (inner[0].start, &inner[1..]) } else { (0, inner) };
        let ([down, across], rows, columns) = (self.geometry.grid(), &inner[0], &inner[1]);
        let number =
            (plane * down + rows.start / chunk_rows) * across + columns.start / codec.columns;
        let decoded = self.decode(&self.pages[page], number, rows).map_err(|cause| {
            let page = if self.pages.len() > 1 { format!(" of page {page}") } else { String::new() };
            invalid(format!(
                "chunk {number}{page}, with rows {rows:?} and columns {columns:?}, is damaged: {cause}"
            ))
        })?;
        let len = columns.len() * codec.samples * element_bytes(codec.element);
        for (to, from) in bytes.chunks_exact_mut(len).zip(decoded.chunks_exact(codec.row_bytes())) {
            to.copy_from_slice(&from[..len]);
        }
        Ok(())
    }
}

impl TiffFile {
    fn decode(&self, page: &Page, number: usize, rows: &Range<usize>) -> io::Result<Vec<u8>> {
        let Geometry { chunk_rows, codec, .. } = &self.geometry;
        let (mut offset, mut len) = (page.offsets[number], page.lengths[number]);
        if (offset, len) == (0, 0) {
            return Ok(self.fill.repeat(rows.len() * codec.row_bytes() / self.fill.len()));
        }
        if offset.saturating_add(len) > self.file_len {
            return Err(invalid("the file is cut short"));
        }
        let row_bytes = codec.row_bytes() as u64;
        if codec.compression == codec::UNCOMPRESSED {
            let skipped = ((rows.start % chunk_rows) as u64 * row_bytes).min(len);
            (offset, len) = (offset + skipped, (len - skipped).min(rows.len() as u64 * row_bytes));
        } else {
            // No compression makes a chunk so much larger, so a false length allocates little.
            len = len.min(2 * *chunk_rows as u64 * row_bytes + (1 << 16));
        }
        let mut stored = vec![0; len as usize];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut stored)?;
        codec.decode(stored, rows.len(), &page.jpeg_tables)
    }
}
