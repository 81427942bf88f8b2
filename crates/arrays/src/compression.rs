//! Compressing a chunk. The levels are the fastest, since a model should not wait for its output.

use std::io::{self, Write};

use flate2::write::{GzEncoder, ZlibEncoder};

use crate::Compression;

/// The lowest level that fits Huffman codes to the data. Level 1 makes floats larger.
const DEFLATE_LEVEL: flate2::Compression = flate2::Compression::new(2);
pub(crate) const ZSTD_LEVEL: i32 = 1;

/// Deflated bytes get zlib's frame.
pub(crate) fn compress(compression: Compression, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    match compression {
        Compression::None => Ok(bytes),
        Compression::Deflate => {
            let mut encoder = ZlibEncoder::new(Vec::new(), DEFLATE_LEVEL);
            encoder.write_all(&bytes).and_then(|()| encoder.finish())
        }
        Compression::Lzw => weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8)
            .encode(&bytes)
            .map_err(io::Error::other),
        Compression::Zstd => {
            let mut encoder = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
            encoder.include_checksum(true).and_then(|()| encoder.compress(&bytes))
        }
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), DEFLATE_LEVEL);
    encoder.write_all(bytes).and_then(|()| encoder.finish())
}

pub(crate) fn deflate_level() -> u32 {
    DEFLATE_LEVEL.level()
}
