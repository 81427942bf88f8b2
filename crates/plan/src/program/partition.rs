//! Decides which nodes the device computes, and in which order the two sides work.
//!
//! The nodes are sorted into *segments*. The host has the even ones and the device the odd ones, and
//! each node goes in the first that its operands allow. So integer work on the inputs comes first,
//! and for most models all the rest is one submission.

use bayplan_graph::{Definition, Graph, Op, ValueId};

use crate::flops::MultiplyAdds;
use crate::indices::IndexCheck;

pub(super) struct Partition {
    /// For each value.
    pub on_device: Vec<bool>,
    /// For each segment, its nodes in running order.
    pub segments: Vec<Vec<ValueId>>,
}

impl Partition {
    pub fn all_on_host(graph: &Graph) -> Self {
        Self::of(graph, vec![false; graph.nodes().len()])
    }

    /// `is_body` says that the graph belongs to a branch or a loop, and so has its inputs and outputs
    /// on the host.
    pub fn between_sides(graph: &Graph, is_body: bool, can_run: impl Fn(ValueId) -> bool) -> Self {
        let is_candidate = |value| match graph.producer(value) {
            None | Some((Op::ReadSizes(_) | Op::Control(_) | Op::ResultOf(_), _)) => false,
            // Each iteration would upload a whole sequence to take one row of it.
            Some((Op::Gather(_) | Op::Slice(_), &[data, ..]))
                if is_body && matches!(graph.node(data).definition, Definition::Input(_)) =>
            {
                false
            }
            Some(_) => can_run(value),
        };
        let mut on_device: Vec<bool> = Vec::with_capacity(graph.nodes().len());
        for (value, node) in graph.nodes() {
            // Integers are worked on where they arise. Those of the inputs are few, and often indices.
            let is_at_hand = node.ty.element.is_float()
                || node.operands().iter().any(|operand| on_device[operand.index()]);
            on_device.push(is_at_hand && is_candidate(value));
        }
        keep_cheap_components_on_host(graph, is_body, &mut on_device);
        Self::of(graph, on_device)
    }

    fn of(graph: &Graph, on_device: Vec<bool>) -> Self {
        let (mut segment_of, mut segments) = (vec![0; on_device.len()], vec![Vec::new()]);
        let mut earliest = 0;
        for (value, _) in graph.nodes() {
            let Some((op, operands)) = graph.producer(value) else { continue };
            let mut ready =
                operands.iter().map(|it| segment_of[it.index()]).fold(earliest, usize::max);
            // The host checks indices before it submits their reader, so the device's come back first.
            if on_device[value.index()]
                && let Some((indices, _)) = IndexCheck::of(graph, value)
                && on_device[indices.index()]
            {
                ready = ready.max(segment_of[indices.index()] + 1);
            }
            let segment = ready + usize::from(is_device_segment(ready) != on_device[value.index()]);
            segment_of[value.index()] = segment;
            segments.resize(segments.len().max(segment + 1), Vec::new());
            segments[segment].push(value);
            // Later nodes depend on these without reading them: on the sizes that one evaluates, and
            // on the results that the other holds until the next branch or loop runs.
            if matches!(op, Op::ReadSizes(_) | Op::Control(_)) {
                earliest = segment;
            }
        }
        Self { on_device, segments }
    }
}

pub(super) fn is_device_segment(segment: usize) -> bool {
    segment % 2 == 1
}

/// What is known of a connected component of the device's nodes.
#[derive(Clone, Copy, Default)]
struct Component {
    has_product: bool,
    /// Whether it does more than reshape.
    has_work: bool,
    reads_host: bool,
    feeds_host: bool,
}

/// Gives the host each connected component of the device's nodes that has no product and lies between
/// nodes of the host, or that only reshapes what the host has. The copies would cost more than it.
fn keep_cheap_components_on_host(graph: &Graph, is_body: bool, on_device: &mut [bool]) {
    let edges =
        || graph.nodes().flat_map(|(to, node)| node.operands().iter().map(move |&from| (from, to)));
    let mut parents = Vec::from_iter(0..on_device.len());
    for (from, to) in edges().filter(|(from, to)| on_device[from.index()] && on_device[to.index()])
    {
        let [a, b] = [from, to].map(|value| find_root(&mut parents, value.index()));
        parents[a.max(b)] = a.min(b);
    }
    let roots: Vec<_> = (0..on_device.len()).map(|index| find_root(&mut parents, index)).collect();

    let unconnected = Component { reads_host: is_body, feeds_host: is_body, ..Default::default() };
    let mut components = vec![unconnected; on_device.len()];
    for (value, _) in graph.nodes() {
        let component = &mut components[roots[value.index()]];
        component.has_product |= MultiplyAdds::of(graph, value).is_product();
        component.has_work |= !matches!(graph.producer(value), Some((Op::Reshape(_), _)));
    }
    for (from, to) in edges() {
        let is_from_host = graph.producer(from).is_some() && !on_device[from.index()];
        components[roots[to.index()]].reads_host |= is_from_host;
        components[roots[from.index()]].feeds_host |= !on_device[to.index()];
    }
    for (is_on_device, root) in on_device.iter_mut().zip(roots) {
        let Component { has_product, has_work, reads_host, feeds_host } = components[root];
        *is_on_device &= has_product || !reads_host || has_work && !feeds_host;
    }
}

/// The representative of a set in a union-find forest.
fn find_root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}
