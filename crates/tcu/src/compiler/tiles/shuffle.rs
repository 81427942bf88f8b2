//! The products that move elements about. Only the array can change an element's lane.

use std::collections::HashMap;

use super::{Constants, Product, Vectors};
use crate::compiler::grid::Grid;
use crate::compiler::network::TensorId;

/// A lane of the input, the lane that it goes to, and the bits of its factor.
type Move = (usize, usize, u32);

pub(super) struct Shuffle<'a> {
    sources: &'a [Option<(u32, f32)>],
    input: TensorId,
    from: &'a Grid,
    to: &'a Grid,
    /// By the two blocks, and the moves between them.
    tiles: HashMap<([usize; 2], Vec<Move>), Option<Vectors>>,
}

impl<'a> Shuffle<'a> {
    pub fn new(
        sources: &'a [Option<(u32, f32)>],
        input: TensorId,
        from: &'a Grid,
        to: &'a Grid,
    ) -> Self {
        Self { sources, input, from, to, tiles: HashMap::new() }
    }

    pub fn add_products(
        &mut self,
        place: usize,
        block: usize,
        constants: &mut Constants,
        products: &mut Vec<Product>,
    ) {
        let Self { sources, from, to, .. } = *self;
        let moves = to.elements(place, block).enumerate().filter_map(|(lane, element)| {
            let (source, factor) = sources[to.extent.index(element?)]?;
            let source @ [.., channel] = from.extent.element(source as usize);
            let (vector, from_lane) = from.locate(source)?;
            Some(((vector, channel / from.lanes), (from_lane, lane, factor.to_bits())))
        });
        let mut moves: Vec<_> = moves.collect();
        moves.sort_unstable();

        for moves in moves.chunk_by(|a, b| a.0 == b.0) {
            let (vector, from_block) = moves[0].0;
            let key = ([from_block, block], moves.iter().map(|it| it.1).collect());
            let tile = self.tiles.entry(key).or_insert_with_key(|(_, moves)| {
                let mut matrix = vec![0.0; to.lanes * to.lanes];
                for &(row, column, factor) in moves {
                    matrix[row * to.lanes + column] = f32::from_bits(factor);
                }
                constants.tile(&matrix, (from, from_block), (to, block))
            });
            products.extend(tile.map(|tile| Product::new(tile, self.input, vector)));
        }
    }
}
