//! Turns placed layers into instructions.
//!
//! A layer that does not fit is cut into *partitions* of places, and each of those into *stages* of
//! blocks. Each such *piece* fills the accumulators, takes the layer's steps and stores its
//! results.

mod clamps;
mod cover;
mod curves;
mod cut;
mod depthwise;
mod interleave;
mod overlap;
mod pools;
mod scratch;
mod steps;
mod stream;
mod sums;
mod writer;

use std::ops::Range;

use self::cover::{Form, relu_forms};
use self::cut::Cut;
use self::interleave::interleave_simd;
use self::overlap::{Scheduled, overlap_transfers};
use self::scratch::Scratch;
use self::writer::Writer;
use super::network::{Filters, Layer, Network, Source, Step};
use super::placement::{Home, Placement};
use super::tiles::{Vectors, Work};
use crate::{Architecture, Bus, Cycles, Instruction};

pub(super) struct Emitted {
    pub instructions: Vec<Instruction>,
    pub layers: Vec<EmittedLayer>,
    pub cycles: u64,
    /// The constants that are fetched, in the order in which DRAM1 must have them.
    pub fetched: Vec<Vectors>,
}

#[derive(Clone, Debug)]
pub struct EmittedLayer {
    pub instructions: Range<usize>,
    pub cycles: Cycles,
    /// The local memory through which its constants and data pass.
    pub scratch: Range<usize>,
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
    /// What the array holds, as a tile and a bias, and what each reserved accumulator does.
    weights: Option<(Vectors, Option<Vectors>)>,
    reserved: Vec<Option<Option<Vectors>>>,
    /// The accumulators that the current layer does not reserve.
    free_accumulators: usize,
    /// That of the current layer's Relus.
    form: Form,
    /// The current piece's first instruction.
    piece_start: usize,
}

/// The accumulators that one vector of a layer needs with its operands, if a pool takes `rows` of
/// its window at once.
fn accumulators_per_vector(layer: &Layer, rows: usize) -> usize {
    let window = match &layer.source {
        sum if sum.is_stream() => layer.grid.lanes.pow(2) - 1,
        Source::Pool(pool) => rows * pool.taps[1].count,
        sum => sum.simd_filters().map_or(0, Filters::filter_len),
    };
    1 + window.max(layer.operands().next().is_some().into())
}

/// The last accumulator holds a constant, and those before it a curve's.
fn reserved_accumulators(layer: &Layer, work: &Work) -> usize {
    let steps = layer.steps.iter().zip(&work.operands);
    let curves = steps.filter(|(step, _)| matches!(step, Step::Curve(_)));
    1 + curves.map(|(_, constants)| constants.len()).max().unwrap_or(0)
}

/// Those before a stream's own, which are left to its layer's sums.
fn skipped_accumulators(layer: &Layer) -> usize {
    if layer.source.is_stream() { layer.grid.lanes.pow(2) } else { 0 }
}

pub(super) fn least_accumulators(network: &Network, works: &[Work]) -> usize {
    let least = |(layer, work)| {
        accumulators_per_vector(layer, 1)
            + skipped_accumulators(layer)
            + reserved_accumulators(layer, work)
    };
    network.layers.iter().zip(works).map(least).max().unwrap_or(1)
}

/// The most vectors that one vector of a sum reads from DRAM, or that a stream needs at once.
fn most_inputs(layer: &Layer, work: &Work, placement: &Placement) -> usize {
    if work.stream.is_some() {
        return layer.grid.lanes;
    }
    let is_in_dram = |tensor: usize| matches!(placement.homes[tensor], Home::Dram(_));
    if !layer.source.terms().iter().any(|term| is_in_dram(term.input)) {
        return 0;
    }
    let vectors = (0..layer.grid.vectors()).map(|vector| work.products(vector));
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
    let layers = network.layers.iter().zip(works);
    let inputs = layers.map(|(layer, work)| most_inputs(layer, work, placement)).max();
    placement.local_end + Scratch::least(placement, lanes, inputs.unwrap_or(0))
}

/// The architecture must have the least accumulators and local memory.
pub(super) fn emit(
    network: &Network,
    works: &[Work],
    placement: &Placement,
    architecture: &Architecture,
    bus: Bus,
) -> Emitted {
    let mut emitter = Emitter {
        network,
        architecture,
        writer: Writer::new(architecture),
        scratch: Scratch::new(placement, architecture.array_size),
        weights: None,
        reserved: Vec::new(),
        free_accumulators: 0,
        form: Form::Simd,
        piece_start: 0,
    };
    // A bias alone shifts in only one row, and the others must not be left as they were found.
    emitter.writer.load_weights(None, architecture.array_size);
    let areas = placement.free_areas(network, architecture.local_depth);
    let forms = relu_forms(network, works, placement, architecture, bus);
    let layers = network.layers.iter().zip(works).zip(areas.into_iter().zip(forms));
    let layers = layers.map(|((layer, work), (area, form))| {
        emitter.form = form;
        let inputs = emitter.scratch.begin_layer(area, most_inputs(layer, work, placement));
        emitter.layer(layer, work, inputs)
    });
    let mut layers: Vec<_> = layers.collect();

    let ends: Vec<_> = layers.iter().map(|layer| layer.instructions.end).collect();
    let Scheduled { instructions, layers: scheduled, cycles } =
        overlap_transfers(&emitter.writer.instructions, &ends, architecture, bus);
    layers.iter_mut().zip(scheduled).for_each(|(it, own)| (it.instructions, it.cycles) = own);
    Emitted { instructions, layers, cycles, fetched: emitter.scratch.fetched }
}

impl Emitter<'_> {
    fn accumulators_per_vector(&self, layer: &Layer) -> usize {
        let rows =
            if let Source::Pool(pool) = &layer.source { self.rows_together(pool) } else { 1 };
        accumulators_per_vector(layer, rows)
    }

    fn layer(&mut self, layer: &Layer, work: &Work, inputs: [usize; 2]) -> EmittedLayer {
        let (first, blocks) = (self.writer.instructions.len(), layer.grid.blocks());
        let reserved = reserved_accumulators(layer, work);
        self.reserved.truncate(reserved);
        self.free_accumulators = self.architecture.accumulator_depth - reserved;
        let Cut { partitions, stage_blocks, shares_inputs, most_inputs } =
            self.cut(layer, work, inputs);
        self.scratch.reserve_inputs(most_inputs);
        for places in &partitions {
            let piece = |blocks| Piece { places: places.clone(), blocks };
            for start in (0..blocks).step_by(stage_blocks) {
                let own = piece(start..blocks.min(start + stage_blocks));
                let mut steps_taken = 0;
                self.piece_start = self.writer.instructions.len();
                if let Source::Pool(pool) = &layer.source {
                    steps_taken = self.pool(layer, pool, work, &own);
                } else if layer.source.simd_filters().is_some() {
                    self.depthwise(layer, work, &own);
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
                    if let Some(stream) = &work.stream {
                        self.stream(layer, stream, &own);
                    }
                }
                self.steps(layer, work, &own, steps_taken);
            }
        }
        interleave_simd(&mut self.writer.instructions[first..], self.architecture.array_size);
        let places = partitions.iter().map(Range::len).max().unwrap_or(0);
        EmittedLayer {
            instructions: first..self.writer.instructions.len(),
            cycles: Cycles::default(),
            scratch: self.scratch.used.clone(),
            partitions: partitions.len(),
            stages: blocks.div_ceil(stage_blocks),
            accumulators: places * stage_blocks * self.accumulators_per_vector(layer)
                + skipped_accumulators(layer)
                + reserved
                - 1,
        }
    }
}
