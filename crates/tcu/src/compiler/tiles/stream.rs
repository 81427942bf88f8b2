//! A dense layer whose inputs are the tiles, and whose weights pass through the array.
//!
//! A tile of weights that is used once takes three times as long as its vectors would take to pass.
//! So `N` vectors of the input are loaded instead. A vector of weights then belongs to one output and
//! one *column* of that tile, and only that lane of its product counts. Masks pick those lanes, and
//! a last product adds them up.

use super::{Constants, Vectors};
use crate::compiler::grid::Grid;
use crate::compiler::network::{Filters, TensorId};

#[derive(Debug)]
pub(crate) struct Stream {
    pub input: TensorId,
    /// How many of the input's vectors are tiles. The rest go through tiles of weights.
    pub vectors: usize,
    /// By tile, block and column, a vector for each of the block's outputs.
    pub weights: Vec<Vec<Vec<Vectors>>>,
    /// For each column, a one in its lane.
    pub masks: Vec<Vectors>,
    /// For each lane of a block, the tile that adds all columns up there.
    pub totals: Vec<Vectors>,
}

impl Stream {
    pub(super) fn new(
        filters: &Filters,
        input: TensorId,
        [from, to]: [&Grid; 2],
        constants: &mut Constants,
    ) -> Self {
        let (lanes, extent, outputs) = (from.lanes, from.extent, to.extent.channels);
        let columns = lanes.min(from.packing.pixels * extent.channels);
        // A last tile that is not full must not add to the constants.
        let rest = from.vectors() % lanes;
        let vectors = from.vectors() - if outputs <= rest * to.blocks() { 0 } else { rest };

        // For each lane of each vector, the position of its weight in a filter.
        let mut positions = vec![None; from.vectors().next_multiple_of(lanes) * lanes];
        for element @ [_, y, x, channel] in (0..extent.len()).map(|at| extent.element(at)) {
            let (vector, lane) = from.locate(element).expect("a dense layer reads all its input");
            positions[vector * lanes + lane] =
                Some((channel * extent.height + y) * extent.width + x);
        }
        let tiles = positions.chunks(lanes * lanes).take(vectors.div_ceil(lanes));
        let weights = tiles.map(|tile| {
            let blocks = filters.weights.chunks(lanes * filters.filter_len()).map(|block| {
                let of_column = |column: usize| {
                    let weights = block.chunks(filters.filter_len()).flat_map(|filter| {
                        tile[column..]
                            .iter()
                            .step_by(lanes)
                            .map(|at| at.map_or(0.0, |at| filter[at]))
                    });
                    constants.whole(&weights.collect::<Vec<_>>())
                };
                (0..columns).map(of_column).collect()
            });
            blocks.collect()
        });
        let weights = weights.collect();

        let mut ones = |lane: usize, count: usize| {
            let ones = (0..count * lanes).map(|at| f32::from(at % lanes == lane));
            constants.whole(&ones.collect::<Vec<_>>())
        };
        let masks = (0..columns).map(|column| ones(column, 1)).collect();
        let totals = (0..lanes.min(outputs)).map(|lane| ones(lane, columns)).collect();
        Self { input, vectors, weights, masks, totals }
    }

    /// The vectors of weights that pass through the array.
    pub fn len(&self) -> u64 {
        self.weights.iter().flatten().flatten().map(|it| u64::from(it.count)).sum()
    }

    /// Roughly what it takes, if a vector takes `fetch_cycles` to reach local memory.
    pub(super) fn cycles(&self, to: &Grid, fetch_cycles: u64) -> u64 {
        let (columns, outputs) = (self.masks.len() as u64, to.extent.channels as u64);
        let tiles = (self.weights.len() + self.totals.len() + 1) as u64;
        let fetched = self.len() + columns * (1 + self.totals.len() as u64);
        let masking = 4 * (columns + 1) * (outputs + 1);
        self.len() + fetched * fetch_cycles + masking + tiles * (3 * to.lanes as u64 + 1)
    }
}
