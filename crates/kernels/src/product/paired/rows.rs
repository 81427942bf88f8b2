//! Copies the left operand's rows into tiles, scaled to the weights.
//!
//! A tile has a header, and then [`STEP`] elements of each row in turn. As one stream, the processor
//! fetches it better than it would five.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::survey::Surveyed;
use crate::Isa;
use crate::isa::vectorize;
use crate::vector::{WIDE, Wide, load, splat};

/// Five rows of two vectors, four vectors of the panel and two broadcasts fill 16 registers.
pub(super) const TILE_ROWS: usize = 5;
/// Two pairs.
pub(super) const STEP: usize = 4;
/// The floats before a tile's elements. They keep those aligned.
const HEADER: usize = WIDE;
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
    const UNSCALED: Self = Self { factor: 0.0, correction: 0.0 };

    #[inline(always)]
    pub fn of(tile: &[f32], row: usize) -> Self {
        Self { factor: tile[2 * row], correction: tile[2 * row + 1] }
    }
}

/// Where a tile has element `k` of its first row.
#[inline(always)]
pub(super) fn position(k: usize) -> usize {
    HEADER + k / STEP * STEP * TILE_ROWS + k % STEP
}

pub(super) fn tile_len(depth: usize) -> usize {
    position(depth.next_multiple_of(STEP)).next_multiple_of(WIDE)
}

/// The floats in which a row is put together.
pub(super) fn row_len(depth: usize) -> usize {
    (depth + 1).next_multiple_of(WIDE)
}

/// Sets one `row` of a `tile`. `values` is scratch of [`row_len`].
pub(super) fn prepare_row<'a>(
    isa: Isa,
    survey: &Surveyed<'_>,
    segments: impl Iterator<Item = &'a [f32]>,
    values: &mut [f32],
    (tile, row): (&mut [f32], usize),
) {
    let mut depth = 0;
    for segment in segments {
        values[depth..][..segment.len()].copy_from_slice(segment);
        depth += segment.len();
    }
    values[depth..].fill(0.0);
    assert!(row < TILE_ROWS);
    vectorize!(isa, |simd| {
        let Header { factor, correction } = measure(simd, survey, depth, values);
        tile[2 * row..][..2].copy_from_slice(&[factor, correction]);
        let gain = if factor == 0.0 { 1.0 } else { factor.recip() };
        let steps = tile[HEADER..].as_chunks_mut::<STEP>().0.as_chunks_mut::<TILE_ROWS>().0;
        for (step, values) in steps.iter_mut().zip(values.as_chunks().0) {
            step[row] = (f32x4::load_array_ref(simd, values) * gain).to_array();
        }
    });
}

#[inline(always)]
fn measure<S: Simd>(simd: S, survey: &Surveyed<'_>, depth: usize, values: &[f32]) -> Header {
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
        return Header::UNSCALED;
    }
    // The nearest power of two, by which scaling is exact.
    let ratio = survey.typical / mean_square.sqrt() * std::f32::consts::SQRT_2;
    let gain = f32::from_bits(ratio.to_bits() & f32::INFINITY.to_bits());
    Header { factor: gain.recip(), correction: correction * gain * gain }
}
