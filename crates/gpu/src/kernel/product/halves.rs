//! Whether a product's right operand keeps its digits as `f16`, and how tensor cores fetch it.

use bayplan_graph::{Constant, WeightFormat};

use crate::packing::{FITS_HALVES, Packing, fits_halves};

/// Whether the words of `packing` are pairs of rows that tensor cores can take as they are.
pub(super) fn has_pairs(packing: &Packing, groups: usize, depth: Option<usize>) -> bool {
    packing.format() == WeightFormat::F16
        && !packing.has_blocks()
        && (groups == 1 || depth.is_some_and(|depth| depth % 2 == 0))
}

/// Whether rounding to `f16` would neither overflow nor leave the weights without their digits.
pub(super) fn can_round(weights: &Constant, column_axis: usize) -> bool {
    match bound_of_integers(weights, column_axis) {
        Some(bound) => FITS_HALVES.contains(&bound),
        None => fits_halves(weights),
    }
}

/// No weight is larger than this. It comes from the scales, since decoding would take far longer.
fn bound_of_integers(weights: &Constant, column_axis: usize) -> Option<f32> {
    let encoded = weights.encoded().filter(|it| it.format().is_integer())?;
    let block_len = encoded.encoding(column_axis)?.block_len;
    let [zero_points, scales] = encoded.load_per_block(column_axis).ok()?;
    let columns = weights.shape()[column_axis];
    let blocks = (weights.element_count() / columns).div_ceil(block_len);
    let largest_code = (1 << encoded.format().bits()) as f32;
    let bound = |at: usize| {
        let (column, block) = (at / blocks, at % blocks);
        let zero_point = zero_points.as_ref().map_or(0.0, |it| it.get(column, block));
        let scale = scales.as_ref().map_or(1.0, |it| it.get(column, block));
        ((largest_code + zero_point.abs()) * scale).abs()
    };
    (0..columns * blocks).map(bound).max_by(f32::total_cmp)
}
