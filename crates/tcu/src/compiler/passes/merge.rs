//! Lets a layer go on with the steps of one that would only load its result again.

use crate::compiler::network::{Layer, Network, Step};

pub(super) fn continue_in_accumulators(network: &mut Network) {
    let mut writers = vec![None; network.tensors.len()];
    let mut layers: Vec<Layer> = Vec::new();
    for layer in std::mem::take(&mut network.layers) {
        let host = layer.source.copied().and_then(|tensor| {
            let host: usize = writers[tensor]?;
            // The accumulators must still hold the tensor, and all other operands be ready.
            let mut last_stores =
                layers[host].steps.iter().rev().take_while(|it| matches!(it, Step::Store(_)));
            let is_ready = layer.unmoved_reads().all(|read| writers[read] < Some(host));
            (last_stores.any(|step| *step == Step::Store(tensor)) && is_ready).then_some(host)
        });
        layer.stores().for_each(|tensor| writers[tensor] = host.or(Some(layers.len())));
        match host {
            Some(host) => layers[host].steps.extend(layer.steps),
            None => layers.push(layer),
        }
    }
    network.layers = layers;
}
