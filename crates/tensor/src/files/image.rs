//! PNG and JPEG images as model inputs.

use std::io::{self, BufRead, Seek};

use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Rgba};

use super::invalid;
use crate::scalar::{self, Scalar};
use crate::{ElementType, Tensor};

/// Reads an image for an input of the given type, whose free axes are `None`.
///
/// The input's shape says whether it wants grey or RGB, and channels first or last. Floats run from
/// 0 to 1 and `u8` from 0 to 255. Transparent parts are laid over white. Nothing is resized.
pub fn read(
    reader: impl BufRead + Seek,
    element: ElementType,
    wanted: &[Option<usize>],
) -> io::Result<Tensor> {
    let (channel_axis, channels) = find_channels(wanted).ok_or_else(|| {
        invalid("an image needs an input of 3 or 4 axes with 1 or 3 channels, first or last")
    })?;
    if !element.is_float() && element != ElementType::U8 {
        return Err(invalid(format!("an image needs a float or u8 input, not {element}")));
    }
    let image = decode(reader)
        .map_err(|error| invalid(format!("not a valid PNG or JPEG image: {error}")))?
        .into_rgba32f();
    let pixels: Vec<&Rgba<f32>> = image.pixels().collect();

    let mut shape = vec![1; wanted.len() - 3];
    shape.extend([image.height() as usize, image.width() as usize]);
    shape.insert(channel_axis, channels);
    let channels_last = channel_axis == wanted.len() - 1;
    let values = (0..pixels.len() * channels).map(|index| {
        let (pixel, channel) = if channels_last {
            (index / channels, index % channels)
        } else {
            (index % pixels.len(), index / pixels.len())
        };
        let level = level(pixels[pixel], (channels == 3).then_some(channel));
        Scalar::Float(if element.is_float() { level } else { (level * 255.0).round() })
    });
    scalar::collect(element, &shape, values).map_err(invalid)
}

fn decode(reader: impl BufRead + Seek) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(reader).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The channel axis and its length.
fn find_channels(shape: &[Option<usize>]) -> Option<(usize, usize)> {
    let first = matches!(shape.len(), 3 | 4).then(|| shape.len() - 3)?;
    [first, first + 2]
        .into_iter()
        .find_map(|axis| Some((axis, shape[axis].filter(|len| matches!(len, 1 | 3))?)))
}

/// One colour channel, or with `None` the grey level by ITU-R BT.601, as Pillow and OpenCV have it.
fn level(pixel: &Rgba<f32>, channel: Option<usize>) -> f64 {
    let [red, green, blue, alpha] = pixel.0.map(f64::from);
    let level = match channel {
        Some(channel) => [red, green, blue][channel],
        None => 0.299 * red + 0.587 * green + 0.114 * blue,
    };
    level * alpha + (1.0 - alpha)
}
