//! Chooses the dense layers whose weights are a [stream](crate::compiler::tiles::Stream).

use crate::compiler::network::{Layer, Map, Network, Step, Taps, Term, Unit};
use crate::compiler::tiles::{Constants, Work};
use crate::timing::Timeline;
use crate::{Architecture, Bus};

/// Both counts are rough, so a stream must save at least one part in this many.
const MARGIN: u64 = 16;

/// A vector takes `fetch_cycles` to reach local memory.
pub(super) fn choose_streams(
    network: &mut Network,
    architecture: &Architecture,
    bus: Bus,
    fetch_cycles: u64,
) {
    let (ty, lanes) = (architecture.data_type, architecture.array_size);
    // The fetch of a tile of weights hides the array's drain, at the price of a latency.
    let latency = Timeline::new(architecture, bus).fetch_cycles().0;
    let hidden = if fetch_cycles > 0 { (2 * lanes as u64).saturating_sub(latency) } else { 0 };
    for index in 0..network.layers.len() {
        if !can_stream(network, &network.layers[index], architecture) {
            continue;
        }
        let mut streamed = network.layers[index].clone();
        if let [Term { map: Map::Filters(filters), .. }] = streamed.source.terms_mut() {
            filters.unit = Unit::Stream;
        }
        let [before, after] = [&network.layers[index], &streamed].map(|layer| {
            let work = Work::of(network, layer, &mut Constants::new(ty, lanes));
            work.cycles(layer, fetch_cycles).iter().sum::<u64>()
                - hidden * work.tiles().len() as u64
        });
        if after + after / MARGIN < before {
            network.layers[index] = streamed;
        }
    }
}

/// With several images, each tile of weights is used several times anyway.
fn can_stream(network: &Network, layer: &Layer, architecture: &Architecture) -> bool {
    let [Term { input, map: Map::Filters(filters) }] = layer.source.terms() else { return false };
    let (from, lanes) = (&network.tensors[*input], architecture.array_size);
    let knots = layer.steps.iter().map(|step| match step {
        Step::Curve(curve) => curve.constants(architecture.data_type).len(),
        _ => 0,
    });
    filters.taps == [from.extent.height, from.extent.width].map(Taps::whole)
        && (filters.groups, from.extent.images) == (1, 1)
        && from.vectors() >= lanes
        && 2 * lanes * lanes + knots.max().unwrap_or(0) < architecture.accumulator_depth
}
