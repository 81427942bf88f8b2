//! Decodes an image in memory, to the very levels that ONNX's ImageDecoder asks for.

use image::{ImageFormat, RgbImage};
use libjpeg_turbo_rs::{Decoder, PixelFormat};

/// As many as fit the 512 MiB that the `image` crate allows the other formats.
const MAX_PIXELS: usize = (512 << 20) / 3;

/// `None` if `file` is damaged, too large, or in no format that is known.
pub fn decode(file: &[u8]) -> Option<RgbImage> {
    hayro_jpeg2000::integration::register_decoding_hook();
    if image::guess_format(file).is_ok_and(|it| it == ImageFormat::Jpeg) {
        return jpeg(file);
    }
    Some(image::load_from_memory(file).ok()?.into_rgb8())
}

/// The specification prescribes libjpeg-turbo's upsampling, which the `image` crate does not have.
fn jpeg(file: &[u8]) -> Option<RgbImage> {
    let mut decoder = Decoder::new(file).ok()?;
    decoder.set_max_pixels(MAX_PIXELS);
    decoder.set_output_format(PixelFormat::Rgb);
    let image = decoder.decode_image().ok()?;
    RgbImage::from_raw(image.width as u32, image.height as u32, image.data)
}
