//! Fills the accumulators with a sum of products, one tile at a time.

use std::cmp::Reverse;

use super::{Emitter, Piece};
use crate::Route;
use crate::compiler::network::Layer;
use crate::compiler::tiles::{Vectors, Work};

/// The products of one tile for one block, as pairs of a local address and an accumulator.
pub(super) struct Pass {
    pub tile: Vectors,
    pub bias: Option<Vectors>,
    pub pairs: Vec<[usize; 2]>,
}

impl Emitter<'_> {
    pub(super) fn sum(&mut self, layer: &Layer, work: &Work, piece: &Piece) {
        let vectors = || piece.vectors().map(|(place, block)| layer.grid.vector(place, block));
        let mut products = Vec::new();
        for (sum, vector) in vectors().enumerate() {
            let own = work.products(vector).iter();
            products.extend(own.map(|it| (it.tile, sum, self.scratch.address(it.source))));
        }
        products.sort_unstable();
        let block = |sum: usize| sum / piece.places.len();
        let passes =
            products.chunk_by(|a, b| a.0 == b.0 && block(a.1) == block(b.1)).map(|own| Pass {
                tile: own[0].0,
                bias: None,
                pairs: in_turns(own.iter().map(|&(_, sum, source)| [source, sum]).collect()),
            });
        let mut passes: Vec<_> = passes.collect();

        let mut biases: Vec<_> = vectors().map(|vector| work.biases[vector]).collect();
        hand_out_biases(&mut passes, &mut biases);
        // Block by block, so that steps can begin early. But the passes of a dense layer go by
        // input, to take turns among the accumulators.
        let turn = |sum: usize| if piece.places.len() == 1 { 0 } else { block(sum) };
        passes.sort_by_key(|Pass { tile, pairs, .. }| {
            (*tile == Vectors::IDENTITY, turn(pairs[0][1]), pairs[0][0])
        });
        let mut is_written = vec![false; piece.len()];
        passes.iter().for_each(|pass| self.pass(pass, &mut is_written));

        // What is left is a bias that no tile could carry, or a sum of nothing.
        let rest = (0..piece.len()).filter(|&sum| biases[sum].is_some() || !is_written[sum]);
        let mut rest: Vec<_> = rest.map(|sum| (biases[sum], is_written[sum], sum)).collect();
        rest.sort_unstable();
        for own in rest.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (bias, accumulate, _) = own[0];
            let bias = bias.map(|row| self.scratch.constant(&mut self.writer, row));
            self.writer.load_weights(bias, 1);
            self.weights = None;
            self.writer.multiply(
                &own.iter().map(|it| [it.2; 2]).collect::<Vec<_>>(),
                false,
                accumulate,
            );
        }
    }

    pub(super) fn pass(&mut self, &Pass { tile, bias, ref pairs }: &Pass, is_written: &mut [bool]) {
        if is_written[pairs[0][1]] {
            // Before the weights, since anything between those and their products costs time.
            self.writer.prepare_to_accumulate(pairs[0][1]);
        }
        if tile != Vectors::IDENTITY && self.weights.replace((tile, bias)) != Some((tile, bias)) {
            let [start, bias] = self.scratch.constants(&mut self.writer, [Some(tile), bias]);
            let rows = tile.count as usize;
            self.writer.load_weights(None, self.architecture.array_size - rows);
            self.writer.load_weights(start, rows);
            self.writer.load_weights(bias, 1);
        }

        let flags = pairs.iter().map(|&[_, sum]| std::mem::replace(&mut is_written[sum], true));
        let (flags, mut rest): (Vec<_>, _) = (flags.collect(), &pairs[..]);
        for flags in flags.chunk_by(PartialEq::eq) {
            let pairs = rest.split_off(..flags.len()).expect("each pair has a flag");
            match (tile, flags[0]) {
                (Vectors::IDENTITY, true) => {
                    self.writer.move_vectors(Route::OntoAccumulators, pairs)
                }
                (Vectors::IDENTITY, false) => {
                    self.writer.move_vectors(Route::ToAccumulators, pairs)
                }
                (_, accumulate) => self.writer.multiply(pairs, true, accumulate),
            }
        }
    }
}

/// Where sums have several products each, they take turns: none can take two in a row.
fn in_turns(pairs: Vec<[usize; 2]>) -> Vec<[usize; 2]> {
    if pairs.is_sorted_by(|a, b| a[1] < b[1]) {
        return pairs;
    }
    let turns = pairs.chunk_by(|a, b| a[1] == b[1]).flat_map(|own| own.iter().enumerate());
    let mut turns: Vec<_> = turns.collect();
    turns.sort_by_key(|it| it.0);
    turns.into_iter().map(|it| *it.1).collect()
}

/// Every product adds the array's bias, so each sum must get its own from just one. The longest
/// passes are asked first, and what they take is removed from `biases`.
fn hand_out_biases(passes: &mut [Pass], biases: &mut [Option<Vectors>]) {
    passes.sort_by_key(|pass| Reverse(pass.pairs.len()));
    for pass in passes.iter_mut().filter(|pass| pass.tile != Vectors::IDENTITY) {
        let (sums, bias) = (pass.pairs.iter().map(|pair| pair[1]), biases[pass.pairs[0][1]]);
        if sums.clone().all(|sum| biases[sum] == bias) && sums.clone().is_sorted_by(|a, b| a < b) {
            sums.for_each(|sum| biases[sum] = None);
            pass.bias = bias;
        }
    }
}
