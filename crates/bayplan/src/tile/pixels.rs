//! From a file's samples to the elements of a model's input.

use std::ops::Range;

use bayplan_arrays::boxes::{self, Strided};
use bayplan_arrays::{Colour, Metadata, samples};
use bayplan_tensor::shape::element_bytes;

use super::PixelOptions;
use crate::{ElementType, Error, Result, TensorView, TensorViewMut, files};

/// By ITU-R BT.601, as Pillow and OpenCV have it.
const GREY_WEIGHTS: [f64; 3] = [0.299, 0.587, 0.114];

#[derive(Debug)]
pub(super) struct Pixels {
    mix: Mix,
    alpha: Option<usize>,
    /// Absent where elements keep their values exactly.
    levels: Option<Levels>,
    /// As the file's type holds it.
    pub no_data: Option<f64>,
}

/// Which bands make up the model's channels.
#[derive(Debug)]
enum Mix {
    /// The first so many, in their order.
    First(usize),
    Chosen(Vec<usize>),
    /// Red, green and blue make one.
    Grey,
}

#[derive(Debug)]
struct Levels {
    max: f64,
    /// One number, or one for each channel.
    mean: Vec<f64>,
    deviation: Vec<f64>,
}

/// A box of a file in memory, with the model's axes.
#[derive(Clone, Copy)]
pub(super) struct Samples<'a> {
    pub values: TensorView<'a>,
    pub layout: Strided,
    pub channel: Option<usize>,
    /// The model's channels that it is for. It holds their [`bands`](Pixels::bands).
    pub channels: &'a Range<usize>,
}

impl Pixels {
    /// From `count` bands of `from` to channels of `to`, of which the model may want a number.
    pub fn new(
        options: &PixelOptions,
        metadata: &Metadata,
        (from, count): (ElementType, usize),
        (to, wanted): (ElementType, Option<usize>),
    ) -> Result<Self> {
        let is_transparent = metadata.colour == Colour::Transparent && wanted != Some(count);
        let alpha = (is_transparent && options.bands.is_none()).then(|| count - 1);
        let is_image = metadata.axes.iter().any(|axis| axis.name == "y");
        let mix = match (&options.bands, count - usize::from(alpha.is_some()), wanted) {
            (Some(bands), ..) => Mix::Chosen(bands.clone()),
            (_, 3, Some(1)) if metadata.colour != Colour::Bands => Mix::Grey,
            (_, 1, Some(3)) if is_image => Mix::Chosen(vec![0; 3]),
            (_, count, _) => Mix::First(count),
        };
        if let Some(bands) = &options.bands
            && (bands.is_empty() || bands.iter().any(|&band| band >= count))
        {
            return Err(Error::argument(format!(
                "the bands {bands:?} are not among its {count}, which count from 0"
            )));
        }
        let no_data =
            metadata.no_data.filter(|&it| !from.is_integer() || samples::as_stored(from, it) == it);
        let no_data = no_data.map(|it| samples::as_stored(from, it));

        let is_scaled = options.max_level.is_some() || options.normalization.is_some();
        let is_mixed = alpha.is_some() || matches!(mix, Mix::Grey);
        let max = options.max_level.or(samples::max_level(from)).unwrap_or(1.0);
        let is_narrowed = is_image && (from, to) == (ElementType::U16, ElementType::U8);
        let statistics = match &options.normalization {
            Some(both) if to.is_float() => Some(both.clone()),
            Some(_) => {
                return Err(Error::argument(format!("normalising needs a float input, not {to}")));
            }
            None if to.is_float()
                && (is_scaled || is_mixed || no_data.is_some() || !from.is_float()) =>
            {
                Some([vec![0.0], vec![1.0]])
            }
            None if to == ElementType::U8 && (is_scaled || is_mixed || is_narrowed) => {
                Some([vec![0.0], vec![1.0 / 255.0]])
            }
            None if is_scaled || is_mixed => {
                return Err(Error::argument(format!("levels need a float or u8 input, not {to}")));
            }
            None => None,
        };
        let pixels = Self { mix, alpha, levels: None, no_data };
        let levels =
            statistics.map(|both| Levels::new(max, both, pixels.channels())).transpose()?;
        Ok(Self { levels, ..pixels })
    }

    pub fn channels(&self) -> usize {
        match &self.mix {
            Mix::First(count) => *count,
            Mix::Chosen(bands) => bands.len(),
            Mix::Grey => 1,
        }
    }

    /// From the first band that `channels` use to the last.
    pub fn bands(&self, channels: &Range<usize>) -> Range<usize> {
        let used = match &self.mix {
            Mix::First(_) => channels.clone(),
            _ => {
                let used = || self.used_bands(channels);
                used().min().unwrap_or(0)..used().max().map_or(0, |last| last + 1)
            }
        };
        used.start..self.alpha.map_or(used.end, |last| last + 1)
    }

    /// Whether the channels are bands that follow each other, with their values.
    pub fn is_identity(&self) -> bool {
        let is_in_order = match &self.mix {
            Mix::Chosen(bands) => bands.windows(2).all(|pair| pair[0] + 1 == pair[1]),
            _ => true,
        };
        self.levels.is_none() && is_in_order
    }

    /// The bands of a channel, with their weights.
    fn terms(&self, channel: usize) -> impl Iterator<Item = (usize, f64)> + use<> {
        let (first, weights): (_, &[f64]) = match &self.mix {
            Mix::First(_) => (channel, &[1.0]),
            Mix::Chosen(bands) => (bands[channel], &[1.0]),
            Mix::Grey => (0, &GREY_WEIGHTS),
        };
        (first..).zip(weights.iter().copied())
    }

    fn used_bands(&self, channels: &Range<usize>) -> impl Iterator<Item = usize> {
        channels.clone().flat_map(|channel| self.terms(channel)).map(|(band, _)| band)
    }

    fn band(&self, samples: Samples<'_>, band: usize) -> Strided {
        let skipped = band - self.bands(samples.channels).start;
        samples.channel.map_or(samples.layout, |axis| samples.layout.shifted(axis, skipped))
    }

    /// Fills the channels of `to` in `target`. `shape` is that of one channel.
    pub fn convert(
        &self,
        shape: &[usize],
        samples: Samples<'_>,
        target: &mut TensorViewMut<'_>,
        to: Strided,
    ) -> Result<()> {
        let channel =
            |at| samples.channel.map_or(to, |axis| to.shifted(axis, at - samples.channels.start));
        if let Some(levels) = &self.levels {
            samples
                .channels
                .clone()
                .for_each(|at| self.scale(levels, at, shape, samples, target, channel(at)));
            return Ok(());
        }
        let element = target.element_type();
        let converted = (samples.values.element_type() != element)
            .then(|| files::convert(samples.values, element));
        let converted = converted.transpose()?;
        let bytes = converted.as_ref().map_or(samples.values, |it| it.view()).as_bytes();
        for (at, band) in samples.channels.clone().zip(self.used_bands(samples.channels)) {
            let (source, target) =
                ((bytes, self.band(samples, band)), (target.as_mut_bytes(), channel(at)));
            boxes::copy_strided(shape, element_bytes(element), source, target);
        }
        Ok(())
    }

    fn scale(
        &self,
        levels: &Levels,
        channel: usize,
        shape: &[usize],
        samples: Samples<'_>,
        target: &mut TensorViewMut<'_>,
        to: Strided,
    ) {
        let (from, bytes) = (samples.values.element_type(), samples.values.as_bytes());
        let own = |numbers: &[f64]| numbers[channel % numbers.len()];
        let (mean, deviation) = (own(&levels.mean), own(&levels.deviation));
        // A level that stands for no data is harmless, but NaN or -9999 would spoil its neighbours.
        let no_data = self.no_data.filter(|_| samples::max_level(from).is_none());
        let is_rounded = !target.element_type().is_float();
        let first = |band| self.band(samples, band).first;
        let terms: Vec<_> =
            self.terms(channel).map(|(band, weight)| (first(band), weight)).collect();
        let alpha = self.alpha.map(first);
        let (mut values, mut term) = (Vec::new(), Vec::new());
        let origin = Strided { first: 0, ..samples.layout };
        boxes::for_each_row(shape, [origin, to], |[row, to], len| {
            let load = |first, into: &mut Vec<f64>| {
                samples::load(
                    from,
                    bytes,
                    boxes::Row { first: row.first + first, ..row },
                    len,
                    into,
                );
            };
            if let [(first, _)] = terms[..] {
                load(first, &mut values);
            } else {
                values.clear();
                values.resize(len, 0.0);
                for &(first, weight) in &terms {
                    load(first, &mut term);
                    values.iter_mut().zip(&term).for_each(|(sum, term)| *sum += weight * term);
                }
            }
            if let Some(first) = alpha {
                load(first, &mut term);
                let white = samples::max_level(from).unwrap_or(1.0);
                let pairs = values.iter_mut().zip(&term);
                pairs.for_each(|(level, alpha)| *level = *level * alpha / white + white - alpha);
            }
            for value in &mut values {
                let is_missing = no_data.is_some_and(|it| is_no_data(*value, it));
                *value = if is_missing { 0.0 } else { (*value / levels.max - mean) / deviation };
            }
            if is_rounded {
                values.iter_mut().for_each(|value| *value = value.round());
            }
            samples::store(&values, target, to);
        });
    }

    /// Sets to 1 the elements of `mask` where none of the bands has data.
    pub fn mask(&self, shape: &[usize], samples: Samples<'_>, mask: &mut [u8], to: Strided) {
        let Some(no_data) = self.no_data else { return };
        let (from, bytes, mut values) =
            (samples.values.element_type(), samples.values.as_bytes(), Vec::new());
        for (position, band) in self.used_bands(samples.channels).enumerate() {
            boxes::for_each_row(shape, [self.band(samples, band), to], |[row, to], len| {
                samples::load(from, bytes, row, len, &mut values);
                for (at, &value) in values.iter().enumerate() {
                    let flag = &mut mask[to.first + at * to.step];
                    *flag = u8::from((position == 0 || *flag == 1) && is_no_data(value, no_data));
                }
            });
        }
    }
}

fn is_no_data(value: f64, no_data: f64) -> bool {
    value == no_data || value.is_nan()
}

impl Levels {
    fn new(max: f64, both: [Vec<f64>; 2], channels: usize) -> Result<Self> {
        if !both.iter().flatten().all(|it| it.is_finite()) || both[1].contains(&0.0) {
            return Err(Error::argument(
                "the mean and deviation must be finite, and no deviation can be 0",
            ));
        }
        if !(max.is_finite() && max > 0.0) {
            return Err(Error::argument(format!(
                "the greatest level is {max}: expected a number above 0"
            )));
        }
        let [mean, deviation] = both.map(|numbers| match numbers[..] {
            [_] => Ok(numbers),
            _ if numbers.len() == channels => Ok(numbers),
            _ => Err(Error::argument(format!(
                "{} means or deviations are given for {channels} channels: expected one, or one for each",
                numbers.len()
            ))),
        });
        Ok(Self { max, mean: mean?, deviation: deviation? })
    }
}
