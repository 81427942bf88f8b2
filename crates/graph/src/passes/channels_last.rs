//! The rules that let the transposes around convolutions sink through instance norms.

use super::rewrite::Rewriter;
use crate::ops::{Binary, Normalize, Reduce, Reduction, Transpose, Unary};
use crate::{Op, Size, ValueId};

/// With fewer, summing down the columns fills no vector.
const MIN_CHANNELS: usize = 16;

/// Reshapes the pixels of the channels-last value behind `x`, if the batch and channels stay.
pub(super) fn reshape_pixels(cx: &mut Rewriter, x: ValueId, shape: &[Size]) -> Option<ValueId> {
    let source = channels_last_source(cx, x)?;
    let [batch, channels, pixels @ ..] = shape else { return None };
    if pixels.is_empty() || cx.ty(x).shape[..2] != shape[..2] {
        return None;
    }
    let reshaped = cx.reshape(source, [&[*batch], pixels, &[*channels]].concat()).ok()?;
    cx.transpose(reshaped, &Transpose::channels_first(shape.len()).axes).ok()
}

/// Normalises each channel of the channels-last value behind `x`, with sums down its columns.
pub(super) fn normalize_pixels(cx: &mut Rewriter, norm: Normalize, x: ValueId) -> Option<ValueId> {
    let source = channels_last_source(cx, x)?;
    let &[_, _, channels] = &cx.ty(source).shape[..] else { return None };
    if !norm.center || norm.scale || norm.bias || channels.fixed()? < MIN_CHANNELS {
        return None;
    }
    let mean = Reduce { function: Reduction::Mean, axes: vec![1] };
    let centre = cx.add(mean.clone(), &[source]).ok()?;
    let centred = cx.binary(Binary::Sub, source, centre).ok()?;
    let squares = cx.binary(Binary::Mul, centred, centred).ok()?;
    let variance = cx.add(mean, &[squares]).ok()?;
    let padded = cx.binary_scalar(Binary::Add, variance, norm.epsilon).ok()?;
    let deviation = cx.unary(Unary::Sqrt, padded).ok()?;
    let gain = cx.unary(Unary::Reciprocal, deviation).ok()?;
    let normal = cx.binary(Binary::Mul, centred, gain).ok()?;
    cx.transpose(normal, &Transpose::channels_first(3).axes).ok()
}

/// What `x` is the channels-first form of, unless the transpose has to stay for another reader.
fn channels_last_source(cx: &Rewriter, x: ValueId) -> Option<ValueId> {
    let (Op::Transpose(transpose), &[source]) = cx.producer(x)? else { return None };
    let fits = transpose.axes.len() >= 3 && transpose.is_channels_first();
    (fits && cx.as_constant(source).is_none() && cx.sole_producer(x).is_some()).then_some(source)
}
