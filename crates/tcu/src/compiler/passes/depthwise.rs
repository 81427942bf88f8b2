//! Gives a depthwise convolution of a small map to the SIMD unit.
//!
//! The array needs a whole tile for each tap, of which only the diagonal counts. The SIMD unit is
//! slower for each pixel, but needs just that diagonal, and other fetches can hide behind it.

use crate::Architecture;
use crate::compiler::grid::Packing;
use crate::compiler::network::{Map, Network, Term, Unit};

/// A SIMD product takes 4 cycles where the array takes 1.
const EXTRA_CYCLES: u64 = 3;

/// A vector of a tile takes `fetch_cycles` to reach local memory.
pub(super) fn choose_units(network: &mut Network, architecture: &Architecture, fetch_cycles: u64) {
    let tile_cycles = architecture.array_size as u64 * (3 + fetch_cycles);
    for layer in &mut network.layers {
        let [Term { input, map: Map::Filters(filters) }] = layer.source.terms_mut() else {
            continue;
        };
        let (grid, taps) = (&layer.grid, filters.filter_len());
        // A mean has the same tile for all its taps and blocks.
        let products_per_tile =
            grid.places() * if filters.is_mean() { taps * grid.blocks() } else { 1 };
        let is_faster = (filters.depth, filters.groups) == (1, grid.extent.channels)
            && taps > 1
            && [grid.packing, network.tensors[*input].packing] == [Packing::NONE; 2]
            && 16 * (1 + taps) <= architecture.accumulator_depth / 2
            && EXTRA_CYCLES * (products_per_tile as u64) < tile_cycles;
        filters.unit = if is_faster { Unit::Simd } else { Unit::Array };
    }
}
