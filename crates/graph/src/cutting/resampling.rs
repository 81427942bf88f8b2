//! What an importer says about the gathers that it makes of a resize.
//!
//! Their indices are computed from positions, so nothing else shows that they slide along.

use super::flow::Cause;
use crate::{Builder, ValueId};

/// Element `i` of `result` is made of those of `input` that are nearer than `radius` to
/// `(i + offsets[0]) / scale - offsets[1]`.
#[derive(Clone, Debug)]
pub struct Resampling {
    pub input: ValueId,
    pub result: ValueId,
    pub axis: usize,
    /// `None` if coordinates are mapped in another way.
    pub offsets: Option<[f64; 2]>,
    pub radius: f64,
    /// Whether the radius grows by as much as the axis shrinks.
    pub widens: bool,
    /// Whether one element is picked, so that rounding a coordinate can change it wholly.
    pub picks: bool,
    /// Whether the mapping depends on the ratio of the two lengths.
    pub follows_lengths: bool,
}

impl Builder {
    pub fn note_resampling(&mut self, resampling: Resampling) {
        self.graph.resamplings.push(resampling);
    }
}

impl Resampling {
    /// The result's spoiled elements. Each pair is for the input and then the result.
    pub(super) fn spoiled(
        &self,
        [low, high]: [i64; 2],
        lengths: [i64; 2],
        losses: [i64; 2],
    ) -> Result<[i64; 2], Cause> {
        let [before, after] = self.offsets.ok_or("maps coordinates by the axis's whole length")?;
        let crosswise = |side: usize| i128::from(lengths[side]) * i128::from(losses[1 - side]);
        if losses[1] <= 0 || (self.follows_lengths && crosswise(0) != crosswise(1)) {
            return Err("has a scale that depends on the axis's whole length");
        }
        let scale = losses[1] as f64 / losses[0] as f64;
        if self.picks && f64::from(scale as f32) != scale {
            return Err("has a rounded scale, so its nearest pixels depend on where they are");
        }
        let radius = if self.widens { self.radius / scale.min(1.0) } else { self.radius };
        let index_at = |coordinate: f64| (coordinate + after) * scale - before;
        let first = index_at(low as f64 - 1.0 + radius).ceil() as i64;
        let last = index_at((lengths[0] - high) as f64 - radius).floor() as i64;
        Ok([first, (lengths[1] - 1).saturating_sub(last)])
    }
}
