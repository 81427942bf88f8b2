//! Cuts a layer into pieces that fit the accumulators and local memory.

use std::ops::Range;

use super::{Emitter, Piece};
use crate::compiler::network::{Layer, Source};
use crate::compiler::tiles::{VectorId, Work};

pub(super) struct Cut {
    pub partitions: Vec<Range<usize>>,
    pub stage_blocks: usize,
    /// Whether a partition's inputs are fetched once for all its stages.
    pub shares_inputs: bool,
    pub most_inputs: usize,
}

impl Emitter<'_> {
    /// What a piece of a sum reads from DRAM.
    pub(super) fn missing(&self, layer: &Layer, work: &Work, piece: &Piece) -> Vec<VectorId> {
        let products = piece
            .vectors()
            .flat_map(|(place, block)| work.products(layer.grid.vector(place, block)));
        self.scratch.missing(products.map(|product| product.source))
    }

    /// The fewest partitions that fit, since each loads all the tiles again.
    ///
    /// Their inputs take the `usual` vectors of local memory, or the `most` to save a partition.
    pub(super) fn cut(&self, layer: &Layer, work: &Work, [most, usual]: [usize; 2]) -> Cut {
        if work.stream.is_some() {
            return self.cut_stream(layer, usual);
        }
        let (places, blocks) = (layer.grid.places(), layer.grid.blocks());
        let most_vectors = self.free_accumulators / self.accumulators_per_vector(layer);
        let cut = |count: usize| Cut {
            partitions: (0..count)
                .map(|at| places * at / count..places * (at + 1) / count)
                .collect(),
            stage_blocks: (most_vectors / places.div_ceil(count)).min(blocks),
            shares_inputs: false,
            most_inputs: 0,
        };
        let mut count = places.div_ceil(most_vectors);
        if matches!(layer.source, Source::Pool(_)) || layer.source.simd_filters().is_some() {
            return cut(count);
        }

        let inputs = |places: &Range<usize>, blocks| {
            self.missing(layer, work, &Piece { places: places.clone(), blocks }).len()
        };
        // In a dense layer all blocks read the same inputs, and in a depthwise one each has its
        // own. But one block of a port is strided, and DRAM is slow at that.
        let middle = places / 2..places / 2 + 1;
        let reads_port = layer.reads().any(|tensor| self.network.tensors[tensor].is_port);
        let mut shares_inputs =
            reads_port || 4 * inputs(&middle, 0..1) >= 3 * inputs(&middle, 0..blocks);
        loop {
            let (found, together) = (cut(count), if shares_inputs { blocks } else { 1 });
            let sizes = (0..blocks).step_by(together).flat_map(|first| {
                found.partitions.iter().map(move |places| inputs(places, first..first + together))
            });
            let most_inputs = sizes.max().unwrap_or(0);
            let room = if count == 1 || count == places { most } else { usual };
            if most_inputs <= room {
                let stage_blocks = found.stage_blocks.min(together);
                return Cut { shares_inputs, most_inputs, stage_blocks, ..found };
            }
            assert!(count < places || shares_inputs, "there is room for one vector's inputs");
            shares_inputs &= count < places;
            count = (count * most_inputs / room.max(1)).max(count + 1).min(places);
        }
    }
}
