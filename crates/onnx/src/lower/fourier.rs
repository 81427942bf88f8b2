//! Fourier transforms, computed in `f64`. A complex number is a last axis of two elements.

use std::f64::consts::{LN_2, TAU};

use bayplan_graph::ops::{Binary, Concat, Fourier, Gather, Select, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::{
    append_axes, around, binary_size, chain, fit_axis, iota, lengths, number, require_shape,
};
use super::axes::Axes;
use super::{Lowered, Operator, operator};
use crate::node::{Node, only};

pub(super) const OPERATORS: &[Operator] = &[
    operator("DFT", 3, &["axis", "inverse", "onesided"], dft),
    operator("STFT", 4, &["onesided"], stft),
];

const TWO: Size = Size::Fixed(2);

/// The sign of the exponent in a transform.
const FORWARD: f64 = -1.0;
const INVERSE: f64 = 1.0;

fn dft(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let (ty, is_chosen) = (b.ty(x).clone(), chosen_axis(b, node)?);
    let (signals, parts) = ty.shape.split_at(is_chosen.len());
    let [before, along, after] = around(b.sizes(), signals, &is_chosen);
    let (is_inverse, is_onesided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let len = match node.optional(1) {
        Some(len) => b.read_length(len)?,
        None if is_inverse && is_onesided => {
            let gaps = b.sizes().sub(along, Size::ONE);
            b.sizes().mul(gaps, TWO)
        }
        None => along,
    };

    let lines = b.reshape(x, vec![before, along, after, parts[0]])?;
    let lines = b.transpose(lines, &[0, 2, 1, 3])?;
    let lines = complex(b, lines)?;
    let y = match (is_inverse, is_onesided) {
        (false, _) => spectrum(b, lines, len, is_onesided)?,
        (true, false) => inverse(b, lines, len)?,
        (true, true) => {
            let full = mirror_spectrum(b, lines, len)?;
            let signal = inverse(b, full, len)?;
            b.narrow(signal, 3, Size::ZERO, Size::ONE)?
        }
    };
    let y = b.cast(y, ty.element)?;
    let y = b.transpose(y, &[0, 2, 1, 3])?;
    let [_, len, _, parts] = lengths(b, y)?;
    let kept = is_chosen.into_iter().zip(signals).map(|(is, &own)| b.sizes().select(is, len, own));
    let shape = kept.chain([parts]).collect();
    b.reshape(y, shape)
}

/// For each axis but the last, 1 if it is transformed, else 0.
fn chosen_axis(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<Size>> {
    let axis = match node.optional(2) {
        Some(_) => only(node.sizes(b, 2, "axis")?, "axis")?,
        None => Size::Fixed(node.int("axis")?.unwrap_or(if node.opset < 20 { 1 } else { -2 })),
    };
    let mut flags = Axes::new(b, &[axis], b.ty(node.input(0)?).rank())?.flags(b.sizes());
    let is_last = flags.pop().expect("a tensor without axes has none to choose");
    let is_other = b.sizes().sub(Size::ONE, is_last);
    b.require("the number of axes chosen before the last", is_other, Relation::AtLeast, Size::ONE)?;
    Ok(flags)
}

fn stft(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (mut x, window) = (node.input(0)?, node.optional(2));
    // PyTorch exports a real signal without its last axis.
    if b.ty(x).rank() == 2 {
        x = append_axes(b, x, 1)?;
    }
    let [_, samples, _] = lengths(b, x)?;
    let step = b.read_length(node.input(1)?)?;
    let len = match (window, node.optional(3)) {
        (Some(window), _) => lengths::<1>(b, window)?[0],
        (None, Some(len)) => b.read_length(len)?,
        (None, None) => samples,
    };
    if let (Some(window), Some(declared)) = (window, node.optional(3)) {
        let declared = b.read_length(declared)?;
        require_shape(b, "the lengths of the window and of a frame", window, &[declared])?;
    }
    b.require("`frame_step`", step, Relation::AtLeast, Size::ONE)?;
    b.require("the length of the signal", samples, Relation::AtLeast, len)?;

    let room = b.sizes().sub(samples, len);
    let steps = b.sizes().floor_div(room, step);
    let count = b.sizes().add(steps, Size::ONE);
    let (starts, offsets) = (iota(b, count, 1)?, iota(b, len, 0)?);
    let starts = binary_size(b, Binary::Mul, starts, step)?;
    let indices = b.binary(Binary::Add, starts, offsets)?;
    let signal = complex(b, x)?;
    let mut frames = b.add(Gather { axis: 1 }, &[signal, indices])?;
    if let Some(window) = window {
        let window = b.cast(window, ElementType::F64)?;
        let window = append_axes(b, window, 1)?;
        frames = b.binary(Binary::Mul, frames, window)?;
    }
    let y = spectrum(b, frames, len, node.flag("onesided", true)?)?;
    b.cast(y, b.ty(x).element)
}

/// Real or complex numbers as complex ones of `f64`.
fn complex(b: &mut Builder, x: ValueId) -> Lowered {
    let ty = b.ty(x).clone();
    ensure!(ty.element.is_float(), "expected floats, found {ty}");
    let parts = ty.shape[ty.rank() - 1];
    b.require("the length of the last axis and 2", parts, Relation::BroadcastsTo, TWO)?;
    let wide = b.cast(x, ElementType::F64)?;
    fit_axis(b, wide, ty.rank() - 1, TWO)
}

/// The axis that is transformed.
fn signal_axis(b: &Builder, x: ValueId) -> usize {
    b.ty(x).rank() - 2
}

/// The number of frequencies from zero to the highest.
fn onesided_len(b: &mut Builder, len: Size) -> Size {
    let half = b.sizes().floor_div(len, TWO);
    b.sizes().add(half, Size::ONE)
}

fn spectrum(b: &mut Builder, x: ValueId, len: Size, is_onesided: bool) -> Lowered {
    let full = transform(b, x, len, FORWARD)?;
    let kept = if is_onesided { onesided_len(b, len) } else { len };
    b.narrow(full, signal_axis(b, x), Size::ZERO, kept)
}

fn inverse(b: &mut Builder, x: ValueId, len: Size) -> Lowered {
    let sums = transform(b, x, len, INVERSE)?;
    binary_size(b, Binary::Div, sums, len)
}

/// All `len` frequencies of a real signal, from those that are not negative.
fn mirror_spectrum(b: &mut Builder, x: ValueId, len: Size) -> Lowered {
    let (axis, given) = (signal_axis(b, x), onesided_len(b, len));
    let x = fit_axis(b, x, axis, given)?;
    let all = even_extension(b, x, len)?;
    let bins = iota(b, len, 1)?;
    let is_given = binary_size(b, Binary::Less, bins, given)?;
    let conjugates = scale_parts(b, all, [1.0, -1.0])?;
    b.add(Select, &[is_given, all, conjugates])
}

/// `len` numbers, of which those at `k` and at `len - k` are both that at `k` in `x`.
fn even_extension(b: &mut Builder, x: ValueId, len: Size) -> Lowered {
    let (up, end) = (iota(b, len, 0)?, b.size_scalar(len)?);
    let down = b.binary(Binary::Sub, end, up)?;
    let indices = b.binary(Binary::Min, up, down)?;
    b.add(Gather { axis: signal_axis(b, x) }, &[x, indices])
}

/// The transform, without scaling, of `x` cut or extended to `len`.
fn transform(b: &mut Builder, x: ValueId, len: Size, sign: f64) -> Lowered {
    b.require("the length of a transform", len, Relation::AtLeast, Size::ONE)?;
    let x = fit_axis(b, x, signal_axis(b, x), len)?;
    if len.fixed().is_some_and(Fourier::accepts) {
        fast_transform(b, x, len, sign)
    } else {
        chirp_transform(b, x, len, sign)
    }
}

fn fast_transform(b: &mut Builder, x: ValueId, len: Size, sign: f64) -> Lowered {
    let steps = iota(b, len, 1)?;
    let roots = phasors(b, steps, len, sign)?;
    b.add(Fourier, &[x, roots])
}

/// Bluestein's algorithm, which makes any length a convolution whose length is a power of two.
fn chirp_transform(b: &mut Builder, x: ValueId, len: Size, sign: f64) -> Lowered {
    let (axis, period) = (signal_axis(b, x), b.sizes().mul(len, TWO));
    let steps = iota(b, len, 1)?;
    let squares = b.binary(Binary::Mul, steps, steps)?;
    let squares = binary_size(b, Binary::Rem, squares, period)?;
    let chirp = phasors(b, squares, period, sign)?;

    let wide = power_of_two(b, period)?;
    let half = onesided_len(b, wide);
    let filter = scale_parts(b, chirp, [1.0, -1.0])?;
    let filter = fit_axis(b, filter, 0, half)?;
    let filter = even_extension(b, filter, wide)?;
    let filter = fast_transform(b, filter, wide, FORWARD)?;
    let filter = binary_size(b, Binary::Div, filter, wide)?;

    let y = multiply(b, x, chirp)?;
    let y = fit_axis(b, y, axis, wide)?;
    let y = fast_transform(b, y, wide, FORWARD)?;
    let y = multiply(b, y, filter)?;
    let y = fast_transform(b, y, wide, INVERSE)?;
    let y = b.narrow(y, axis, Size::ZERO, len)?;
    multiply(b, y, chirp)
}

/// The least power of two that is at least `len`.
fn power_of_two(b: &mut Builder, len: Size) -> Lowered<Size> {
    // Taking a half off keeps the logarithm away from whole numbers, where its rounding would count.
    let len = number(b, len, ElementType::F64)?;
    let below = b.binary_scalar(Binary::Sub, len, 0.5)?;
    let log = b.unary(Unary::Log, below)?;
    let exponent = chain(b, log, &[(Binary::Div, LN_2), (Binary::Add, 1.0)])?;
    let (one, exponent) = (b.scalar(ElementType::I64, 1)?, b.cast(exponent, ElementType::I64)?);
    let power = b.binary(Binary::ShiftLeft, one, exponent)?;
    b.read_length(power)
}

/// For a column of integers, the points on the unit circle at `steps / period` turns.
fn phasors(b: &mut Builder, steps: ValueId, period: Size, sign: f64) -> Lowered {
    let steps = b.cast(steps, ElementType::F64)?;
    let turns = binary_size(b, Binary::Div, steps, period)?;
    let angles = b.binary_scalar(Binary::Mul, turns, sign * TAU)?;
    let parts = [b.unary(Unary::Cos, angles)?, b.unary(Unary::Sin, angles)?];
    b.add(Concat { axis: 1 }, &parts)
}

fn scale_parts(b: &mut Builder, x: ValueId, factors: [f64; 2]) -> Lowered {
    let factors = b.constant(Tensor::new(&[2], &factors)?);
    b.binary(Binary::Mul, x, factors)
}

/// Multiplies each signal by one vector of complex numbers.
fn multiply(b: &mut Builder, x: ValueId, by: ValueId) -> Lowered {
    let (axis, swap) = (b.ty(x).rank() - 1, b.size_vector(&[Size::ONE, Size::ZERO])?);
    let swapped = b.add(Gather { axis: 1 }, &[by, swap])?;
    let by_times_i = scale_parts(b, swapped, [-1.0, 1.0])?;
    let real = b.narrow(x, axis, Size::ZERO, Size::ONE)?;
    let imaginary = b.narrow(x, axis, Size::ONE, Size::ONE)?;
    let terms = [b.binary(Binary::Mul, real, by)?, b.binary(Binary::Mul, imaginary, by_times_i)?];
    b.add(Binary::Add, &terms)
}
