//! Adds the products of a [`Stream`] to the accumulators.
//!
//! The first `N * N` accumulators are left to the layer's sums. After them, each block has `N` for
//! each column, as `Emulator::run_stream` expects.

use super::cut::Cut;
use super::sums::Pass;
use super::writer::Destination;
use super::{Emitter, Piece};
use crate::compiler::network::Layer;
use crate::compiler::tiles::{Stream, VectorId};
use crate::{Route, SimdOp};

impl Emitter<'_> {
    /// Each block passes `N` vectors through local memory, of which there is `room`.
    pub(super) fn cut_stream(&self, layer: &Layer, room: usize) -> Cut {
        let (lanes, blocks) = (layer.grid.lanes, layer.grid.blocks());
        let most = (self.free_accumulators / lanes.pow(2) - 1).min(lanes.pow(2)).min(room / lanes);
        let stage_blocks = blocks.div_ceil(blocks.div_ceil(most));
        let (partitions, most_inputs) = (std::iter::once(0..1).collect(), stage_blocks * lanes);
        Cut { partitions, stage_blocks, shares_inputs: false, most_inputs }
    }

    pub(super) fn stream(&mut self, layer: &Layer, stream: &Stream, piece: &Piece) {
        let lanes = layer.grid.lanes;
        let first_sum = |block: usize, column: usize| ((1 + block) * lanes + column) * lanes;
        for (tile, weights) in stream.weights.iter().enumerate() {
            self.load_inputs(stream, tile);
            for (block, columns) in weights[piece.blocks.clone()].iter().enumerate() {
                for (column, &weights) in columns.iter().enumerate() {
                    let local = self.scratch.constant(&mut self.writer, weights);
                    let pairs =
                        (local..).zip(first_sum(block, column)..).take(weights.count as usize);
                    let pairs: Vec<_> = pairs.map(<[usize; 2]>::from).collect();
                    self.writer.multiply(&pairs, true, tile > 0);
                }
            }
        }

        // Each output's lanes come together in its sum for the first column.
        let count =
            (layer.grid.extent.channels - piece.blocks.start * lanes).min(piece.len() * lanes);
        let sum = |output: usize, column| first_sum(output / lanes, column) + output % lanes;
        for (column, &mask) in stream.masks.iter().enumerate() {
            let mask = self.constant_sum(Some(mask));
            self.writer.load_register(mask);
            let onto = if column == 0 { Destination::Sum } else { Destination::OntoSum };
            for output in 0..count {
                self.writer.combine(SimdOp::Multiply, sum(output, column), onto(sum(output, 0)));
            }
        }

        let local = self.scratch.spare(count);
        let pairs: Vec<_> = (0..count).map(|output| [local + output, sum(output, 0)]).collect();
        self.writer.move_vectors(Route::FromAccumulators, &pairs);
        for (lane, &tile) in stream.totals.iter().enumerate().take(count) {
            let pairs = (lane..count).step_by(lanes).map(|output| [local + output, output / lanes]);
            self.pass(
                &Pass { tile, bias: None, pairs: pairs.collect() },
                &mut vec![true; piece.len()],
            );
        }
    }

    /// Loads the array with one tile of a stream's input, and no bias.
    fn load_inputs(&mut self, stream: &Stream, tile: usize) {
        let lanes = self.architecture.array_size;
        let rows = tile * lanes..stream.vectors.min((tile + 1) * lanes);
        let missing = self.scratch.missing(rows.clone().map(|it| VectorId::new(stream.input, it)));
        self.scratch.stage(&mut self.writer, missing);
        let start = self.scratch.address(VectorId::new(stream.input, rows.start));
        self.writer.load_weights(None, lanes - rows.len());
        self.writer.load_weights(Some(start), rows.len());
        self.writer.load_weights(None, 1);
        self.weights = None;
    }
}
