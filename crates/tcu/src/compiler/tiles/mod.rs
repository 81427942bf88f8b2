//! A layer's work as products of single vectors and *tiles* of weights, with all its constants.

mod clamps;
mod constants;
mod filters;
mod shuffle;
mod stream;

use std::collections::HashSet;

use bayplan_graph::ops::Pooling;

pub(crate) use self::clamps::Clamp;
pub(crate) use self::constants::{Constants, Vectors};
use self::filters::Convolution;
use self::shuffle::Shuffle;
pub(crate) use self::stream::Stream;
use super::grid::Grid;
use super::network::{Layer, Map, Network, Pool, Source, Step, TensorId, Term};

/// The relative error that the rounding of its shares may give a mean.
const MAX_MEAN_ERROR: f32 = 0.01;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub tile: Vectors,
    pub source: VectorId,
}

/// One vector of one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VectorId {
    pub tensor: u32,
    pub vector: u32,
}

impl VectorId {
    pub fn new(tensor: TensorId, vector: usize) -> Self {
        Self { tensor: tensor as u32, vector: vector as u32 }
    }
}

impl Product {
    fn new(tile: Vectors, tensor: TensorId, vector: usize) -> Self {
        Self { tile, source: VectorId::new(tensor, vector) }
    }
}

/// Its lists go through the vectors of the layer's grid. A constant of `None` is zeros.
#[derive(Debug, Default)]
pub(crate) struct Work {
    products: Vec<Product>,
    ends: Vec<usize>,
    /// What is added to those products.
    pub stream: Option<Stream>,
    pub biases: Vec<Option<Vectors>>,
    /// For each step, its constant for each block, or those of its curve.
    pub operands: Vec<Vec<Option<Vectors>>>,
    /// For each step, the moves that could take it in place of the SIMD unit.
    pub clamps: Vec<Option<Clamp>>,
    /// For a mean and each place: what each row's sum is multiplied by, and then their sum.
    pub shares: Vec<[Option<Vectors>; 2]>,
    /// For a mean and each place, a last factor where the shares are too coarse for the window.
    pub corrections: Vec<Option<Vectors>>,
}

impl Work {
    pub fn of(network: &Network, layer: &Layer, constants: &mut Constants) -> Self {
        let (grid, mut work) = (&layer.grid, Self::default());
        match &layer.source {
            Source::Sum { .. } => {
                work.add_products(network, layer, constants);
                work.add_biases(layer, constants);
            }
            Source::Pool(pool) => {
                work.add_shares(pool, &network.tensors[pool.input], grid, constants)
            }
        }
        for (at, step) in layer.steps.iter().enumerate() {
            work.clamps.push(Clamp::of(layer, at, constants));
            work.operands.push(match step {
                Step::Constant(_, values) | Step::LeakyRelu(values) => (0..grid.blocks())
                    .map(|block| constants.by_channel(grid, block, |at| values[at]))
                    .collect(),
                Step::Curve(curve) => {
                    let values = curve.constants(constants.ty);
                    values.into_iter().map(|value| constants.in_all_lanes(value)).collect()
                }
                Step::Tensor(..) | Step::Gate(_) | Step::Store(_) => Vec::new(),
            });
        }
        work
    }

    /// What is summed into one vector.
    pub fn products(&self, vector: usize) -> &[Product] {
        &self.products
            [vector.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[vector]]
    }

    /// Roughly what the hardware takes for the layer's vectors, and for loading each tile once.
    /// A vector of a tile takes `fetch_cycles` to reach local memory.
    pub fn cycles(&self, layer: &Layer, fetch_cycles: u64) -> [u64; 2] {
        let steps = layer.steps.iter().zip(&self.operands).map(|(step, operands)| match step {
            Step::Store(_) => 1,
            Step::Constant(..) | Step::Gate(_) => 4,
            Step::Tensor(..) | Step::LeakyRelu(_) => 8,
            Step::Curve(_) => 12 + 3 * operands.len(),
        });
        let pooled = match &layer.source {
            Source::Pool(pool) => 2 + 3 * pool.taps[0].count * pool.taps[1].count,
            Source::Sum { .. } => 0,
        };
        let vectors = self.products.len() + layer.grid.vectors() * (pooled + steps.sum::<usize>());
        if layer.source.simd_filters().is_some() {
            return [(vectors + 3 * self.products.len()) as u64, 0];
        }
        let load_and_drain = 3 * layer.grid.lanes as u64 + 1;
        let tile = |tile: Vectors| load_and_drain + fetch_cycles * u64::from(tile.count);
        let stream = self.stream.as_ref().map_or(0, |it| it.cycles(&layer.grid, fetch_cycles));
        [vectors as u64 + stream, self.tiles().into_iter().map(tile).sum()]
    }

    pub fn product_count(&self) -> usize {
        self.products.len()
    }

    pub fn tiles(&self) -> HashSet<Vectors> {
        let (mut tiles, mut recent) = (HashSet::new(), &[][..]);
        for products in (0..self.ends.len()).map(|vector| self.products(vector)) {
            // Most vectors have the same tiles as the one before.
            if !products.iter().map(|it| it.tile).eq(recent.iter().map(|it: &Product| it.tile)) {
                tiles.extend(
                    products.iter().map(|it| it.tile).filter(|&it| it != Vectors::IDENTITY),
                );
            }
            recent = products;
        }
        tiles
    }

    fn add_products(&mut self, network: &Network, layer: &Layer, constants: &mut Constants) {
        let (grid, terms) = (&layer.grid, layer.source.terms());
        if let ([Term { input, map: Map::Filters(filters) }], true) =
            (terms, layer.source.is_stream())
        {
            let grids = [&network.tensors[*input], grid];
            self.stream = Some(Stream::new(filters, *input, grids, constants));
        }
        let streamed = self.stream.as_ref().map_or(0, |stream| stream.vectors);
        let convolutions = terms.iter().filter_map(|term| {
            let grids = [&network.tensors[term.input], grid];
            Some(Convolution::new(term.filters()?, term.input, grids, streamed))
        });
        let mut convolutions: Vec<_> = convolutions.collect();
        let shuffles = terms.iter().filter_map(|term| match &term.map {
            Map::Shuffle(sources) => {
                Some(Shuffle::new(sources, term.input, &network.tensors[term.input], grid))
            }
            Map::Filters(_) => None,
        });
        let mut shuffles: Vec<_> = shuffles.collect();
        for (block, place) in
            (0..grid.blocks()).flat_map(|it| (0..grid.places()).map(move |at| (it, at)))
        {
            for convolution in &mut convolutions {
                convolution.add_products(place, block, constants, &mut self.products);
            }
            for shuffle in &mut shuffles {
                shuffle.add_products(place, block, constants, &mut self.products);
            }
            self.ends.push(self.products.len());
        }
    }

    fn add_biases(&mut self, layer: &Layer, constants: &mut Constants) {
        let (grid, bias) = (&layer.grid, layer.stored_bias(constants.ty));
        let value = |at: usize| bias[at];
        for block in 0..grid.blocks() {
            if bias.len() == grid.extent.channels {
                let bias = constants.by_channel(grid, block, value);
                self.biases.extend(std::iter::repeat_n(bias, grid.places()));
                continue;
            }
            for place in 0..grid.places() {
                let lanes = grid
                    .elements(place, block)
                    .map(|it| it.map_or(0.0, |it| value(grid.extent.index(it))));
                self.biases.push(constants.add(&lanes.collect::<Vec<_>>()));
            }
        }
    }

    /// A mean is taken of each row first. A whole window's sum would saturate sooner, and one small
    /// factor would be too coarse.
    fn add_shares(&mut self, pool: &Pool, from: &Grid, grid: &Grid, constants: &mut Constants) {
        for place in (0..grid.places()).filter(|_| pool.function != Pooling::Max) {
            let (_, y, place_in_row) = grid.position(place);
            let x = grid.first_column(place_in_row);
            let [rows, columns] =
                [(0, y, from.extent.height), (1, x, from.extent.width)].map(|(axis, at, len)| {
                    let taps = pool.taps[axis];
                    (if pool.function == Pooling::Mean {
                        taps.sources(at, len).count()
                    } else {
                        taps.padded_count(at, len)
                    }) as f32
                });
            let least = constants.ty.step() as f32;
            let first = constants.ty.round(columns.recip()).max(least);
            let second = (rows * columns * first).recip().max(least);
            self.shares.push([first, second].map(|share| constants.in_all_lanes(share)));
            let correction = (rows * columns * first * constants.ty.round(second)).recip();
            let is_needed = (correction - 1.0).abs() > MAX_MEAN_ERROR.max(least);
            self.corrections
                .push(is_needed.then(|| constants.in_all_lanes(correction.max(least))).flatten());
        }
    }
}
