//! Where a program's tensors live, as every back end reports it.

use std::ops::Range;

use bayplan_graph::Origin;
use bayplan_plan::report::{BufferReport, BufferRole, MemoryReport, Site, StepReport};

use super::Compiled;
use super::network::{Layer, Map, Source, Step, TensorId};
use super::placement::{Home, lifetimes};

impl Compiled {
    pub fn constants_bytes(&self) -> usize {
        let scalars: usize = self.program.constants.iter().map(|(_, scalars)| scalars.len()).sum();
        scalars * self.program.architecture.data_type.bytes()
    }

    /// The arena is the part of DRAM0 that the program uses.
    pub fn report(&self) -> MemoryReport {
        let (architecture, summary) = (&self.program.architecture, &self.summary);
        let vector_bytes = architecture.vector_bytes();
        let layers = summary.layers.iter().zip(&self.translation.network.layers);
        let steps = layers.map(|(layer, work)| StepReport {
            site: Site::Target,
            copied_bytes: 0,
            flops: 0.0,
            origin: layer.origin.clone(),
            kernel: format!("{}, {}", describe(work), layer.cycles),
            result: format!("{}{:?}", architecture.data_type, layer.shape),
            offset: layer.dram_address.map(|address| address * vector_bytes),
            in_place: false,
            held_bytes: layer.dram_address.map_or(0, |_| layer.vectors * vector_bytes),
            group: None,
            scratch_bytes: 0,
            live_bytes: layer.dram_live * vector_bytes,
        });
        let live_peak = summary.layers.iter().map(|layer| layer.dram_live).max().unwrap_or(0);
        MemoryReport {
            host_bytes: 0,
            constants_bytes: self.constants_bytes(),
            arena_bytes: summary.dram0_peak * vector_bytes,
            live_peak_bytes: live_peak * vector_bytes,
            steps: steps.collect(),
            buffers: self.buffers(),
            is_complete: true,
        }
    }

    fn buffers(&self) -> Vec<BufferReport> {
        let (network, placement) = (&self.translation.network, &self.placement);
        let vector_bytes = self.program.architecture.vector_bytes();
        let whole_run = |origin: Origin, role, is_local, vectors: Range<usize>| BufferReport {
            origin,
            role,
            step: None,
            live: 0..network.layers.len(),
            bytes: vectors.start * vector_bytes..vectors.end * vector_bytes,
            is_local,
        };
        let tensor = |origin, role, tensor: TensorId| {
            let home = placement.homes[tensor];
            let vectors = home.address()..home.address() + network.tensors[tensor].vectors();
            whole_run(origin, role, matches!(home, Home::Local(_)), vectors)
        };

        let (lifetimes, mut buffers) = (lifetimes(network), Vec::new());
        for input in &self.translation.inputs {
            let origin = format!("input `{}`", input.name).into();
            buffers.push(tensor(origin, BufferRole::Input, input.tensor));
        }
        for (step, layer) in network.layers.iter().enumerate() {
            buffers.extend(layer.stores().filter(|&id| lifetimes[id].start == step).map(|id| {
                let (role, live) = match network.tensors[id].is_port {
                    true => (BufferRole::Output, 0..network.layers.len()),
                    false => (BufferRole::Value, lifetimes[id].clone()),
                };
                // Only what later layers read is stored, such as every second pixel.
                let grid = &network.tensors[id];
                let origin = match grid.vectors() * grid.lanes < layer.grid.extent.len() {
                    true => format!("part of {}", layer.origin).into(),
                    false => layer.origin.clone(),
                };
                BufferReport { step: Some(step), live, ..tensor(origin, role, id) }
            }));
        }
        if placement.constants_are_local {
            let vectors = 0..self.constants_bytes() / vector_bytes;
            buffers.push(whole_run("constants".into(), BufferRole::Constants, true, vectors));
        }
        for (step, layer) in self.summary.layers.iter().enumerate() {
            let origin = "weights and data in passing".into();
            let scratch = whole_run(origin, BufferRole::Scratch, true, layer.scratch.clone());
            buffers.push(BufferReport { step: Some(step), live: step..step + 1, ..scratch });
        }
        buffers.retain(|buffer| !buffer.bytes.is_empty());
        buffers
    }
}

/// What a layer computes in the accumulators, before it stores anything.
fn describe(layer: &Layer) -> String {
    let source = match &layer.source {
        Source::Pool(_) => "pool".to_owned(),
        Source::Sum { terms, .. } if terms.is_empty() => "constant".to_owned(),
        Source::Sum { terms, .. } => {
            let names = terms.iter().map(|term| match &term.map {
                Map::Filters(it) => format!("conv {}x{}", it.taps[0].count, it.taps[1].count),
                Map::Shuffle(_) => "shuffle".to_owned(),
            });
            names.collect::<Vec<_>>().join(" + ")
        }
    };
    let steps = layer.steps.iter().filter_map(|step| match step {
        _ if step.is_relu() => Some("relu".into()),
        Step::Gate(_) => Some("gate".to_owned()),
        Step::Curve(curve) => Some(curve.to_string().replace('_', " ")),
        Step::Constant(op, _) | Step::Tensor(op, _) => Some(format!("{op:?}").to_lowercase()),
        Step::LeakyRelu(_) => Some("leaky relu".to_owned()),
        Step::Store(_) => None,
    });
    [source].into_iter().chain(steps).collect::<Vec<_>>().join(" + ")
}
