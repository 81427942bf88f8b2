//! The products of a convolution.

use std::collections::HashMap;

use super::{Constants, Product, Vectors};
use crate::compiler::grid::Grid;
use crate::compiler::network::{Filters, TensorId, Unit};

/// How one vector of a row feeds another: for each pair of their slots, the tap between them.
type Pattern = Vec<[usize; 3]>;

pub(super) struct Convolution<'a> {
    filters: &'a Filters,
    input: TensorId,
    from: &'a Grid,
    to: &'a Grid,
    /// How many of the input's first vectors are left to a stream.
    streamed: usize,
    patterns: Vec<Pattern>,
    /// For each place in a row of the result, the input's places in a row, and their patterns.
    feeds: Vec<Vec<(usize, usize)>>,
    /// For the current block: by tap along y, pattern and input block, once it is known.
    block: usize,
    tiles: Vec<Option<Option<Vectors>>>,
}

impl<'a> Convolution<'a> {
    pub fn new(
        filters: &'a Filters,
        input: TensorId,
        [from, to]: [&'a Grid; 2],
        streamed: usize,
    ) -> Self {
        let (mut patterns, mut known) = (Vec::new(), HashMap::new());
        let feeds = (0..to.places_in_row()).map(|place| {
            let columns =
                (0..to.packing.pixels).filter_map(|slot| Some((slot, to.column(place, slot)?)));
            let pairs = columns.flat_map(|(slot, x)| {
                filters.taps[1].sources(x, from.extent.width).filter_map(move |(tap, source)| {
                    let (from_place, from_slot) = from.column_place(source)?;
                    Some((from_place, [from_slot, slot, tap]))
                })
            });
            let mut pairs: Vec<_> = pairs.collect();
            pairs.sort_unstable();
            let feeds = pairs.chunk_by(|a, b| a.0 == b.0).map(|pairs| {
                let pattern: Pattern = pairs.iter().map(|pair| pair.1).collect();
                let number = known.entry(pattern).or_insert_with_key(|pattern| {
                    patterns.push(pattern.clone());
                    patterns.len() - 1
                });
                (pairs[0].0, *number)
            });
            feeds.collect()
        });
        let (feeds, block) = (feeds.collect(), usize::MAX);
        Self { filters, input, from, to, streamed, patterns, feeds, block, tiles: Vec::new() }
    }

    pub fn add_products(
        &mut self,
        place: usize,
        block: usize,
        constants: &mut Constants,
        products: &mut Vec<Product>,
    ) {
        let Self { filters, from, to, .. } = *self;
        let outputs = block * to.lanes..to.extent.channels.min((block + 1) * to.lanes);
        let inputs = filters.first_input(outputs.start)
            ..filters.first_input(outputs.end - 1) + filters.depth;
        let blocks = inputs.start / from.lanes..inputs.end.div_ceil(from.lanes);
        if std::mem::replace(&mut self.block, block) != block {
            self.tiles = vec![None; filters.taps[0].count * self.patterns.len() * blocks.len()];
        }

        let (image, y, place_in_row) = to.position(place);
        for (tap, source) in filters.taps[0].sources(y, from.extent.height) {
            let Some(row) = from.row_start(image, source) else { continue };
            for &(from_place, pattern) in &self.feeds[place_in_row] {
                let first = (tap * self.patterns.len() + pattern) * blocks.len();
                for (at, from_block) in (first..).zip(blocks.clone()) {
                    let vector = from.vector(row + from_place, from_block);
                    if vector < self.streamed {
                        continue;
                    }
                    if self.tiles[at].is_none() {
                        let matrix = self.matrix(tap, pattern, from_block);
                        let diagonal =
                            || Vec::from_iter(matrix.iter().copied().step_by(to.lanes + 1));
                        self.tiles[at] = Some(match filters.unit {
                            Unit::Simd => constants.add(&diagonal()),
                            _ => constants.tile(&matrix, (from, from_block), (to, block)),
                        });
                    }
                    products.extend(
                        self.tiles[at].flatten().map(|tile| Product::new(tile, self.input, vector)),
                    );
                }
            }
        }
    }

    fn matrix(&self, y_tap: usize, pattern: usize, from_block: usize) -> Vec<f32> {
        let Self { filters, from, to, block, .. } = *self;
        let (lanes, [down, across]) = (to.lanes, filters.taps.map(|taps| taps.count));
        let mut matrix = vec![0.0; lanes * lanes];
        for output in block * lanes..to.extent.channels.min((block + 1) * lanes) {
            let first = filters.first_input(output);
            for input in
                first.max(from_block * lanes)..(first + filters.depth).min((from_block + 1) * lanes)
            {
                let line = ((output * filters.depth + input - first) * down + y_tap) * across;
                for &[from_slot, slot, x_tap] in &self.patterns[pattern] {
                    let row = from_slot * from.extent.channels + input % lanes;
                    let column = slot * to.extent.channels + output % lanes;
                    matrix[row * lanes + column] += filters.weights[line + x_tap];
                }
            }
        }
        matrix
    }
}
