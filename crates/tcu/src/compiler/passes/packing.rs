//! Puts several pixels into each vector of a tensor with few channels, where that saves cycles.

use bayplan_graph::ops::Pooling;

use crate::DataType;
use crate::compiler::grid::{Grid, Packing};
use crate::compiler::network::{Layer, Network, Source, TensorId};
use crate::compiler::tiles::{Constants, Work};

/// Each tensor's best packing depends on its neighbours', so the search goes round again.
const MAX_ROUNDS: usize = 3;

fn is_narrow(grid: &Grid) -> bool {
    2 * grid.extent.channels <= grid.lanes && grid.extent.width > 1
}

pub(super) fn narrow_inputs(network: &Network) -> Vec<TensorId> {
    let mut is_input: Vec<_> = network.tensors.iter().map(|grid| grid.is_port).collect();
    network.layers.iter().flat_map(Layer::stores).for_each(|tensor| is_input[tensor] = false);
    (0..is_input.len()).filter(|&it| is_input[it] && is_narrow(&network.tensors[it])).collect()
}

/// Gives the products that read a narrow input a copy of it, which may then be packed. Returns the
/// copies.
pub(super) fn copy_narrow_inputs(network: &mut Network) -> Vec<TensorId> {
    let copies = narrow_inputs(network).into_iter().map(|input| {
        let copy = network.copy_input(input, "packing of an input");
        redirect(&mut network.layers[1..], input, copy);
        copy
    });
    copies.collect()
}

fn redirect(layers: &mut [Layer], from: TensorId, to: TensorId) {
    let terms = layers.iter_mut().flat_map(|layer| layer.source.terms_mut());
    terms.filter(|term| term.input == from).for_each(|term| term.input = to);
}

/// A tensor that can be packed, and its writer. If that is a pool, the pool's input comes second.
type Group = Vec<(usize, TensorId)>;

/// Those of `copies` that stay unpacked are removed again.
pub(super) fn pack_pixels(
    network: &mut Network,
    ty: DataType,
    fetch_cycles: u64,
    copies: &[TensorId],
) {
    let readers = network.readers();
    let groups = (0..network.layers.len()).filter_map(|writer| group(network, &readers, writer));
    let groups: Vec<_> = groups.collect();

    for _ in 0..MAX_ROUNDS {
        let mut has_changed = false;
        for group in groups.iter().rev() {
            let tensor = group[0].1;
            let before = network.tensors[tensor].packing;
            let options = options(&network.tensors[tensor], group.len() > 1);
            let cycles_with = |network: &mut Network, packing| {
                pack(network, group, packing);
                let is_dropped = packing == Packing::NONE && copies.contains(&tensor);
                let writers = group.iter().map(|it| &it.0).filter(|_| !is_dropped);
                let layers = readers[tensor].iter().chain(writers).map(|&it| &network.layers[it]);
                layers.map(|layer| cycles(network, layer, ty, fetch_cycles)).sum::<u64>()
            };
            let best = options.into_iter().min_by_key(|&packing| cycles_with(network, packing));
            let best = best.unwrap_or(before);
            pack(network, group, best);
            has_changed |= best != before;
        }
        if !has_changed {
            break;
        }
    }

    for &copy in copies {
        let writer = network.layers.iter().position(|layer| layer.stores().eq([copy]));
        if let Some(writer) = writer.filter(|_| network.tensors[copy].packing == Packing::NONE) {
            let input = network.layers.remove(writer).source.terms()[0].input;
            redirect(&mut network.layers, copy, input);
        }
    }
}

/// The one tensor that a layer stores, if it is narrow and the layer's steps read no other.
fn narrow_result(network: &Network, layer: &Layer) -> Option<TensorId> {
    let mut stores = layer.stores();
    let tensor = stores.next().filter(|_| stores.next().is_none())?;
    let grid = &network.tensors[tensor];
    (is_narrow(grid) && !grid.is_port && layer.operands().next().is_none()).then_some(tensor)
}

fn group(network: &Network, readers: &[Vec<usize>], writer: usize) -> Option<Group> {
    let (layers, tensor) = (&network.layers, narrow_result(network, &network.layers[writer])?);
    if readers[tensor].iter().any(|&it| layers[it].unmoved_reads().any(|read| read == tensor)) {
        return None;
    }
    let Source::Pool(pool) = &layers[writer].source else { return Some(vec![(writer, tensor)]) };
    let feeder = layers.iter().position(|it| narrow_result(network, it) == Some(pool.input))?;
    // Windows that tile each row lie in the same lanes, wherever they are in their vectors.
    let (taps, [from, to]) = (pool.taps[1], [pool.input, tensor].map(|it| &network.tensors[it]));
    let is_tiled = (taps.count, taps.dilation, taps.before) == (taps.stride, 1, 0)
        && from.columns.list.len() == taps.stride * to.columns.list.len()
        && (pool.function == Pooling::Max || taps.after == 0)
        && readers[pool.input] == [writer]
        && matches!(layers[feeder].source, Source::Sum { .. });
    is_tiled.then(|| vec![(writer, tensor), (feeder, pool.input)])
}

fn pack(network: &mut Network, group: &Group, mut packing: Packing) {
    for &(writer, tensor) in group {
        let layer = &mut network.layers[writer];
        (network.tensors[tensor].packing, layer.grid.packing) = (packing, packing);
        if let (Source::Pool(pool), true) = (&layer.source, packing != Packing::NONE) {
            let stride = pool.taps[1].stride;
            packing = Packing { skew: packing.skew * stride, stride, ..packing };
        }
    }
}

/// A pool's result may also hold as many pixels as fit, which suits a dense layer after it.
fn options(grid: &Grid, is_pooled: bool) -> Vec<Packing> {
    let most = (grid.lanes / grid.extent.channels).min(grid.columns.list.len());
    let counts = (1..=most.max(1).ilog2()).map(|power| 1 << power);
    let counts = counts.chain((is_pooled && !most.is_power_of_two()).then_some(most));
    let packed = counts.flat_map(|pixels| [0, 1].map(|skew| Packing { pixels, skew, stride: 1 }));
    [Packing::NONE].into_iter().chain(packed).collect()
}

pub(super) fn cycles(network: &Network, layer: &Layer, ty: DataType, fetch_cycles: u64) -> u64 {
    let work = Work::of(network, layer, &mut Constants::new(ty, layer.grid.lanes));
    work.cycles(layer, fetch_cycles).iter().sum()
}
