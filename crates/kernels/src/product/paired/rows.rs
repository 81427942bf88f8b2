//! Copies a row of the left operand, scaled to the weights, behind a header.

use fearless_simd::prelude::*;

use super::survey::Surveyed;
use crate::Isa;
use crate::isa::vectorize;
use crate::vector::{WIDE, Wide, load, splat};

/// The floats before a row. They keep it aligned.
pub(super) const HEADER: usize = WIDE;
/// Outside this, a row's squares could have overflowed or vanished.
const MEAN_SQUARES: std::ops::Range<f32> = 1e-24..1e24;
/// A row's squares, each weighed by the least that the weights which it meets can be, must keep this
/// share of what typical weights would give. Otherwise its large elements hardly count in the
/// results, and would bury the digits of those that do.
const LEAST_WEIGHED_SHARE: f32 = 1.0 / 256.0;
/// A row with a smaller share of numbers that are not zero picks weights, and must get them exactly.
const LEAST_FILLED_SHARE: f32 = 1.0 / 32.0;

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// Undoes the scaling. It is 0 for a row that is not scaled, and must be summed plainly.
    pub factor: f32,
    pub correction: f32,
}

impl Header {
    #[inline(always)]
    pub fn of(row: &[f32]) -> Self {
        Self { factor: row[0], correction: row[1] }
    }
}

pub(super) fn row_len(depth: usize) -> usize {
    HEADER + (depth + 1).next_multiple_of(WIDE)
}

pub(super) fn prepare_row<'a>(
    isa: Isa,
    survey: &Surveyed<'_>,
    segments: impl Iterator<Item = &'a [f32]>,
    row: &mut [f32],
) {
    let (header, values) = row.split_at_mut(HEADER);
    let mut depth = 0;
    for segment in segments {
        values[depth..][..segment.len()].copy_from_slice(segment);
        depth += segment.len();
    }
    values[depth..].fill(0.0);
    let found = vectorize!(isa, |simd| scale(simd, survey, depth, values));
    header[..2].copy_from_slice(&[found.factor, found.correction]);
}

#[inline(always)]
fn scale<S: Simd>(simd: S, survey: &Surveyed<'_>, depth: usize, values: &mut [f32]) -> Header {
    let [mut squares, mut weighed, mut neighbours, mut filled] = [splat(simd, 0.0); 4];
    let whole = depth - depth % WIDE;
    for at in (0..whole).step_by(WIDE) {
        let x: Wide<S> = load(simd, values, at);
        squares = x.mul_add(x, squares);
        filled += (x * x * f32::MAX).min(1.0);
        weighed = (x * x).mul_add(load::<S, Wide<S>>(simd, survey.floors, at), weighed);
        neighbours = x.mul_add(load::<S, Wide<S>>(simd, values, at + 1), neighbours);
    }
    let signs = Wide::load_array(simd, std::array::from_fn(|lane| [1.0, 0.0, -1.0, 0.0][lane % 4]));
    let (mut squares, mut weighed) = (squares.reduce_sum(), weighed.reduce_sum());
    for (x, floor) in values[whole..depth].iter().zip(&survey.floors[whole..]) {
        (squares, weighed) = (squares + x * x, weighed + x * x * floor);
    }
    let fours = values[whole..depth].as_chunks().0.iter();
    let correction = fours
        .fold((neighbours * signs).reduce_sum(), |total, [a, b, c, d]| total + (a * b - c * d));
    let mean_square = squares / depth as f32;
    let is_sparse = filled.reduce_sum() < LEAST_FILLED_SHARE * depth as f32;
    if is_sparse || !MEAN_SQUARES.contains(&mean_square) || weighed < LEAST_WEIGHED_SHARE * squares
    {
        return Header { factor: 0.0, correction: 0.0 };
    }
    // The nearest power of two, by which scaling is exact.
    let ratio = survey.typical / mean_square.sqrt() * std::f32::consts::SQRT_2;
    let gain = f32::from_bits(ratio.to_bits() & f32::INFINITY.to_bits());
    values.iter_mut().for_each(|x| *x *= gain);
    Header { factor: gain.recip(), correction: correction * gain * gain }
}
