//! How far into the keys some queries look. A causal or a padding mask ends that early.

use super::{Attention, Head, Matrix};

/// A key that is masked by this much gets a weight of exactly zero, beside one that is masked by no
/// more than `OPEN`, as long as all operands are `TAME`.
const SHUT: f32 = -1e30;
const OPEN: f32 = -1e25;
const TAME: f32 = 1e6;
/// The most that the depth times the scale may be for that to hold.
const MAX_GAIN: f32 = 1e8;

impl Attention {
    /// The number of keys after which all are shut to the first `queries` of `head`, and each of
    /// those has met one that is open.
    pub(super) fn reach(&self, head: &Head<'_>, queries: usize) -> usize {
        let strides = [head.hidden.map(|it| it.strides), head.mask.map(|it| it.strides)];
        let rows_differ = strides.iter().flatten().any(|[down, _]| *down != 0);
        let mut reach = 0;
        // The last query of a causal mask looks farthest, which leaves less to scan for the others.
        for query in (0..if rows_differ { queries } else { 1 }).rev() {
            let level = |key: usize| {
                let is_hidden = head.hidden.is_some_and(|hidden| hidden.get(query, key) != 0);
                head.mask.map_or(0.0, |mask| mask.get(query, key))
                    + if is_hidden { self.fill } else { 0.0 }
            };
            let is_shut = |&key: &usize| level(key) <= SHUT;
            let is_all_shut = match (head.hidden, head.mask) {
                (None, Some(mask)) if mask.strides[1] == 1 && reach > 0 => {
                    all(&mask.from(query, 0).data[reach..self.keys], |level| level <= SHUT)
                }
                _ => false,
            };
            if !is_all_shut {
                reach = self.keys - (reach..self.keys).rev().take_while(is_shut).count();
            }
            if reach == self.keys || !(0..reach).any(|key| level(key) >= OPEN) {
                return self.keys;
            }
        }
        reach
    }

    /// Whether no score could make up for a mask, and no value could turn a weight of zero into NaN.
    /// The elements of each row must be next to each other.
    #[inline(always)]
    pub(super) fn is_tame(&self, head: &Head<'_>) -> bool {
        let mut is_tame = (self.depth as f32 * self.scale).abs() <= MAX_GAIN;
        for key in 0..self.keys {
            let row = |matrix: Matrix<'_, f32>, len| are_tame(&matrix.from(key, 0).data[..len]);
            is_tame &= row(head.keys, self.depth) & row(head.values, self.width);
        }
        is_tame
    }
}

#[inline(always)]
pub(super) fn are_tame(values: &[f32]) -> bool {
    all(values, |value| value.abs() <= TAME)
}

/// It never stops early, so it vectorises.
#[inline(always)]
fn all(values: &[f32], holds: impl Fn(f32) -> bool) -> bool {
    values.iter().fold(true, |all, &value| all & holds(value))
}
