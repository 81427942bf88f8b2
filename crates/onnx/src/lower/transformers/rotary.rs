//! Rotary position embeddings.

use bayplan_graph::ops::{Binary, Concat, Expand, Gather, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};

use super::heads::{merge_heads, split_heads};
use crate::lower::arrays::merge_axes;
use crate::lower::indexing::checked_indices;
use crate::lower::operands::{positive, require_broadcast, shape_of, with_shape};
use crate::lower::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[operator(
    "RotaryEmbedding",
    4,
    &["interleaved", "num_heads", "rotary_embedding_dim"],
    rotary_embedding,
)];

/// An angle for each token and each pair of elements, as `[batch, tokens, pairs]`.
#[derive(Clone, Copy)]
pub(crate) struct Rotation {
    cos: ValueId,
    sin: ValueId,
    /// Whether a pair is two neighbours, rather than one element from each half.
    interleaved: bool,
}

impl Rotation {
    /// Looks `[batch, tokens]` positions up in tables of cosines and sines.
    pub fn at(
        b: &mut Builder,
        tables: [ValueId; 2],
        positions: ValueId,
        interleaved: bool,
    ) -> Lowered<Self> {
        shape_of::<2>(b, positions, "position_ids")?;
        let shape @ [len, _] = shape_of(b, tables[0], "cos_cache")?;
        with_shape(b, tables[1], "sin_cache", &shape)?;
        let positions = checked_indices(b, positions, len)?;
        let [cos, sin] = tables.map(|table| b.add(Gather { axis: 0 }, &[table, positions]));
        Ok(Self { cos: cos?, sin: sin?, interleaved })
    }

    /// Rotates the first elements of each head of `[batch, heads, tokens, head size]`.
    pub fn apply(self, b: &mut Builder, x: ValueId) -> Lowered {
        let [batch, heads, tokens, head_size] = shape_of(b, x, "input")?;
        let angles @ [angle_batch, angle_tokens, pairs] = shape_of(b, self.cos, "cos_cache")?;
        require_broadcast(b, self.cos, "cos_cache", &[batch, tokens, pairs])?;
        let sin = with_shape(b, self.sin, "sin_cache", &angles)?;

        // Both elements of a pair have its angle.
        let width = b.sizes().mul(pairs, Size::Fixed(2));
        let outer = [angle_batch, Size::ONE, angle_tokens];
        let mut for_each_element = |table| {
            let table = b.reshape(table, self.with_pairs(&outer, pairs, Size::ONE))?;
            let shape = self.with_pairs(&outer, pairs, Size::Fixed(2));
            let table = b.add(Expand { shape }, &[table])?;
            if self.interleaved { Ok(table) } else { merge_axes(b, table, 3..5) }
        };
        let (cos, sin) = (for_each_element(self.cos)?, for_each_element(sin)?);

        // Neighbours are the two halves of a row of their own.
        let (mut rows, mut half) = (b.narrow(x, 3, Size::ZERO, width)?, pairs);
        if self.interleaved {
            (rows, half) =
                (b.reshape(rows, vec![batch, heads, tokens, pairs, Size::Fixed(2)])?, Size::ONE);
        }
        let (along, across) = (b.binary(Binary::Mul, rows, cos)?, quarter_turn(b, rows, half)?);
        let across = b.binary(Binary::Mul, across, sin)?;
        let turned = b.binary(Binary::Add, along, across)?;
        let turned = b.reshape(turned, vec![batch, heads, tokens, width])?;
        let rest = b.sizes().sub(head_size, width);
        if rest == Size::ZERO {
            return Ok(turned);
        }
        let kept = b.narrow(x, 3, width, rest)?;
        b.add(Concat { axis: 3 }, &[turned, kept])
    }

    /// The `outer` axes, and then those of the pairs and of the elements in one, in their order.
    fn with_pairs(self, outer: &[Size], pairs: Size, elements: Size) -> Vec<Size> {
        [outer, &if self.interleaved { [pairs, elements] } else { [elements, pairs] }].concat()
    }

    /// Rotates a RotaryEmbedding's input, which has `heads` heads if it has no axis for them.
    pub fn embed(self, b: &mut Builder, node: &Node<'_>, heads: Option<Size>) -> Lowered {
        let x = node.input(0)?;
        let x = heads.map_or(Ok(x), |heads| split_heads(b, x, "input", heads))?;
        let [_, found, _, head_size] = shape_of(b, x, "input")?;
        if let Some(stated) = node.int("num_heads")?.filter(|&stated| stated != 0) {
            b.require("`num_heads` and the heads", Size::Fixed(stated), Relation::Equal, found)?;
        }
        let stated = node.int("rotary_embedding_dim")?.unwrap_or(0);
        ensure!(stated >= 0, "`rotary_embedding_dim` is {stated}, but cannot be negative");
        let width = if stated == 0 { head_size } else { Size::Fixed(stated) };
        let cached = self.width(b)?;
        b.require("the rotated width and twice the cache's", width, Relation::Equal, cached)?;
        let turned = self.apply(b, x)?;
        if heads.is_some() { merge_heads(b, turned) } else { Ok(turned) }
    }

    /// How many elements of a head are rotated.
    pub fn width(self, b: &mut Builder) -> Lowered<Size> {
        let [_, _, pairs] = shape_of(b, self.cos, "cos_cache")?;
        Ok(b.sizes().mul(pairs, Size::Fixed(2)))
    }
}

/// Turns rows `[x, y]`, whose parts are `half` long, into `[-y, x]`.
fn quarter_turn(b: &mut Builder, rows: ValueId, half: Size) -> Lowered {
    let axis = b.ty(rows).rank() - 1;
    let (x, y) = (b.narrow(rows, axis, Size::ZERO, half)?, b.narrow(rows, axis, half, half)?);
    let y = b.unary(Unary::Neg, y)?;
    b.add(Concat { axis }, &[y, x])
}

fn rotary_embedding(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (cos, sin, interleaved) =
        (node.input(1)?, node.input(2)?, node.flag("interleaved", false)?);
    let rotation = match node.optional(3) {
        Some(positions) => Rotation::at(b, [cos, sin], positions, interleaved)?,
        None => Rotation { cos, sin, interleaved },
    };
    let is_merged = b.ty(node.input(0)?).rank() == 3;
    rotation.embed(b, node, is_merged.then(|| positive(node, "num_heads")).transpose()?)
}
