//! What an importer says about the gathers and loops that it makes of an operator.
//!
//! Their indices are computed from positions, so nothing else shows what an element depends on.

use super::flow::Cause;
use crate::{Builder, ValueId};

/// How `result` is made, as seen along one of its axes.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub result: ValueId,
    pub axis: usize,
    /// The operands that have this axis, and where.
    pub along: Vec<(ValueId, usize)>,
    /// Those of which each index needs all.
    pub whole: Vec<ValueId>,
    /// Without it, each index needs only the same index.
    pub resampling: Option<Resampling>,
}

/// Element `i` of a result is made of those of the input that are nearer than `radius` to
/// `(i + offsets[0]) / scale - offsets[1]`.
#[derive(Clone, Debug)]
pub struct Resampling {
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
    /// Each index of `result` along `axis` needs only the same index of those `along` it.
    pub fn note_lanes(
        &mut self,
        (result, axis): (ValueId, usize),
        along: Vec<(ValueId, usize)>,
        whole: Vec<ValueId>,
    ) {
        self.graph.notes.push(Note { result, axis, along, whole, resampling: None });
    }

    pub fn note_resampling(&mut self, [input, result]: [ValueId; 2], axis: usize, how: Resampling) {
        let (along, whole) = (vec![(input, axis)], Vec::new());
        self.graph.notes.push(Note { result, axis, along, whole, resampling: Some(how) });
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
