//! How a tiled run treats pixels, pads them, and writes its results.

/// How the samples of an image become a model's input.
///
/// Without any of these, 8-bit and 16-bit unsigned levels become floats from 0 to 1, and other
/// numbers keep their values.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct PixelOptions {
    pub(super) bands: Option<Vec<usize>>,
    pub(super) max_level: Option<f64>,
    pub(super) normalization: Option<[Vec<f64>; 2]>,
}

impl PixelOptions {
    /// Takes all channels, and does not normalise them.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes these channels of the file, in this order. The first is 0.
    pub fn bands(mut self, bands: impl IntoIterator<Item = usize>) -> Self {
        self.bands = Some(bands.into_iter().collect());
        self
    }

    /// Sets the level that becomes 1, such as 4095 for 12 bits. With 1, samples keep their values.
    pub fn max_level(mut self, level: f64) -> Self {
        self.max_level = Some(level);
        self
    }

    /// Makes each level `(level - mean) / deviation`. Each has one number, or one for each channel.
    pub fn normalize(mut self, mean: impl Into<Vec<f64>>, deviation: impl Into<Vec<f64>>) -> Self {
        self.normalization = Some([mean.into(), deviation.into()]);
        self
    }
}

/// What the model sees past the end of an input that is padded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Zeros, which are not normalised.
    #[default]
    Zeros,
    /// The last element again.
    Edge,
    /// The elements before the last, in reverse.
    Reflect,
}

/// How results are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// In the model's own type, or as `U8` where the format holds nothing else.
    #[default]
    Model,
    /// As `f32`.
    F32,
    /// Floats from 0 to 1 as levels up to 255, with those outside clipped. Integers must fit.
    U8,
    /// The same with levels up to 65,535.
    U16,
    /// The number of the channel with the highest score, from 0.
    Classes,
}

/// How much each element of a window counts where windows overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blend {
    /// Most at its centre, with a deviation of an eighth of its side.
    #[default]
    Gaussian,
    /// All the same.
    Constant,
}

/// Overlapping windows whose results are blended, as in nnU-Net and MONAI.
///
/// They suit any model, but the result is not that of one run on the whole input.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Windows {
    pub(super) shape: Vec<usize>,
    pub(super) overlap: f64,
    pub(super) blend: Blend,
}

impl Windows {
    /// `shape` has the lengths of the last axes that are not the channels. One length is for all
    /// axes but the batch, and none leaves them to a model that fixes them.
    pub fn new(shape: impl Into<Vec<usize>>) -> Self {
        Self { shape: shape.into(), overlap: 0.25, blend: Blend::default() }
    }

    /// Sets the share of a window that the next one covers too, from 0 to below 1. It is 0.25.
    pub fn overlap(mut self, share: f64) -> Self {
        self.overlap = share;
        self
    }

    /// Sets how the windows are weighted.
    pub fn blend(mut self, blend: Blend) -> Self {
        self.blend = blend;
        self
    }
}
