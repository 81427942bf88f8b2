//! Masks that are added to attention scores. They broadcast to `[batch, heads, queries, keys]`.

use bayplan_graph::ops::{Binary, Iota, Select};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use crate::lower::Lowered;
use crate::lower::arrays::multiples;
use crate::lower::operands::{indices, with_shape};

pub(crate) const HIDDEN: f64 = f64::NEG_INFINITY;

/// 0 where `is_visible`, and `penalty` elsewhere.
pub(crate) fn unless(b: &mut Builder, is_visible: ValueId, penalty: f64) -> Lowered {
    let choices = [b.scalar(ElementType::F32, 0.0)?, b.scalar(ElementType::F32, penalty)?];
    b.add(Select, &[is_visible, choices[0], choices[1]])
}

/// A vector with an integer for each batch entry, as `i64` that broadcast to the scores.
pub(crate) fn per_entry(b: &mut Builder, x: ValueId, name: &str, batch: Size) -> Lowered {
    let x = with_shape(b, x, name, &[batch])?;
    let x = indices(b, x, name)?;
    b.reshape(x, vec![batch, Size::ONE, Size::ONE, Size::ONE])
}

/// Whether each of `keys` keys comes before `end`.
pub(crate) fn is_before(b: &mut Builder, keys: Size, end: ValueId) -> Lowered {
    let positions = b.add(Iota { len: keys }, &[])?;
    b.binary(Binary::Less, positions, end)
}

/// The positions of `queries` queries from `first` on, as a column.
pub(crate) fn positions_from(b: &mut Builder, first: ValueId, queries: Size) -> Lowered {
    let steps = multiples(b, Size::ONE, &[queries, Size::ONE])?;
    b.binary(Binary::Add, first, steps)
}

/// How many keys a query sees on each side of its own position. `None` is no limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reach {
    pub back: Option<i64>,
    pub ahead: Option<i64>,
}

impl Reach {
    pub const CAUSAL: Self = Self { back: None, ahead: Some(0) };

    /// A mask for each limit. `query` is a column of the queries' positions among the keys.
    pub fn masks(self, b: &mut Builder, query: ValueId, keys: Size) -> Lowered<Vec<ValueId>> {
        let key = b.add(Iota { len: keys }, &[])?;
        let limits = [(self.back, query, key), (self.ahead, key, query)];
        let limits = limits.into_iter().filter_map(|(gap, late, early)| Some((gap?, late, early)));
        limits
            .map(|(gap, late, early)| {
                // No tensor is this long, and a greater gap could overflow.
                let earliest = b.binary_scalar(Binary::Sub, late, gap.min(i64::MAX / 2))?;
                let is_visible = b.binary(Binary::LessEqual, earliest, early)?;
                unless(b, is_visible, HIDDEN)
            })
            .collect()
    }
}
