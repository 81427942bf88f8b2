//! The tapers and filter banks that go with Fourier transforms.

use std::f64::consts::TAU;

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::arrays::{append_axes, binary_size, chain, filled, float_iota};
use super::{Lowered, Operator, operator};
use crate::node::Node;
use crate::types::element_type;

const TAPER: &[&str] = &["output_datatype", "periodic"];

/// The frequency in hertz about which the mel scale turns from linear to logarithmic.
const MEL_CORNER: f64 = 700.0;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BlackmanWindow", 1, TAPER, |b, node| cosine_sum(b, node, &[0.42, -0.5, 0.08])),
    operator("HammingWindow", 1, &["alpha", "beta", "output_datatype", "periodic"], hamming),
    operator("HannWindow", 1, TAPER, |b, node| cosine_sum(b, node, &[0.5, -0.5])),
    operator("MelWeightMatrix", 5, &["output_datatype"], mel_weight_matrix),
];

fn hamming(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let level = if node.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    let (alpha, beta) = (node.float("alpha")?, node.float("beta")?);
    cosine_sum(b, node, &[alpha.unwrap_or(level), -beta.unwrap_or(1.0 - level)])
}

/// A taper with these amplitudes for its harmonics, from the constant one on.
fn cosine_sum(b: &mut Builder, node: &Node<'_>, amplitudes: &[f64]) -> Lowered {
    let len = b.read_length(node.input(0)?)?;
    let period = if node.flag("periodic", true)? { len } else { b.sizes().sub(len, Size::ONE) };
    let steps = float_iota(b, len, ElementType::F64)?;
    let turns = binary_size(b, Binary::Div, steps, period)?;
    let mut sum = filled(b, ElementType::F64, &[len], amplitudes[0])?;
    for (harmonic, &amplitude) in amplitudes.iter().enumerate().skip(1) {
        let angles = b.binary_scalar(Binary::Mul, turns, harmonic as f64 * TAU)?;
        let wave = b.unary(Unary::Cos, angles)?;
        let wave = b.binary_scalar(Binary::Mul, wave, amplitude)?;
        sum = b.binary(Binary::Add, sum, wave)?;
    }
    to_output_type(b, node, sum)
}

/// A column for each filter: a triangle that peaks at one edge, and spans the edges on both sides.
fn mel_weight_matrix(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (filters, len) = (b.read_length(node.input(0)?)?, b.read_length(node.input(1)?)?);
    let edges = mel_edges(b, node, filters, len)?;
    let peaks = b.narrow(edges, 0, Size::ONE, filters)?;
    let half = b.sizes().floor_div(len, Size::Fixed(2));
    let count = b.sizes().add(half, Size::ONE);
    let bins = float_iota(b, count, ElementType::F64)?;
    let bins = append_axes(b, bins, 1)?;

    let lows = b.narrow(edges, 0, Size::ZERO, filters)?;
    let highs = b.narrow(edges, 0, Size::Fixed(2), filters)?;
    let is_rising = b.binary(Binary::Less, bins, peaks)?;
    let feet = b.add(Select, &[is_rising, lows, highs])?;
    let (distances, widths) =
        (b.binary(Binary::Sub, bins, peaks)?, b.binary(Binary::Sub, feet, peaks)?);
    let drops = b.binary(Binary::Div, distances, widths)?;
    let drops = b.unary(Unary::Abs, drops)?;
    let weights = chain(b, drops, &[(Binary::Min, 1.0), (Binary::Mul, -1.0), (Binary::Add, 1.0)])?;
    // A peak is 1 even where its slope has no width.
    let (is_peak, one) = (b.binary(Binary::Equal, bins, peaks)?, b.scalar(ElementType::F64, 1)?);
    let weights = b.add(Select, &[is_peak, one, weights])?;
    to_output_type(b, node, weights)
}

/// The frequency bins of two more points than there are filters, evenly spaced in mels.
fn mel_edges(b: &mut Builder, node: &Node<'_>, filters: Size, len: Size) -> Lowered {
    let number = |b: &mut Builder, index| {
        let value = b.reshape(node.input(index)?, Vec::new())?;
        b.cast(value, ElementType::F64)
    };
    // Only even spacing matters, so the scale's constant factor is left out.
    let mels = |b: &mut Builder, index| {
        let hertz = number(b, index)?;
        let ratio = b.binary_scalar(Binary::Div, hertz, MEL_CORNER)?;
        b.unary(Unary::Log1p, ratio)
    };
    let (sample_rate, low, high) = (number(b, 2)?, mels(b, 3)?, mels(b, 4)?);
    let (count, bins) = (b.sizes().add(filters, Size::Fixed(2)), b.sizes().add(len, Size::ONE));
    let range = b.binary(Binary::Sub, high, low)?;
    let spacing = binary_size(b, Binary::Div, range, count)?;
    let steps = float_iota(b, count, ElementType::F64)?;
    let offsets = b.binary(Binary::Mul, steps, spacing)?;
    let points = b.binary(Binary::Add, offsets, low)?;

    let ratios = b.unary(Unary::Expm1, points)?;
    let hertz = b.binary_scalar(Binary::Mul, ratios, MEL_CORNER)?;
    let scaled = binary_size(b, Binary::Mul, hertz, bins)?;
    let edges = b.binary(Binary::Div, scaled, sample_rate)?;
    b.unary(Unary::Floor, edges)
}

fn to_output_type(b: &mut Builder, node: &Node<'_>, x: ValueId) -> Lowered {
    b.cast(x, node.int("output_datatype")?.map_or(Ok(ElementType::F32), element_type)?)
}
