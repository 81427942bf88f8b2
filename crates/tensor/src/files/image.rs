//! PNG and JPEG images as model inputs.

use std::io::{self, Cursor, Read};

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Rgb, Rgb32FImage};

use super::{invalid, jpeg};
use crate::scalar::{self, Scalar};
use crate::{ElementType, Tensor};

/// The longest side that an image can be resized to.
const MAX_SIDE: usize = 1 << 14;

/// How an image is resized and normalised. By default it is neither.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImageOptions {
    size: Option<[Option<usize>; 2]>,
    crops: bool,
    normalization: Option<[[f64; 3]; 2]>,
}

impl ImageOptions {
    /// Leaves the image as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Resizes the image, with a bilinear filter that smooths when it shrinks.
    pub fn resize(mut self, width: usize, height: usize) -> Self {
        self.size = Some([Some(height), Some(width)]);
        self
    }

    /// Resizes the image to the input's height and width. At least one of them must be fixed.
    pub fn resize_to_input(mut self) -> Self {
        self.size = Some([None; 2]);
        self
    }

    /// Sets whether resizing keeps the image's proportions, and cuts off what is over at both ends.
    pub fn crop(mut self, crops: bool) -> Self {
        self.crops = crops;
        self
    }

    /// Makes each level `(level - mean) / deviation`, with levels from 0 to 1, for red, green and
    /// blue. The input must be of floats, and for a grey one the three must be equal.
    pub fn normalize(mut self, mean: [f64; 3], deviation: [f64; 3]) -> Self {
        self.normalization = Some([mean, deviation]);
        self
    }

    /// The mean and deviation that take a level to an element.
    fn scaling(&self, element: ElementType, channels: usize) -> io::Result<[[f64; 3]; 2]> {
        let fault = match self.normalization {
            None if element.is_float() => return Ok([[0.0; 3], [1.0; 3]]),
            None if element == ElementType::U8 => return Ok([[0.0; 3], [1.0 / 255.0; 3]]),
            None => format!("an image needs a float or u8 input, not {element}"),
            _ if !element.is_float() => format!("normalising needs a float input, not {element}"),
            Some(both @ [_, deviation])
                if deviation.contains(&0.0)
                    || !both.as_flattened().iter().all(|x| x.is_finite()) =>
            {
                "the mean and deviation must be finite, and no deviation can be 0".to_owned()
            }
            Some(both) if channels == 1 && both.iter().any(|it| *it != [it[0]; 3]) => {
                "a grey input takes one mean and one deviation".to_owned()
            }
            Some(both) => return Ok(both),
        };
        Err(invalid(fault))
    }

    /// `wanted` is the input's height and width.
    fn resized(&self, image: Rgb32FImage, wanted: &[Option<usize>]) -> io::Result<Rgb32FImage> {
        let Some(size) = self.size else { return Ok(image) };
        if size == [None; 2] && wanted[..2] == [None; 2] {
            return Err(invalid("the input's height and width are free, so resizing needs a size"));
        }
        let own = [image.height(), image.width()].map(|side| side as usize);
        let [height, width] = [0, 1].map(|at| size[at].or(wanted[at]).unwrap_or(own[at]));
        if ![height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(invalid(format!(
                "an image cannot be resized to {width}x{height}: sides run from 1 to {MAX_SIDE}"
            )));
        }
        let mut image = DynamicImage::from(image);
        if self.crops {
            let kept_height = (own[1] * height / width).clamp(1, own[0]);
            let kept_width = (own[0] * width / height).clamp(1, own[1]);
            let (left, top) = ((own[1] - kept_width) / 2, (own[0] - kept_height) / 2);
            image = image.crop_imm(left as u32, top as u32, kept_width as u32, kept_height as u32);
        }
        Ok(image.resize_exact(width as u32, height as u32, FilterType::Triangle).into_rgb32f())
    }
}

/// Reads an image for an input of the given type, whose free axes are `None`.
///
/// The input's shape says whether it wants grey or RGB, and channels first or last. Floats run from
/// 0 to 1 and `u8` from 0 to 255. Transparent parts are laid over white.
pub fn read(
    reader: impl Read,
    element: ElementType,
    wanted: &[Option<usize>],
    options: &ImageOptions,
) -> io::Result<Tensor> {
    let (channel_axis, channels) = find_channels(wanted).ok_or_else(|| {
        invalid("an image needs an input of 3 or 4 axes with 1 or 3 channels, first or last")
    })?;
    let channels_last = channel_axis == wanted.len() - 1;
    let [mean, deviation] = options.scaling(element, channels)?;
    let image = read_upright(reader)?;
    let sides = &wanted[wanted.len() - 2 - usize::from(channels_last)..];
    let image = options.resized(over_white(image), sides)?;
    let (pixels, _) = image.as_chunks::<3>();

    let mut shape = vec![1; wanted.len() - 3];
    shape.extend([image.height() as usize, image.width() as usize]);
    shape.insert(channel_axis, channels);
    let values = (0..pixels.len() * channels).map(|index| {
        let (pixel, channel) = if channels_last {
            (index / channels, index % channels)
        } else {
            (index % pixels.len(), index / pixels.len())
        };
        let colour = pixels[pixel].map(f64::from);
        let level = if channels == 3 { colour[channel] } else { grey(colour) };
        let value = (level - mean[channel]) / deviation[channel];
        Scalar::Float(if element.is_float() { value } else { value.round() })
    });
    scalar::collect(element, &shape, values).map_err(invalid)
}

/// Reads an image's own samples, turned as its orientation tag says.
pub fn read_upright(mut reader: impl Read) -> io::Result<DynamicImage> {
    let mut file = Vec::new();
    reader.read_to_end(&mut file)?;
    let image = decode(&file)
        .map_err(|error| invalid(format!("not a valid PNG or JPEG image: {error}")))?;
    if matches!(image::guess_format(&file), Ok(ImageFormat::Jpeg)) && jpeg::is_cut_short(&file) {
        return Err(invalid("the JPEG image is cut short"));
    }
    Ok(image)
}

fn decode(file: &[u8]) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(Cursor::new(file)).with_guessed_format()?.into_decoder()?;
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

fn over_white(image: DynamicImage) -> Rgb32FImage {
    if !image.has_alpha() {
        return image.into_rgb32f();
    }
    let image = image.into_rgba32f();
    Rgb32FImage::from_fn(image.width(), image.height(), |x, y| {
        let [colour @ .., alpha] = image[(x, y)].0;
        Rgb(colour.map(|level| level * alpha + (1.0 - alpha)))
    })
}

/// By ITU-R BT.601, as Pillow and OpenCV have it.
fn grey([red, green, blue]: [f64; 3]) -> f64 {
    0.299 * red + 0.587 * green + 0.114 * blue
}
