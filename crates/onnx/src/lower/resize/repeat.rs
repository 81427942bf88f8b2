//! Enlarging by a whole factor without interpolation, which only repeats each element.

use bayplan_graph::ops::Expand;
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::shape::MAX_RANK;

use super::Stretch;
use super::coordinates::Mapping;
use super::filter::{Filter, Rounding};
use crate::lower::Lowered;

/// Beyond this, rounding could move a coordinate to the next element.
const MAX_FACTOR: f64 = 64.0;

/// The result as one broadcast, if it is one. `places` says where each axis is in `x`.
pub(super) fn whole_times(
    b: &mut Builder,
    x: ValueId,
    places: &[usize],
    stretches: &[Stretch],
    mapping: Mapping,
    filter: Filter,
) -> Option<Lowered> {
    use Mapping::{Asymmetric, HalfPixel, HalfPixelOrFirst};
    use Rounding::{Down, HalfDown, HalfUp, Legacy};

    let repeats = matches!(
        (mapping, filter),
        (Asymmetric, Filter::Nearest(Down | Legacy))
            | (HalfPixel | HalfPixelOrFirst, Filter::Nearest(HalfDown | HalfUp))
    );
    if !repeats || places.len() + stretches.len() > MAX_RANK {
        return None;
    }
    let (mut factors, mut result) = (vec![None; places.len()], b.ty(x).shape.clone());
    for stretch in stretches {
        let scale = b.as_scalar(stretch.scale)?.to_f64();
        let factor = Size::Fixed(scale as i64);
        let is_whole = scale.fract() == 0.0 && (1.0..=MAX_FACTOR).contains(&scale);
        (is_whole && b.sizes().mul(stretch.from, factor) == stretch.to).then_some(())?;
        (factors[places[stretch.axis]], result[places[stretch.axis]]) = (Some(factor), stretch.to);
    }

    let spread = |factor: fn(Size) -> Size| -> Vec<Size> {
        let axes = b.ty(x).shape.iter().zip(&factors);
        axes.flat_map(|(&len, own)| [Some(len), own.map(factor)]).flatten().collect()
    };
    let (single, shape) = (spread(|_| Size::ONE), spread(|factor| factor));
    let repeated = b.reshape(x, single).and_then(|x| b.add(Expand { shape }, &[x]));
    Some(repeated.and_then(|repeated| b.reshape(repeated, result)))
}
