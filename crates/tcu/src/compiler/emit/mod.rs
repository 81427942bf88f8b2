//! Turns placed layers into instructions.
//!
//! A layer that does not fit is cut into *partitions* of places, and each of those into *stages* of
//! blocks. Each such *piece* fills the accumulators, takes the layer's steps and stores its
//! results.

mod cut;
mod pools;
mod scratch;
mod steps;
mod sums;
mod writer;

use std::ops::Range;

use self::cut::Cut;
use self::scratch::Scratch;
use self::writer::Writer;
use super::network::{Layer, Network, Source, Step};
use super::placement::{Home, Placement};
use super::tiles::{Vectors, Work};
use crate::{Architecture, Instruction};

/// The last accumulator holds a constant.
const RESERVED_ACCUMULATORS: usize = 1;

pub(super) struct Emitted {
    pub instructions: Vec<Instruction>,
    pub layers: Vec<EmittedLayer>,
    pub local_peak: usize,
}

#[derive(Clone, Debug)]
pub struct EmittedLayer {
    pub instructions: Range<usize>,
    pub partitions: usize,
    pub stages: usize,
    /// The most accumulators that a piece takes.
    pub accumulators: usize,
}

#[derive(Clone)]
struct Piece {
    places: Range<usize>,
    blocks: Range<usize>,
}

impl Piece {
    fn len(&self) -> usize {
        self.places.len() * self.blocks.len()
    }

    /// The place and the block that each accumulator holds.
    fn vectors(&self) -> impl Iterator<Item = (usize, usize)> {
        self.blocks.clone().flat_map(|block| self.places.clone().map(move |place| (place, block)))
    }
}

struct Emitter<'a> {
    network: &'a Network,
    architecture: &'a Architecture,
    writer: Writer,
    scratch: Scratch<'a>,
    /// What the array holds, as a tile and a bias, and what the reserved accumulator does.
    weights: Option<(Vectors, Option<Vectors>)>,
    constant: Option<Option<Vectors>>,
}

/// The accumulators that one vector of a layer needs, with its operands.
fn accumulators_per_vector(layer: &Layer) -> usize {
    let has_operand = layer.steps.iter().any(|step| matches!(step, Step::Tensor(..)));
    let pooled = if let Source::Pool(pool) = &layer.source { pool.taps[1].count } else { 0 };
    1 + pooled.max(has_operand.into())
}

pub(super) fn least_accumulators(network: &Network) -> usize {
    network.layers.iter().map(accumulators_per_vector).max().unwrap_or(0) + RESERVED_ACCUMULATORS
}

/// The most vectors that one vector of a sum reads from DRAM.
fn most_inputs(network: &Network, works: &[Work], placement: &Placement) -> usize {
    let is_in_dram = |tensor: usize| matches!(placement.homes[tensor], Home::Dram(_));
    let layers = network.layers.iter().zip(works);
    let layers =
        layers.filter(|(layer, _)| layer.source.terms().iter().any(|term| is_in_dram(term.input)));
    let vectors = layers
        .flat_map(|(layer, work)| (0..layer.grid.vectors()).map(|vector| work.products(vector)));
    let inputs = vectors
        .map(|products| products.iter().filter(|it| is_in_dram(it.source.tensor as usize)).count());
    inputs.max().unwrap_or(0)
}

pub(super) fn least_local(
    network: &Network,
    works: &[Work],
    placement: &Placement,
    lanes: usize,
) -> usize {
    placement.local_end + Scratch::least(placement, lanes, most_inputs(network, works, placement))
}

/// The architecture must have the least accumulators and local memory.
pub(super) fn emit(
    network: &Network,
    works: &[Work],
    placement: &Placement,
    architecture: &Architecture,
) -> Emitted {
    let inputs = most_inputs(network, works, placement);
    let scratch =
        Scratch::new(placement, architecture.array_size, inputs, architecture.local_depth);
    let (writer, weights, constant) = (Writer::new(architecture), None, None);
    let mut emitter = Emitter { network, architecture, writer, scratch, weights, constant };
    // A bias alone shifts in only one row, and the others must not be left as they were found.
    emitter.writer.load_weights(None, architecture.array_size);
    let layers =
        network.layers.iter().zip(works).map(|(layer, work)| emitter.layer(layer, work)).collect();
    let (instructions, local_peak) = (emitter.writer.instructions, emitter.scratch.high_water);
    Emitted { instructions, layers, local_peak }
}

impl Emitter<'_> {
    fn layer(&mut self, layer: &Layer, work: &Work) -> EmittedLayer {
        let (first, blocks) = (self.writer.instructions.len(), layer.grid.blocks());
        let Cut { partitions, stage_blocks, shares_inputs, most_inputs } = self.cut(layer, work);
        self.scratch.begin_layer(most_inputs, partitions.len() > 1);
        for places in &partitions {
            let piece = |blocks| Piece { places: places.clone(), blocks };
            for start in (0..blocks).step_by(stage_blocks) {
                let own = piece(start..blocks.min(start + stage_blocks));
                if let Source::Pool(pool) = &layer.source {
                    self.pool(layer, pool, work, &own);
                } else {
                    if start == 0 || !shares_inputs {
                        let inputs = self.missing(
                            layer,
                            work,
                            &if shares_inputs { piece(0..blocks) } else { own.clone() },
                        );
                        self.scratch.stage(&mut self.writer, inputs);
                    }
                    self.sum(layer, work, &own);
                }
                self.steps(layer, work, &own);
            }
        }
        let places = partitions.iter().map(Range::len).max().unwrap_or(0);
        EmittedLayer {
            instructions: first..self.writer.instructions.len(),
            partitions: partitions.len(),
            stages: blocks.div_ceil(stage_blocks),
            accumulators: places * stage_blocks * accumulators_per_vector(layer),
        }
    }
}
