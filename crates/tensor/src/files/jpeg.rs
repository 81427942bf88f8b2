//! Finds JPEG files that are cut short. The `image` crate makes up their missing rows.

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

/// Whether the file, or a scan in it, ends before the image does.
pub fn is_cut_short(file: &[u8]) -> bool {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let decoder = |is_strict| {
        JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(is_strict))
    };
    match decoder(true).decode() {
        Ok(_) => false,
        Err(DecodeErrors::FormatStatic(cause)) if cause.starts_with("Premature marker") => true,
        Err(cause) if cause.is_recoverable_eof() => true,
        // Strict mode also stops at harmless quirks of cameras, such as bytes between headers.
        // Incremental mode passes over those, and still reports the end of the data.
        Err(_) => {
            let mut lenient = decoder(false);
            lenient.set_incremental_mode(true);
            lenient.decode().is_err_and(|cause| cause.is_recoverable_eof())
        }
    }
}
