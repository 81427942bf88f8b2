//! RoiAlign: divides regions of channels-last images into bins, and pools samples in each.

use std::ops::Range;

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::unravel;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::gather::resolve_index;
use super::sample::CHANNEL_BLOCK;
use super::typing::{exactly, floats, integers, lengths};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType, ensure};

/// The limit on a bin's samples along one axis, without which a wild region would never finish.
const MAX_SAMPLES: usize = 1 << 12;

/// The limit on a count that is given, and so need not follow the size of the image.
const MAX_GIVEN_SAMPLES: usize = 64;

/// The operands are the images, the regions `[regions, 4]` in pixels as left, top, width and
/// height, and each region's image. The result is `[regions, rows, columns, channels]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RoiAlign {
    pub rows: usize,
    pub columns: usize,
    /// Along each axis of a bin. With 0, there is one for each pixel or part of one.
    pub samples: usize,
    /// Whether a bin gives the greatest of its samples' weighted pixels, and not their mean.
    pub max: bool,
}

/// Where one bin lies along one axis of an image.
#[derive(Clone, Debug)]
struct Span {
    start: f64,
    extent: f64,
    samples: usize,
    /// The samples that are not well outside the image. The others count as 0.
    inside: Range<usize>,
    len: usize,
}

impl Span {
    fn position(&self, sample: usize) -> f64 {
        self.start + (sample as f64 + 0.5) * self.extent / self.samples as f64
    }

    /// The two pixels of each sample, with their weights.
    fn taps(&self) -> impl Iterator<Item = (usize, f64)> {
        self.inside.clone().flat_map(|sample| {
            let at = self.position(sample).max(0.0).min((self.len - 1) as f64);
            let (low, high) = (at as usize, (at as usize + 1).min(self.len - 1));
            [(low, 1.0 - at.fract()), (high, at.fract())]
        })
    }
}

/// The samples of one bin.
#[derive(Clone, Debug)]
pub struct Bin {
    image: usize,
    down: Span,
    across: Span,
    /// What a channel's total starts from, and is divided by in the end.
    pub initial: f64,
    pub divisor: f64,
}

impl Bin {
    /// The pixels of all samples, counted through all images, with their weights.
    pub fn taps(&self) -> impl Iterator<Item = (usize, f64)> {
        self.down.taps().flat_map(|(row, row_weight)| {
            let line = (self.image * self.down.len + row) * self.across.len;
            self.across.taps().map(move |(column, weight)| (line + column, row_weight * weight))
        })
    }
}

impl RoiAlign {
    /// The bin that makes one `pixel` of the result.
    pub fn bin(self, inputs: &[TensorView<'_>], pixel: usize) -> Result<Bin, Invalid> {
        let (images, regions, owners) = (inputs[0].shape(), inputs[1], inputs[2]);
        let place = unravel(pixel, &[owners.len(), self.rows, self.columns]);
        let image = resolve_index(owners.get(place[0]), images[0])?;
        let along =
            |axis| [axis, axis + 2].map(|at: usize| regions.get(place[0] * 4 + at).to_f64());
        let down = self.span(along(1), place[1], self.rows, images[1])?;
        let across = self.span(along(0), place[2], self.columns, images[2])?;
        let count = down.samples * across.samples;
        let is_whole = count > 0 && down.inside.len() * across.inside.len() == count;
        let initial = if self.max && is_whole { f64::NEG_INFINITY } else { 0.0 };
        let divisor = if self.max { 1.0 } else { count.max(1) as f64 };
        Ok(Bin { image, down, across, initial, divisor })
    }

    /// Bin `bin` of the `bins` that share a region's start and extent on an axis of `len` pixels.
    fn span(self, region: [f64; 2], bin: usize, bins: usize, len: usize) -> Result<Span, Invalid> {
        let extent = region[1] / bins as f64;
        let samples = if self.samples > 0 { self.samples } else { extent.ceil() as usize };
        ensure!(
            samples <= MAX_SAMPLES,
            "a bin is {samples} samples wide, of at most {MAX_SAMPLES}"
        );
        let span =
            Span { start: region[0] + bin as f64 * extent, extent, samples, inside: 0..0, len };
        let is_inside = |&sample: &usize| (-1.0..=len as f64).contains(&span.position(sample));
        let first = (0..samples).find(is_inside).unwrap_or(samples);
        Ok(Span { inside: first..first + (first..samples).take_while(is_inside).count(), ..span })
    }
}

impl Operator for RoiAlign {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("rows", &mut self.rows);
        visit("columns", &mut self.columns);
        visit("samples", &mut self.samples);
        visit("max", &mut self.max);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [images, regions, owners] = exactly(inputs)?;
        ensure!(
            self.samples <= MAX_GIVEN_SAMPLES,
            "a bin may be given at most {MAX_GIVEN_SAMPLES} samples along an axis"
        );
        floats(images)?;
        floats(regions)?;
        integers(owners)?;
        let ([_, height, width, channels], [count]) = (lengths(images)?, lengths(owners)?);
        cx.require_equal(
            "the lengths of the regions and those that their indices call for",
            &regions.shape,
            &[count, Size::Fixed(4)],
        )?;
        for len in [height, width] {
            cx.require("the length of a sampled axis", len, Relation::AtLeast, Size::ONE)?;
        }
        let (rows, columns) = (self.rows.into(), self.columns.into());
        Ok(images.with_shape(vec![regions.shape[0], rows, columns, channels]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (images, channels) = (inputs[0], output.shape()[3]);
        for index in 0..output.view().len() / channels {
            let bin = self.bin(inputs, index)?;
            for first in (0..channels).step_by(CHANNEL_BLOCK) {
                let totals =
                    &mut [bin.initial; CHANNEL_BLOCK][..CHANNEL_BLOCK.min(channels - first)];
                for (pixel, weight) in bin.taps() {
                    for (total, at) in totals.iter_mut().zip(pixel * channels + first..) {
                        // A pixel of weight zero is not read, or a NaN in it would spread.
                        let term =
                            if weight == 0.0 { 0.0 } else { weight * images.get(at).to_f64() };
                        *total = if self.max { total.max(term) } else { *total + term };
                    }
                }
                for (total, at) in totals.iter().zip(index * channels + first..) {
                    output.set(at, (total / bin.divisor).into());
                }
            }
        }
        Ok(())
    }
}
