//! The compressions and predictors of a chunk.

use std::io::{self, Read};

use bayplan_tensor::ElementType;
use bayplan_tensor::files::jpeg;
use bayplan_tensor::shape::element_bytes;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::invalid;

pub(super) const UNCOMPRESSED: u16 = 1;
pub(super) const LZW: u16 = 5;
pub(super) const JPEG: u16 = 7;
pub(super) const DEFLATE: u16 = 8;
const PACK_BITS: u16 = 32773;
const OLD_DEFLATE: u16 = 32946;
pub(super) const ZSTD: u16 = 50000;

pub(super) const NO_PREDICTOR: u16 = 1;
pub(super) const HORIZONTAL_PREDICTOR: u16 = 2;
const FLOAT_PREDICTOR: u16 = 3;

/// How the rows of a chunk are stored.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Codec {
    pub element: ElementType,
    /// The pixels in a row, and the samples in each.
    pub columns: usize,
    pub samples: usize,
    pub compression: u16,
    pub predictor: u16,
    pub is_big_endian: bool,
    pub is_ycbcr: bool,
}

impl Codec {
    pub fn check(&self) -> io::Result<()> {
        let Self { compression, predictor, .. } = *self;
        Err(invalid(match compression {
            JPEG if self.element != ElementType::U8 => {
                "its JPEG chunks are not of 8 bits".to_owned()
            }
            JPEG => return Ok(()),
            UNCOMPRESSED | LZW | DEFLATE | OLD_DEFLATE | PACK_BITS | ZSTD => match predictor {
                _ if self.is_ycbcr => "YCbCr is read only from JPEG chunks".to_owned(),
                NO_PREDICTOR..=FLOAT_PREDICTOR => return Ok(()),
                _ => format!("it has predictor {predictor}: expected 1, 2 or 3"),
            },
            _ => format!(
                "it has compression {compression}: expected none, LZW, Deflate, Zstandard, PackBits or JPEG"
            ),
        }))
    }

    pub fn row_bytes(&self) -> usize {
        self.columns * self.samples * element_bytes(self.element)
    }

    /// The first `rows` of a chunk.
    pub fn decode(
        &self,
        mut stored: Vec<u8>,
        rows: usize,
        jpeg_tables: &[u8],
    ) -> io::Result<Vec<u8>> {
        let len = rows * self.row_bytes();
        let mut bytes = match self.compression {
            UNCOMPRESSED => std::mem::take(&mut stored),
            LZW => decode_lzw(&stored, len)?,
            DEFLATE | OLD_DEFLATE => take(flate2::bufread::ZlibDecoder::new(&stored[..]), len)?,
            ZSTD => take(zstd::Decoder::with_buffer(&stored[..])?.single_frame(), len)?,
            PACK_BITS => unpack_bits(&stored, len),
            _ => self.decode_jpeg(&stored, rows, jpeg_tables)?,
        };
        if bytes.len() < len {
            return Err(invalid(format!("it gives {} bytes of {len}", bytes.len())));
        }
        bytes.truncate(len);
        // As in libtiff, the other compressions know no predictor.
        let is_predicted = matches!(self.compression, LZW | DEFLATE | OLD_DEFLATE | ZSTD);
        let (width, mut scratch) = (element_bytes(self.element), Vec::new());
        for row in bytes.chunks_exact_mut(self.row_bytes()) {
            if is_predicted && self.predictor == FLOAT_PREDICTOR {
                undo_float_predictor(row, self.samples, width, &mut scratch);
                continue;
            }
            if self.is_big_endian && width > 1 {
                row.chunks_exact_mut(width).for_each(<[u8]>::reverse);
            }
            if is_predicted && self.predictor == HORIZONTAL_PREDICTOR {
                predict(row, self.samples, width, false);
            }
        }
        Ok(bytes)
    }

    fn decode_jpeg(&self, stored: &[u8], rows: usize, tables: &[u8]) -> io::Result<Vec<u8>> {
        /// Encoders may fill a chunk up to whole blocks.
        const MAX_BLOCK: usize = 32;

        // The tables are a stream of their own, whose end marker and the chunk's start marker go.
        let stream = match (tables.len().checked_sub(2), stored.get(2..)) {
            (Some(end), Some(rest)) => [&tables[..end], rest].concat(),
            _ => stored.to_vec(),
        };
        if jpeg::is_cut_short(&stream) {
            return Err(invalid("its JPEG data is cut short"));
        }
        let options = DecoderOptions::default()
            .set_strict_mode(true)
            .set_max_width(self.columns + MAX_BLOCK)
            .set_max_height(u16::MAX.into());
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&stream), options);
        decoder.decode_headers().map_err(invalid)?;
        // Only TIFF's own tag says whether the samples are YCbCr.
        let own = decoder.input_colorspace().unwrap_or(ColorSpace::RGB);
        let wanted = if self.is_ycbcr { ColorSpace::RGB } else { own };
        let (columns, height) = decoder.dimensions().unwrap_or_default();
        if wanted.num_components() != self.samples || columns < self.columns || height < rows {
            return Err(invalid("its JPEG image is not of the chunk's shape"));
        }
        decoder.set_options(options.jpeg_set_out_colorspace(wanted));
        let pixels = decoder.decode().map_err(invalid)?;
        let lines = pixels.chunks_exact(columns * self.samples).take(rows);
        Ok(lines.flat_map(|line| &line[..self.row_bytes()]).copied().collect())
    }
}

/// Up to `len` bytes. Asking for one more lets a stream that ends there test its checksum.
fn take(stream: impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len + 1)?;
    stream.take(len as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn decode_lzw(mut stored: &[u8], len: usize) -> io::Result<Vec<u8>> {
    let configuration =
        weezl::decode::Configuration::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
    let mut decoder = configuration.with_yield_on_full_buffer(true).build();
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while filled < len {
        let step = decoder.decode_bytes(stored, &mut bytes[filled..]);
        (stored, filled) = (&stored[step.consumed_in..], filled + step.consumed_out);
        if !matches!(step.status.map_err(invalid)?, weezl::LzwStatus::Ok) {
            break;
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

fn unpack_bits(mut stored: &[u8], len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < len
        && let [head, rest @ ..] = stored
    {
        let (count, repeats) = match *head {
            0..=127 => (usize::from(*head) + 1, 1),
            128 => (0, 0),
            _ => (1, 257 - usize::from(*head)),
        };
        let Some((run, rest)) = rest.split_at_checked(count) else { break };
        (0..repeats).for_each(|_| bytes.extend_from_slice(run));
        stored = rest;
    }
    bytes
}

/// Replaces each sample of a row with its difference from the pixel before, or undoes that.
pub(super) fn predict(row: &mut [u8], samples: usize, width: usize, is_encoding: bool) {
    fn run<const W: usize>(row: &mut [u8], samples: usize, is_encoding: bool) {
        let row = row.as_chunks_mut::<W>().0;
        let widen = |bytes: [u8; W]| {
            let mut wide = [0; 8];
            wide[..W].copy_from_slice(&bytes);
            u64::from_le_bytes(wide)
        };
        let places = samples..row.len();
        let mut update = |at: usize, combine: fn(u64, u64) -> u64| {
            let value = combine(widen(row[at]), widen(row[at - samples]));
            row[at].copy_from_slice(&value.to_le_bytes()[..W]);
        };
        if is_encoding {
            places.rev().for_each(|at| update(at, u64::wrapping_sub));
        } else {
            places.for_each(|at| update(at, u64::wrapping_add));
        }
    }
    match width {
        1 => run::<1>(row, samples, is_encoding),
        2 => run::<2>(row, samples, is_encoding),
        4 => run::<4>(row, samples, is_encoding),
        _ => run::<8>(row, samples, is_encoding),
    }
}

/// The row holds the highest bytes of all samples, then the next and so on, as differences.
fn undo_float_predictor(row: &mut [u8], samples: usize, width: usize, planes: &mut Vec<u8>) {
    predict(row, samples, 1, false);
    planes.clear();
    planes.extend_from_slice(row);
    for (byte, plane) in planes.chunks_exact(row.len() / width).rev().enumerate() {
        row[byte..].iter_mut().step_by(width).zip(plane).for_each(|(to, from)| *to = *from);
    }
}
