//! Rewrites of the network that bring its constants into range, or save cycles under every strategy.

mod channels;
mod depthwise;
mod merge;
mod needs;
mod packing;
mod pools;
mod ranges;
mod signs;
mod streams;
mod thresholds;
mod unfolding;

use super::network::Network;
use crate::{Architecture, Bus};

/// A network as it was before it lost channels for its weights' rounding.
#[derive(Clone, Debug)]
pub(crate) struct Unpruned {
    pub network: Network,
    /// For each tensor that has lost channels, those that it keeps.
    pub kept: Vec<Option<Vec<usize>>>,
}

pub(super) fn optimize(
    network: &mut Network,
    architecture: &Architecture,
    bus: Bus,
) -> Option<Unpruned> {
    let ty = architecture.data_type;
    merge::continue_in_accumulators(network);
    thresholds::fold_scales_past_relus(network, ty);
    ranges::split_constants(network, ty);
    pools::pool_before_activations(network);
    signs::negate_relus(network, ty);

    let other = unfolding::unfolded(network, ty, fetch_cycles(network, architecture, bus));
    let plain = lay_out(network, architecture, bus);
    // Packing may save the same cycles, so only the finished networks can be compared.
    let Some(mut other) = other else { return plain };
    let unpruned = lay_out(&mut other, architecture, bus);
    let fetch_cycles = fetch_cycles(network, architecture, bus);
    let total = |it: &Network| -> u64 {
        it.layers.iter().map(|layer| packing::cycles(it, layer, ty, fetch_cycles)).sum()
    };
    if total(network) <= total(&other) {
        return plain;
    }
    *network = other;
    unpruned
}

/// Decides what each tensor keeps, and how that lies in its vectors.
fn lay_out(network: &mut Network, architecture: &Architecture, bus: Bus) -> Option<Unpruned> {
    let ty = architecture.data_type;
    let copies = packing::copy_narrow_inputs(network);
    needs::keep_what_is_read(network);
    let (whole, kept) = (network.clone(), channels::drop_unread_channels(network, ty));
    let fetch_cycles = fetch_cycles(network, architecture, bus);
    packing::pack_pixels(network, ty, fetch_cycles, &copies);
    depthwise::choose_units(network, architecture, fetch_cycles);
    streams::choose_streams(network, architecture, bus, fetch_cycles);
    kept.iter().any(Option::is_some).then_some(Unpruned { network: whole, kept })
}

/// What a vector of a tile takes to reach local memory.
fn fetch_cycles(network: &Network, architecture: &Architecture, bus: Bus) -> u64 {
    let may_preload = network.weight_count() < architecture.local_depth * architecture.array_size;
    if may_preload { 0 } else { bus.words(architecture) as u64 }
}
