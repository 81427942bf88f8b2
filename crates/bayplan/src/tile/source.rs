//! Boxes of a file or an array, as a model's input.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bayplan_arrays::boxes::{self, Ranges, Strided, shape_of};
use bayplan_arrays::{Array, ChunkCache, Format, Metadata, Opened};
use bayplan_tensor::shape::{self, Dims, element_bytes};

use super::axes::Arrangement;
use super::pixels::{Pixels, Samples};
use super::{Padding, PixelOptions};
use crate::binding::Ports;
use crate::{ElementType, Error, Result, Tensor};

/// Where an input or an output is kept.
#[derive(Clone, Debug)]
pub(super) enum Location {
    File(PathBuf),
    Array(String, Arc<dyn Array>),
}

impl Location {
    /// Puts its name before the message.
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::File(path) => error.in_file(path),
            Self::Array(name, _) => {
                Error::new(error.kind(), format!("the array for `{name}`: {error}"))
            }
        }
    }

    pub fn format(&self) -> Result<Option<Format>> {
        let Self::File(path) = self else { return Ok(None) };
        Format::of(path).map(Some).map_err(|cause| Error::io(cause).in_file(path))
    }
}

#[derive(Debug)]
pub(super) struct Source {
    location: Location,
    pub format: Option<Format>,
    array: Arc<dyn Array>,
    pub metadata: Metadata,
    pub arrangement: Arrangement,
    pixels: Pixels,
    held_bytes: usize,
    /// As the model sees them, without padding.
    element: ElementType,
    pub shape: Dims,
    pub padding: Padding,
    /// The padding before each axis. Boxes count from its start.
    pub before: Dims,
}

/// A box of an input, in memory.
pub(super) struct Piece {
    pub part: Ranges,
    pub values: Tensor,
    /// For each pixel, 1 if it has no data. It is absent if all have.
    pub mask: Option<Vec<u8>>,
}

impl Source {
    /// For the input at `position`.
    pub fn open(
        location: &Location,
        inputs: &Ports,
        position: usize,
        options: &PixelOptions,
    ) -> Result<Self> {
        let format = location.format()?;
        let Opened { array, metadata, held_bytes } = match (location, format) {
            (Location::File(path), Some(format)) => {
                format.open(path).map_err(|it| Error::io(it).in_file(path))?
            }
            (Location::Array(_, array), _) => lend(array).map_err(|it| location.blame(it))?,
            (Location::File(_), None) => unreachable!("a file has a format"),
        };
        let info = &inputs.infos[position];
        let (from, element) = (array.element_type(), info.element_type());
        // Wide integers in a .npy file are more likely indices than samples.
        let is_sample = from.bits() <= 16 || format != Some(Format::Npy);
        let fits = match element.is_float() {
            true => from.is_float() || from.is_integer() && is_sample,
            false => from.is_integer() && element.is_integer(),
        };
        if !fits {
            inputs.check_element(position, from)?;
        }
        let bands = options.bands.as_ref().map(Vec::len);
        let arrangement = Arrangement::find(info.shape(), array.shape(), &metadata.axes, bands);
        let mut shape = arrangement.shape(array.shape());
        if shape.len() != info.shape().len() {
            inputs.check_shape(position, &shape)?;
        }
        if bands.is_some() && arrangement.channel.is_none() {
            return Err(Error::argument(format!(
                "input `{}` has no axis of channels to take bands for",
                info.name()
            )));
        }
        let count = arrangement.channel.map_or(1, |axis| shape[axis]);
        let wanted = arrangement.channel.and_then(|axis| info.shape()[axis].fixed());
        let pixels = Pixels::new(options, &metadata, (from, count), (element, wanted));
        let pixels = pixels.map_err(|error| location.blame(error))?;
        if let Some(axis) = arrangement.channel {
            shape[axis] = pixels.channels();
            if wanted.is_some_and(|wanted| wanted != shape[axis]) {
                let help = if wanted < Some(count) {
                    "\nhelp: choose among them with `--bands`"
                } else {
                    ""
                };
                let error = inputs.check_shape(position, &shape);
                error.map_err(|it| Error::argument(format!("{it}{help}")))?;
            }
        }
        let (shape, before) = (shape.iter().copied().collect(), shape.iter().map(|_| 0).collect());
        let (location, padding) = (location.clone(), Padding::default());
        Ok(Self {
            location,
            format,
            array,
            metadata,
            arrangement,
            pixels,
            held_bytes,
            element,
            shape,
            padding,
            before,
        })
    }

    pub fn has_no_data(&self) -> bool {
        self.pixels.no_data.is_some()
    }

    /// The memory for reading boxes of this shape, while the one before is in use.
    pub fn staging_bytes(&self, shape: &[usize]) -> usize {
        let part = shape::whole(shape);
        let piece = boxes::volume(&part).saturating_mul(element_bytes(self.element));
        let stored = boxes::volume(&self.stored_box(&part))
            .saturating_mul(element_bytes(self.array.element_type()));
        let masks = if self.has_no_data() {
            boxes::volume(&self.one_channel(&part)).saturating_mul(2)
        } else {
            0
        };
        let is_copied = self.padding != Padding::Zeros
            || self.array.element_type().bits() > self.element.bits();
        let pieces = piece.saturating_mul(2 + usize::from(is_copied));
        let stored = if self.is_plain() { 0 } else { stored };
        [pieces, stored, masks, self.held_bytes, self.cache_bytes(shape)]
            .into_iter()
            .fold(0, usize::saturating_add)
    }

    /// The memory for the chunks under a box of this shape.
    pub fn cache_bytes(&self, shape: &[usize]) -> usize {
        ChunkCache::bytes_under(&*self.array, &shape_of(&self.stored_box(&shape::whole(shape))))
    }

    /// A hint, if the chunks that one pixel needs take most of `bytes`.
    pub fn chunk_hint(&self, bytes: usize) -> Option<String> {
        let chunk = self.array.chunk_shape().filter(|_| self.held_bytes > bytes / 4)?;
        Some(format!(
            "\nan input has chunks of {}{chunk:?}, each of which is decoded whole",
            self.array.element_type()
        ))
    }

    /// `part` may reach into the padding.
    pub fn read(&self, part: &[Range<usize>], cache: &mut ChunkCache) -> Result<Piece> {
        let inside = |(&before, &len): (&usize, &usize)| before..before + len;
        let inside: Ranges = self.before.iter().zip(&self.shape).map(inside).collect();
        let filled = boxes::intersection(part, &inside);
        let piece = match self.padding {
            Padding::Edge | Padding::Reflect if filled != part && !self.shape.contains(&0) => {
                self.read_repeating(part, &inside, cache)
            }
            _ => self.read_within(part, &filled, cache),
        };
        piece.map_err(|error| self.location.blame(error))
    }

    /// Reads `filled`, and leaves the rest of `part` zero.
    fn read_within(
        &self,
        part: &[Range<usize>],
        filled: &[Range<usize>],
        cache: &mut ChunkCache,
    ) -> Result<Piece> {
        let (mut values, mut mask) = (Tensor::zeros(self.element, &shape_of(part))?, None);
        if boxes::volume(filled) == 0 {
            return Ok(Piece { part: part.to_vec(), values, mask });
        }
        let own =
            filled.iter().zip(&self.before).map(|(it, before)| it.start - before..it.end - before);
        let stored = self.stored_box(&Vec::from_iter(own));
        if self.is_plain() && filled == part {
            cache
                .read(&*self.array, &stored, values.view_mut().as_mut_bytes())
                .map_err(Error::io)?;
            return Ok(Piece { part: part.to_vec(), values, mask });
        }
        let mut raw = Tensor::zeros(self.array.element_type(), &shape_of(&stored))?;
        cache.read(&*self.array, &stored, raw.view_mut().as_mut_bytes()).map_err(Error::io)?;
        let layout = Strided::within(&stored, &stored).arranged(&self.arrangement.axes);
        let samples = Samples {
            values: raw.view(),
            layout,
            channel: self.arrangement.channel,
            channels: &self.channels(filled),
        };
        let plane = self.one_channel(filled);
        (self.pixels.convert(
            &shape_of(&plane),
            samples,
            &mut values.view_mut(),
            Strided::within(filled, part),
        ))
        .map_err(|error| Error::new(error.kind(), format!("in the part {stored:?}, {error}")))?;
        if self.has_no_data() {
            let around = self.one_channel(part);
            let mut flags = vec![0; boxes::volume(&around)];
            self.pixels.mask(
                &shape_of(&plane),
                samples,
                &mut flags,
                Strided::within(&plane, &around),
            );
            mask = flags.contains(&1).then_some(flags);
        }
        Ok(Piece { part: part.to_vec(), values, mask })
    }

    /// Fills the padding with elements from `inside`.
    fn read_repeating(
        &self,
        part: &[Range<usize>],
        inside: &[Range<usize>],
        cache: &mut ChunkCache,
    ) -> Result<Piece> {
        let origin = |at: usize, inside: &Range<usize>| match (self.padding, 2 * (inside.len() - 1))
        {
            (Padding::Reflect, period @ 1..) => {
                let phase = at.abs_diff(inside.start) % period;
                inside.start + phase.min(period - phase)
            }
            _ => at.clamp(inside.start, inside.end - 1),
        };
        let along = |(range, inside): (&Range<usize>, _)| {
            range.clone().map(|at| origin(at, inside)).collect()
        };
        let origins: Vec<Vec<_>> = part.iter().zip(inside).map(along).collect();
        let span = |it: &Vec<usize>| {
            it.iter().min().map_or(0, |&at| at)..it.iter().max().map_or(0, |at| at + 1)
        };
        let hull: Ranges = origins.iter().map(span).collect();
        let inner = self.read_within(&hull, &hull, cache)?;
        let gather =
            |around: &[Range<usize>], width: usize, from: &[u8], to: &mut [u8], is_mask: bool| {
                let strides = shape::strides(&shape_of(around));
                let offsets = |axis: usize| match is_mask && Some(axis) == self.arrangement.channel
                {
                    true => vec![0],
                    false => origins[axis]
                        .iter()
                        .map(|at| (at - hull[axis].start) * strides[axis] as usize)
                        .collect(),
                };
                boxes::gather(&Vec::from_iter((0..part.len()).map(offsets)), width, from, to);
            };
        let mut values = Tensor::zeros(self.element, &shape_of(part))?;
        let width = element_bytes(self.element);
        gather(
            &hull,
            width,
            inner.values.view().as_bytes(),
            values.view_mut().as_mut_bytes(),
            false,
        );
        let mask = inner.mask.map(|inner| {
            let mut flags = vec![0; boxes::volume(&self.one_channel(part))];
            gather(&self.one_channel(&hull), 1, &inner, &mut flags, true);
            flags
        });
        Ok(Piece { part: part.to_vec(), values, mask })
    }

    /// Whether the file holds just what the model takes.
    fn is_plain(&self) -> bool {
        self.array.element_type() == self.element
            && self.pixels.is_identity()
            && !self.has_no_data()
            && self.arrangement.axes.iter().flatten().is_sorted()
    }

    /// The box of the file that gives `part`.
    fn stored_box(&self, part: &[Range<usize>]) -> Ranges {
        let mut stored = shape::whole(self.array.shape());
        for (range, axis) in part.iter().zip(&self.arrangement.axes) {
            axis.iter().for_each(|&axis| stored[axis] = range.clone());
        }
        self.arrangement
            .own_channel()
            .into_iter()
            .for_each(|axis| stored[axis] = self.pixels.bands(&self.channels(part)));
        stored
    }

    fn channels(&self, part: &[Range<usize>]) -> Range<usize> {
        self.arrangement.channel.map_or(0..1, |axis| part[axis].clone())
    }

    pub fn one_channel(&self, part: &[Range<usize>]) -> Ranges {
        let mut part = part.to_vec();
        self.arrangement.channel.into_iter().for_each(|axis| part[axis] = 0..1);
        part
    }
}

/// Checks what a caller's array says of itself.
fn lend(array: &Arc<dyn Array>) -> Result<Opened> {
    let (element, shape, mut names) = (array.element_type(), array.shape(), array.axis_names());
    shape::byte_len(element, shape)?;
    if array.chunk_shape().is_some_and(|chunk| chunk.len() != shape.len() || chunk.contains(&0)) {
        return Err(Error::argument("its chunks need a length above 0 for each axis"));
    }
    names.resize(shape.len(), String::new());
    let chunk_bytes = ChunkCache::bytes_under(&**array, &vec![1; shape.len()]);
    Ok(Opened {
        array: array.clone(),
        metadata: Metadata::with_names(names),
        held_bytes: chunk_bytes,
    })
}
