//! PNG and JPEG images, which are whole in memory.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bayplan_tensor::ElementType;
use bayplan_tensor::files::image::read_upright;
use bayplan_tensor::shape::{self, element_bytes};
use bytesize::ByteSize;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::metadata::Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageReader};
use parking_lot::Mutex;

use crate::{Array, Colour, Format, Layout, Metadata, Opened, boxes, invalid};

/// What the decoders allow.
const MAX_BYTES: usize = 512 << 20;
const JPEG_QUALITY: u8 = 95;

#[derive(Debug)]
struct Picture {
    path: PathBuf,
    element: ElementType,
    shape: [usize; 3],
    /// From the first read on, so that the memory limit is checked before.
    decoded: Mutex<Option<DynamicImage>>,
}

pub(crate) fn open(path: &Path) -> io::Result<Opened> {
    let damaged = |cause| invalid(format!("not a valid PNG or JPEG image: {cause}"));
    let reader = ImageReader::new(BufReader::new(File::open(path)?)).with_guessed_format()?;
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let bytes = usize::try_from(decoder.total_bytes()).unwrap_or(usize::MAX);
    check_bytes(bytes)?;
    let (colour, (width, height)) = (decoder.color_type(), decoder.dimensions());
    let mut shape = [height as usize, width as usize, colour.channel_count().into()];
    let orientation = decoder.orientation().map_err(damaged)?;
    let is_turned = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
    if is_turned {
        shape.swap(0, 1);
    }
    let is_wide = colour.bytes_per_pixel() > colour.channel_count();
    let element = if is_wide { ElementType::U16 } else { ElementType::U8 };
    let mut metadata = Metadata::with_names(["y", "x", "c"]);
    metadata.colour = match (colour.has_alpha(), colour.has_color()) {
        (true, _) => Colour::Transparent,
        (false, true) => Colour::Rgb,
        (false, false) => Colour::Bands,
    };
    let held_bytes = bytes * (1 + usize::from(is_turned)) + path.metadata()?.len() as usize;
    let picture = Picture { path: path.to_owned(), element, shape, decoded: Mutex::new(None) };
    Ok(Opened { array: Arc::new(picture), metadata, held_bytes })
}

fn check_bytes(bytes: usize) -> io::Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(invalid(format!(
        "its pixels take {}, and those of a PNG or JPEG image may take 512 MiB\n\
         help: TIFF and Zarr have no such limit",
        ByteSize(bytes as u64)
    )))
}

impl Array for Picture {
    fn element_type(&self) -> ElementType {
        self.element
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        let mut decoded = self.decoded.lock();
        let image = match &mut *decoded {
            Some(image) => image,
            empty => empty.insert(read_upright(File::open(&self.path)?)?),
        };
        shape::check_byte_count(self.element, &self.shape, image.as_bytes().len())
            .map_err(invalid)?;
        let source = (image.as_bytes(), &shape::whole(&self.shape)[..]);
        boxes::copy(part, element_bytes(self.element), source, (bytes, part));
        Ok(())
    }
}

/// Refuses a result that `format` cannot hold. Its axes are rows, columns and perhaps channels.
pub(crate) fn colour_type(format: Format, layout: &Layout) -> io::Result<ExtendedColorType> {
    use ExtendedColorType::{L8, L16, Rgb8, Rgb16, Rgba8, Rgba16};
    let (element, shape, is_png) = (layout.element, &layout.shape[..], format == Format::Png);
    check_bytes(shape::byte_len(element, shape).map_err(invalid)?)?;
    if !is_png && shape.iter().any(|&len| len > u16::MAX.into()) {
        return Err(invalid("a side of a JPEG image has up to 65,535 pixels"));
    }
    match (element, layout.samples()) {
        _ if layout.plane_axis() != Some(0) => None,
        (ElementType::U8, 1) => Some(L8),
        (ElementType::U8, 3) => Some(Rgb8),
        (ElementType::U8, 4) if is_png => Some(Rgba8),
        (ElementType::U16, 1) if is_png => Some(L16),
        (ElementType::U16, 3) if is_png => Some(Rgb16),
        (ElementType::U16, 4) if is_png => Some(Rgba16),
        _ => None,
    }
    .ok_or_else(|| {
        let holds =
            if is_png { "1, 3 or 4 channels of u8 or u16" } else { "1 or 3 channels of u8" };
        invalid(format!(
            "the result is {element}{shape:?}, and this format holds one image with {holds}\n\
             help: write classes, or a TIFF or Zarr"
        ))
    })
}

pub(crate) fn write(
    format: Format,
    layout: &Layout,
    pixels: &[u8],
    file: impl Write,
) -> io::Result<()> {
    let (colour, height, width) =
        (colour_type(format, layout)?, layout.shape[0] as u32, layout.shape[1] as u32);
    match format {
        Format::Png => PngEncoder::new(file).write_image(pixels, width, height, colour),
        _ => JpegEncoder::new_with_quality(file, JPEG_QUALITY)
            .write_image(pixels, width, height, colour),
    }
    .map_err(io::Error::other)
}
