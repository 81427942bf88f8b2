//! Decides which of a device's `f32` values it stores as `f16`.
//!
//! Only those qualify that the model itself rounds to `f16`, so none overflows that would not there.

use bayplan_graph::{Graph, Node, Op, ValueId};
use bayplan_tensor::ElementType::{F16, F32};

use crate::views::Readers;
use crate::{Device, Host};

/// A value that is known to have fewer elements keeps its digits, since it would save little.
const LEAST_ELEMENTS: usize = 4096;

/// For each value, whether it is stored as `f16`. `sources` has the value whose memory each is.
pub(super) fn halves(
    (graph, readers): (&Graph, &Readers),
    (on_device, sources): (&[bool], &[ValueId]),
    (host, device): (&dyn Host, &impl Device),
) -> Vec<bool> {
    let (is_held, is_rounded_next) = (held_as_halves(graph), rounded_by_all_readers(graph));
    let qualifies = |(value, node): (ValueId, &Node)| {
        on_device[value.index()]
            && (is_held[value.index()] || is_rounded_next[value.index()])
            && sources[value.index()] == value
            && node.ty.element == F32
            && node.ty.fixed_len().is_none_or(|len| len >= LEAST_ELEMENTS)
            && device.can_store_halves(graph, value)
    };
    let mut halves: Vec<_> = graph.nodes().map(qualifies).collect();
    if halves.contains(&true) {
        // A download does not widen.
        let on_host = graph.nodes().filter(|(value, _)| !on_device[value.index()]);
        let reads = on_host.filter_map(|(value, _)| {
            Some([graph.producer(value)?.1, &host.reads(graph, readers, value)].concat())
        });
        for read in reads.flatten().chain(graph.outputs().iter().map(|(_, value)| *value)) {
            halves[sources[read.index()].index()] = false;
        }
    }
    halves
}

fn held_as_halves(graph: &Graph) -> Vec<bool> {
    let mut is_held: Vec<bool> = Vec::with_capacity(graph.nodes().len());
    for (value, node) in graph.nodes() {
        is_held.push(match graph.producer(value) {
            _ if node.is_half => true,
            Some((Op::Cast(_), &[source])) => graph.ty(source).element == F16,
            Some((op, &[source])) => op.is_forward_view() && is_held[source.index()],
            _ => false,
        });
    }
    is_held
}

/// For each value, whether only casts to `f16` read it, also if views are counted through.
fn rounded_by_all_readers(graph: &Graph) -> Vec<bool> {
    let mut is_rounded = vec![true; graph.nodes().len()];
    graph.outputs().iter().for_each(|(_, value)| is_rounded[value.index()] = false);
    for (value, node) in graph.nodes().rev() {
        let Some((op, operands)) = graph.producer(value) else { continue };
        let rounds = match op {
            Op::Cast(_) => node.ty.element == F16,
            _ => op.is_forward_view() && is_rounded[value.index()],
        };
        operands.iter().for_each(|operand| is_rounded[operand.index()] &= rounds);
    }
    is_rounded
}
