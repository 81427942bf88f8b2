//! How one output of a model lies in its file or array.

use std::ops::Range;

use bayplan_arrays::boxes::{self, Ranges, Strided, shape_of};
use bayplan_arrays::{Colour, Compression, Format, Layout};
use bayplan_tensor::shape::{self, Dims, element_bytes};

use super::Encoding;
use super::encoder::Encoder;
use super::order::Axes;
use super::sizes::Link;
use super::source::{Location, Piece, Source};
use crate::{ElementType, Error, Result, Tensor, TensorView};

/// A chunk has up to so many pixels and bytes, if the tiles allow.
const CHUNK_PIXELS: usize = 512 * 512;
const CHUNK_BYTES: usize = 8 << 20;
/// The sides of a TIFF's tiles are multiples of the first, and no longer than the second.
const TIFF_SIDES: [usize; 2] = [16, 512];

/// An output of the whole run.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    /// What is left without the padding.
    pub crop: Ranges,
    pub links: Vec<Option<Link>>,
}

#[derive(Debug)]
pub(super) struct Target {
    pub location: Location,
    pub format: Option<Format>,
    extent: Extent,
    /// The model's axis of channels.
    channel: Option<usize>,
    /// For each axis of the file, the model's, or none for one of length 1.
    order: Vec<Option<usize>>,
    encoder: Encoder,
    /// Its chunks are not chosen yet.
    layout: Layout,
}

impl Target {
    /// `source` is the largest input.
    pub fn new(
        location: &Location,
        (element, extent): (ElementType, Extent),
        source: &Source,
        (encoding, compression): (Encoding, Option<Compression>),
    ) -> Result<Self> {
        let (format, lengths) = (location.format()?, shape_of(&extent.crop));
        let blame = |error| location.blame(error);
        let unlinked = || (0..lengths.len()).filter(|&axis| extent.links[axis].is_none());
        let channel = unlinked().find(|&axis| lengths[axis] > 1).or(unlinked().next_back());
        let is_picture = matches!(format, Some(Format::Png | Format::Jpeg));
        let is_narrowed =
            is_picture || format == Some(Format::Tiff) && element == ElementType::Bool;
        let encoding =
            if is_narrowed && encoding == Encoding::Model { Encoding::U8 } else { encoding };
        let stored = if let Location::Array(_, array) = location {
            Some(array.element_type())
        } else {
            None
        };
        // Only these formats can say what stands for no data.
        let can_mask =
            matches!(format, Some(Format::Tiff | Format::Zarr)) && element != ElementType::Bool;
        let no_data = source.metadata.no_data.filter(|_| can_mask && source.has_no_data());
        let scores = channel.map(|axis| (axis, lengths[axis]));
        let encoder = Encoder::new(encoding, (element, stored), scores, no_data).map_err(blame)?;

        let is_ome = match location {
            Location::File(path) => {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
                !is_picture && (source.metadata.is_ome || stem.ends_with(".ome"))
            }
            Location::Array(..) => false,
        };
        let axes =
            Axes { extent: &extent, channel, source, has_channels: !encoder.is_classes(), is_ome };
        let order = match (location, format) {
            (Location::Array(_, array), _) => axes.fitting(array.shape()).map_err(blame)?,
            (_, Some(Format::Npy)) => axes.of_model().map(Some).collect(),
            (_, Some(Format::Zarr)) => axes.like_source().into_iter().map(Some).collect(),
            _ => axes.of_image().into_iter().map(Some).collect(),
        };
        let shape: Dims = order.iter().map(|axis| axis.map_or(1, |axis| lengths[axis])).collect();
        let mut metadata = axes.metadata(&order);
        (metadata.no_data, metadata.is_ome) = (encoder.no_data, is_ome);
        if matches!(encoding, Encoding::U8 | Encoding::U16)
            && source.metadata.colour != Colour::Bands
        {
            metadata.colour = Colour::Rgb;
        }
        let (element, chunk) = (encoder.element, shape);
        let layout = Layout {
            format: format.unwrap_or(Format::Npy),
            element,
            shape,
            chunk,
            compression,
            metadata,
        };
        layout.check().map_err(|cause| blame(Error::argument(cause)))?;
        Ok(Self { location: location.clone(), format, extent, channel, order, encoder, layout })
    }

    pub fn is_chunked(&self) -> bool {
        !matches!(self.format, None | Some(Format::Npy))
    }

    /// The model's axis of channels, if a tile must have all of them.
    pub fn whole_axis(&self) -> Option<usize> {
        self.channel.filter(|_| self.is_chunked() || self.encoder.is_classes())
    }

    fn is_tiff_side(&self, file_axis: usize) -> bool {
        let plane = self.layout.plane_axis().filter(|_| self.format == Some(Format::Tiff));
        plane.is_some_and(|plane| (plane..plane + 2).contains(&file_axis))
    }

    /// Along the model's `axis`, tiles must begin at multiples of this.
    pub fn alignment(&self, axis: usize) -> usize {
        let own = self.order.iter().position(|&it| it == Some(axis));
        if own.is_some_and(|own| self.is_tiff_side(own)) { TIFF_SIDES[0] } else { 1 }
    }

    /// The memory for writing boxes of this shape.
    pub fn staging_bytes(&self, shape: &[usize]) -> usize {
        let bytes = |count: usize| count.saturating_mul(element_bytes(self.encoder.element));
        let count =
            self.order.iter().flatten().map(|&axis| shape[axis]).fold(1, usize::saturating_mul);
        let mask = if self.encoder.no_data.is_some() { count } else { 0 };
        // A chunk as it is, and encoded.
        let chunks = if self.is_chunked() { 2 * bytes(count).min(CHUNK_BYTES) } else { 0 };
        bytes(count).saturating_add(mask).saturating_add(chunks)
    }

    /// The memory for putting the file together, after the last tile.
    pub fn assembly_bytes(&self) -> usize {
        let is_whole = matches!(self.format, Some(Format::Png | Format::Jpeg));
        // The pixels, and a PNG's compressed stream.
        usize::from(is_whole)
            * 2
            * self.layout.shape.iter().product::<usize>()
            * element_bytes(self.encoder.element)
    }

    /// With chunks that no tile cuts. `grain` gives, for an axis of the model that is cut, the length
    /// at whose multiples tiles begin.
    pub fn layout(&self, grain: impl Fn(usize) -> Option<usize>) -> Layout {
        let (shape, [multiple, longest]) = (&self.layout.shape, TIFF_SIDES);
        let is_channels = |axis: usize| self.order[axis] == self.channel;
        let multiple = |axis| if self.is_tiff_side(axis) { multiple } else { 1 };
        let pages =
            self.layout.plane_axis().filter(|_| self.format == Some(Format::Tiff)).unwrap_or(0);
        let first_choice = |axis: usize| match self.order[axis].and_then(&grain) {
            _ if axis < pages => 1,
            Some(len) => len,
            None if is_channels(axis) => shape[axis].max(1),
            None => shape[axis].next_power_of_two().max(multiple(axis)),
        };
        let mut chunk: Dims = (0..shape.len()).map(first_choice).collect();
        loop {
            let count = |has_channels: bool| {
                let axes = (0..shape.len()).filter(|&axis| has_channels || !is_channels(axis));
                axes.map(|axis| chunk[axis].min(shape[axis].next_power_of_two()))
                    .fold(1, usize::saturating_mul)
            };
            let is_large = count(false) > CHUNK_PIXELS
                || count(true).saturating_mul(element_bytes(self.encoder.element)) > CHUNK_BYTES;
            let can_halve = |&axis: &usize| {
                (is_large || self.is_tiff_side(axis) && chunk[axis] > longest)
                    && !is_channels(axis)
                    && chunk[axis].is_multiple_of(2 * multiple(axis))
            };
            let Some(axis) =
                (0..shape.len()).rev().filter(can_halve).max_by_key(|&axis| chunk[axis])
            else {
                break;
            };
            chunk[axis] /= 2;
        }
        for (axis, len) in chunk.iter_mut().enumerate() {
            *len = shape[axis].max(1).next_multiple_of(multiple(axis)).min(*len);
        }
        Layout { chunk, ..self.layout.clone() }
    }

    /// The box of the file that a box of the output fills.
    pub fn stored_box(&self, part: &[Range<usize>]) -> Ranges {
        let (part, crop) = (boxes::intersection(part, &self.extent.crop), &self.extent.crop);
        let own =
            |axis: usize| part[axis].start - crop[axis].start..part[axis].end - crop[axis].start;
        let is_empty = boxes::volume(&part) == 0;
        self.order.iter().map(|axis| if is_empty { 0..0 } else { axis.map_or(0..1, own) }).collect()
    }

    /// Memory for what a tile that keeps `part` writes.
    pub fn stage(&self, part: &[Range<usize>]) -> Result<(Ranges, Tensor)> {
        let stored = self.stored_box(part);
        Tensor::zeros(self.encoder.element, &shape_of(&stored))
            .map(|it| (stored, it))
            .map_err(Error::from)
    }

    /// Puts `part` of `values`, which are the box `held`, into `staged`. `input` is what the tile has
    /// read of `source`.
    pub fn encode(
        &self,
        part: &[Range<usize>],
        (values, held): (TensorView<'_>, &[Range<usize>]),
        (around, staged): &mut (Ranges, Tensor),
        (source, input): (&Source, &Piece),
    ) -> Result<()> {
        let mut part = boxes::intersection(part, &self.extent.crop);
        if boxes::volume(&part) == 0 {
            return Ok(());
        }
        let own_axes: Vec<_> = (0..part.len())
            .map(|axis| self.order.iter().position(|&it| it == Some(axis)))
            .collect();
        let to = Strided::within(&self.stored_box(&part), around).arranged(&own_axes);
        let from = Strided::within(&part, held);
        self.channel
            .filter(|_| self.encoder.is_classes())
            .into_iter()
            .for_each(|axis| part[axis] = 0..1);
        let mask = self.mask(&part, source, input);
        let mask = mask.as_ref().map(|(flags, layout)| (&flags[..], *layout));
        let encoded = self.encoder.encode(
            &shape_of(&part),
            (values, from),
            (&mut staged.view_mut(), to),
            mask,
        );
        encoded.map_err(|error| self.location.blame(error))
    }

    /// For each pixel of `part`, whether the input has no data at its centre.
    fn mask(
        &self,
        part: &[Range<usize>],
        source: &Source,
        input: &Piece,
    ) -> Option<(Vec<u8>, Strided)> {
        let flags = input.mask.as_ref().filter(|_| self.encoder.no_data.is_some())?;
        let (read, links) = (source.one_channel(&input.part), &self.extent.links);
        let is_linked = |axis| links.iter().flatten().any(|link| link.axis == axis);
        // A result for a whole image has data, whatever its first pixel.
        (0..read.len()).all(|axis| is_linked(axis) || read[axis].len() == 1).then_some(())?;
        let strides = shape::strides(&shape_of(&read));
        let along = |(range, link): (&Range<usize>, &Option<Link>)| {
            let Some(Link { axis, scaling }) = *link else { return vec![0] };
            let centre = |at: usize| ((at as f64 + 0.5) * scaling.size + scaling.offset) as usize;
            let within =
                |at: usize| at.clamp(read[axis].start, read[axis].end - 1) - read[axis].start;
            range.clone().map(|at| within(centre(at)) * strides[axis] as usize).collect()
        };
        let offsets: Vec<Vec<_>> = part.iter().zip(links).map(along).collect();
        let lengths: Dims = offsets.iter().map(Vec::len).collect();
        let mut mask = vec![0; lengths.iter().product()];
        boxes::gather(&offsets, 1, flags, &mut mask);
        Some((
            mask,
            Strided { first: 0, strides: shape::broadcast_strides(&lengths, &shape_of(part)) },
        ))
    }
}
