//! Fourier transforms. A complex number is a last axis of two elements.

use std::f64::consts::{LN_2, TAU};

use bayplan_graph::ops::{Binary, Concat, Fourier, Gather, Select, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::{
    append_axes, around, binary_size, chain, fit_axis, iota, multiples, number, widen,
};
use super::axes::Axes;
use super::operands::{shape_of, with_shape};
use super::{Lowered, Operator, operator};
use crate::node::{Node, only};

pub(super) const OPERATORS: &[Operator] = &[
    operator("DFT", 3, &["axis", "inverse", "onesided"], dft).note(
        "A one-sided spectrum is cut or extended to `dft_length` as in NumPy, not ONNX Runtime.",
    ),
    operator("STFT", 4, &["onesided"], stft),
];

const TWO: Size = Size::Fixed(2);

/// A free length that divides this has only small prime factors.
const SMOOTH: i64 = (1 << 24) * 3_i64.pow(6) * 5_i64.pow(5) * 7 * 7 * 11 * 13;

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
        (false, _) => spectrum(b, lines, len, parts[0], is_onesided)?,
        (true, false) => inverse(b, lines, len)?,
        (true, true) => {
            let full = mirror_spectrum(b, lines, len)?;
            let signal = inverse(b, full, len)?;
            b.narrow(signal, 3, Size::ZERO, Size::ONE)?
        }
    };
    let y = b.cast(y, ty.element)?;
    let y = b.transpose(y, &[0, 2, 1, 3])?;
    let [_, len, _, parts] = shape_of(b, y, "output")?;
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
    let [_, samples, parts] = shape_of(b, x, "signal")?;
    let step = b.read_length(node.input(1)?)?;
    let len = match (window, node.optional(3)) {
        (Some(window), _) => shape_of::<1>(b, window, "window")?[0],
        (None, Some(len)) => b.read_length(len)?,
        (None, None) => samples,
    };
    if let (Some(window), Some(declared)) = (window, node.optional(3)) {
        let declared = b.read_length(declared)?;
        with_shape(b, window, "window", &[declared])?;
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
        let window = b.cast(window, b.ty(frames).element)?;
        let window = append_axes(b, window, 1)?;
        frames = b.binary(Binary::Mul, frames, window)?;
    }
    let y = spectrum(b, frames, len, parts, node.flag("onesided", true)?)?;
    b.cast(y, b.ty(x).element)
}

/// Real or complex numbers as complex ones, of at least `f32`.
fn complex(b: &mut Builder, x: ValueId) -> Lowered {
    let ty = b.ty(x).clone();
    ensure!(ty.element.is_float(), "expected floats, found {ty}");
    let parts = ty.shape[ty.rank() - 1];
    b.require("the length of the last axis and 2", parts, Relation::BroadcastsTo, TWO)?;
    let wide = widen(b, x)?;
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

/// `parts` is 1 if the signal was given as real numbers.
fn spectrum(b: &mut Builder, x: ValueId, len: Size, parts: Size, is_onesided: bool) -> Lowered {
    let mut full = transform(b, x, len, FORWARD)?;
    if parts == Size::ONE {
        // A real signal's highest frequency is real, and rounding should not give it a phase.
        // Among the spectrum's numbers, its imaginary part is the one at `len + 1`.
        let half = b.sizes().floor_div(len, TWO);
        let even_len = b.sizes().mul(half, TWO);
        let is_even = b.sizes().equal(even_len, len);
        let after = b.sizes().add(len, Size::ONE);
        let position = b.sizes().select(is_even, after, Size::Fixed(-1));
        let positions = multiples(b, Size::ONE, &[len, TWO])?;
        let is_zero = binary_size(b, Binary::Equal, positions, position)?;
        let zero = b.scalar(b.ty(full).element, 0.0)?;
        full = b.add(Select, &[is_zero, zero, full])?;
    }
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
    let by_method = |b: &mut Builder, x, len, is_fast| {
        if is_fast {
            return fast_transform(b, x, len, sign);
        }
        // It takes three transforms, whose errors add up.
        let wide = b.cast(x, ElementType::F64)?;
        let y = chirp_transform(b, wide, len, sign)?;
        b.cast(y, b.ty(x).element)
    };
    if let Some(fixed) = len.fixed() {
        return by_method(b, x, len, Fourier::accepts(fixed));
    }
    let smooth = b.scalar(ElementType::I64, SMOOTH)?;
    let rest = binary_size(b, Binary::Rem, smooth, len)?;
    let is_fast = b.binary_scalar(Binary::Equal, rest, 0)?;
    let depth = b.depth();
    let results = b.branch(is_fast, |b, is_fast| {
        let x = b.capture(x, b.depth() - depth);
        let len = b.ty(x).shape[signal_axis(b, x)];
        Ok(vec![by_method(b, x, len, is_fast)?])
    })?;
    Ok(results[0])
}

fn fast_transform(b: &mut Builder, x: ValueId, len: Size, sign: f64) -> Lowered {
    let steps = iota(b, len, 1)?;
    let roots = phasors(b, steps, len, sign)?;
    let roots = b.cast(roots, b.ty(x).element)?;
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
    // Taking a half off keeps the logarithm from whole numbers, where its rounding would count.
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
    let factors = b.cast(factors, b.ty(x).element)?;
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
