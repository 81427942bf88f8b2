//! Whether a node's kernel can keep to the adapter's limits.

use std::collections::HashSet;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Op, ValueId};
use bayplan_plan::views::least_bytes;
use bayplan_tensor::shape::element_bytes;

use crate::kernel::{Launch, Selector};
use crate::shader::{Binding, Shader, ShaderBuilder};
use crate::weights::Weights;
use crate::{Settings, Tuning, parts};

/// Shaders count elements, and differences between them, in 32 bits.
pub(crate) const MAX_ELEMENTS: usize = i32::MAX as usize;

/// An allowance for a shader's loops whose counts do not grow with the sizes.
const FIXED_ITERATIONS: usize = 1024;

/// About the most loop iterations of one of the launch's threads.
pub(crate) fn iterations(launch: &Launch) -> usize {
    launch.iterations + FIXED_ITERATIONS
}

/// Whether the GPU has a kernel for the node, and can bind what is known of its tensors.
pub(crate) fn can_run(graph: &Graph, settings: &Settings, value: ValueId) -> bool {
    let abilities = &settings.abilities;
    let can_bind = |shader: &Shader| {
        shader.bindings.len() <= abilities.storage_bindings
            && shader.bindings.iter().all(|binding| match binding {
                Binding::Operand(it) => {
                    Weights::bytes_of(graph, it) <= Some(abilities.binding_bytes)
                }
                _ => true,
            })
    };
    let is_reshape = matches!(graph.producer(value), Some((Op::Reshape(_), _)));
    let is_possible = match is_reshape {
        true => ShaderBuilder::can_read(graph.ty(value).element),
        false => (Selector::alone(graph, settings, value).select())
            .is_some_and(|kernel| kernel.shaders.iter().all(can_bind)),
    };
    // A constant may be narrower on the device, so it was measured as it is bound.
    let tensors = graph.node(value).operands().iter().chain([&value]);
    let types = tensors.filter(|&&it| graph.as_constant(it).is_none()).map(|&it| graph.ty(it));
    if !is_possible || types.clone().all(|ty| least_bytes(ty) <= abilities.binding_bytes) {
        return is_possible;
    }
    // The rest of the arena is for scratch, and for the gaps between values.
    live_bytes(graph, value) <= abilities.buffer_bytes / 4 * 3
        && types.into_iter().all(|ty| least_bytes(ty) / element_bytes(ty.element) <= MAX_ELEMENTS)
        && (is_reshape || can_run_in_parts(graph, settings, value))
}

/// At least what a node's result, its operands and all that waits for later nodes take.
fn live_bytes(graph: &Graph, value: ValueId) -> usize {
    let read = graph.nodes().skip(value.index()).flat_map(|(_, node)| node.operands());
    let wanted = read.chain(graph.outputs().iter().map(|(_, output)| output)).chain([&value]);
    let is_live = |it: &&ValueId| it.index() <= value.index() && graph.as_constant(**it).is_none();
    let live: HashSet<_> = wanted.filter(is_live).collect();
    live.into_iter().map(|&it| least_bytes(graph.ty(it))).fold(0, usize::saturating_add)
}

/// Tries it with two elements on each free axis, which shows whether a workgroup goes along one.
fn can_run_in_parts(graph: &Graph, settings: &Settings, value: ValueId) -> bool {
    if least_bytes(graph.ty(value)) == 0 {
        return false;
    }
    let settings = Settings { tuning: Tuning::Off, ..settings.clone() };
    let (sizes, abilities) = (SizeValues::assuming(graph.sizes(), 2), &settings.abilities);
    let launch = Selector::alone(graph, &settings, value).select().and_then(|kernel| {
        let coverage = |shader: usize| &kernel.shaders[shader].coverage;
        parts::fit((kernel.launcher)(&sizes).ok()?, coverage, &sizes, abilities.binding_bytes).ok()
    });
    launch.is_some_and(|launch| iterations(&launch) <= abilities.iterations)
}
