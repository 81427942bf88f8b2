//! Puts several pixels into each vector of a tensor with few channels, where that saves cycles.

use crate::DataType;
use crate::compiler::grid::{Grid, Packing};
use crate::compiler::network::{Layer, Network, Source, Step, TensorId};
use crate::compiler::tiles::{Constants, Work};

/// Each tensor's best packing depends on its neighbours', so the search goes round again.
const MAX_ROUNDS: usize = 3;

fn is_narrow(grid: &Grid) -> bool {
    2 * grid.extent.channels <= grid.lanes && grid.extent.width > 1
}

/// Gives the products that read a narrow input a copy of it, which may then be packed. Returns the
/// copies.
pub(super) fn copy_narrow_inputs(network: &mut Network) -> Vec<TensorId> {
    let mut is_input: Vec<_> = network.tensors.iter().map(|grid| grid.is_port).collect();
    network.layers.iter().flat_map(Layer::stores).for_each(|tensor| is_input[tensor] = false);
    let narrow = (0..is_input.len()).filter(|&it| is_input[it] && is_narrow(&network.tensors[it]));
    let copies = narrow.collect::<Vec<_>>().into_iter().map(|input| {
        let Grid { extent, lanes, .. } = network.tensors[input];
        let copy = network.add_tensor(extent, lanes, false);
        redirect(network, input, copy);
        let (grid, source) = (network.tensors[copy].clone(), Source::copy(input, extent.channels));
        let (origin, steps) = ("packing of an input".into(), vec![Step::Store(copy)]);
        network.layers.insert(0, Layer { origin, grid, source, steps });
        copy
    });
    copies.collect()
}

fn redirect(network: &mut Network, from: TensorId, to: TensorId) {
    let terms = network.layers.iter_mut().flat_map(|layer| layer.source.terms_mut());
    terms.filter(|term| term.input == from).for_each(|term| term.input = to);
}

/// Those of `copies` that stay unpacked are removed again.
pub(super) fn pack_pixels(network: &mut Network, ty: DataType, copies: &[TensorId]) {
    let readers = network.readers();
    let candidates: Vec<_> = (0..network.layers.len())
        .filter_map(|index| {
            let mut stores = network.layers[index].stores();
            let tensor = stores.next().filter(|_| stores.next().is_none())?;
            let has_fixed_lanes = network.tensors[tensor].is_port
                || network.layers[index].unmoved_reads().next().is_some()
                || readers[tensor]
                    .iter()
                    .any(|&it| network.layers[it].unmoved_reads().any(|read| read == tensor));
            (is_narrow(&network.tensors[tensor]) && !has_fixed_lanes).then_some((index, tensor))
        })
        .collect();

    for _ in 0..MAX_ROUNDS {
        let mut has_changed = false;
        for &(writer, tensor) in candidates.iter().rev() {
            let (before, options) =
                (network.tensors[tensor].packing, options(&network.tensors[tensor]));
            let cycles_with = |network: &mut Network, packing| {
                (network.tensors[tensor].packing, network.layers[writer].grid.packing) =
                    (packing, packing);
                let is_dropped = packing == Packing::NONE && copies.contains(&tensor);
                let layers = readers[tensor].iter().chain((!is_dropped).then_some(&writer));
                layers.map(|&layer| cycles(network, &network.layers[layer], ty)).sum::<usize>()
            };
            let best = options.into_iter().min_by_key(|&packing| cycles_with(network, packing));
            let best = best.unwrap_or(before);
            (network.tensors[tensor].packing, network.layers[writer].grid.packing) = (best, best);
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
            redirect(network, copy, input);
        }
    }
}

fn options(grid: &Grid) -> Vec<Packing> {
    let most = (grid.lanes / grid.extent.channels).min(grid.columns.list.len());
    let counts = (1..=most.max(1).ilog2()).map(|power| 1 << power);
    let packed = counts.flat_map(|pixels| [0, 1].map(|skew| Packing { pixels, skew }));
    [Packing::NONE].into_iter().chain(packed).collect()
}

/// By Tensil's estimator, if everything is in local memory.
fn cycles(network: &Network, layer: &Layer, ty: DataType) -> usize {
    let mut constants = Constants::new(ty, layer.grid.lanes);
    let work = Work::of(network, layer, &mut constants);
    let tile_cycles = 2 * layer.grid.lanes + 1;
    work.product_count()
        + work.tile_count() * tile_cycles
        + layer.grid.vectors() * layer.steps.len()
}
