//! Finds the nodes that the outputs need, and an order in which to run them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use bayplan_graph::{Invalid, ensure};

use crate::proto::NodeProto;

/// Keeps the file's order if that is valid. ONNX demands it, but edited models often break the
/// rule.
pub(crate) fn needed_nodes<'a>(
    nodes: &'a [NodeProto],
    outputs: &[&str],
) -> Result<Vec<&'a NodeProto>, Invalid> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name.as_str(), index).is_none(), "two nodes define `{name}`");
        }
    }

    // For each needed node, how many of its operands come from nodes that have not run yet.
    let mut waiting: Vec<Option<usize>> = vec![None; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut ready = BinaryHeap::new();
    let mut found: Vec<usize> =
        outputs.iter().filter_map(|name| producers.get(name).copied()).collect();
    while let Some(index) = found.pop() {
        if waiting[index].is_some() {
            continue;
        }
        let first = found.len();
        found.extend(names_read(&nodes[index]).into_iter().filter_map(|name| producers.get(name)));
        found[first..].iter().for_each(|&producer| readers[producer].push(index));
        waiting[index] = Some(found.len() - first);
        if found.len() == first {
            ready.push(Reverse(index));
        }
    }

    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&nodes[index]);
        for &reader in &readers[index] {
            waiting[reader] = waiting[reader].map(|count| count - 1);
            if waiting[reader] == Some(0) {
                ready.push(Reverse(reader));
            }
        }
    }
    ensure!(order.len() == waiting.iter().flatten().count(), "the nodes form a cycle");
    Ok(order)
}

/// A node's inputs, and what its subgraphs read from outside themselves.
fn names_read(node: &NodeProto) -> Vec<&str> {
    let mut names: Vec<_> = node.input.iter().map(String::as_str).collect();
    for graph in node.subgraphs() {
        let defined = (graph.node.iter().flat_map(|node| &node.output))
            .chain(graph.input.iter().map(|input| &input.name))
            .chain(graph.initializer.iter().map(|weight| &weight.name));
        let defined: HashSet<_> = defined.map(String::as_str).collect();
        let outputs = graph.output.iter().map(|output| output.name.as_str());
        let read = graph.node.iter().flat_map(names_read).chain(outputs);
        names.extend(read.filter(|name| !defined.contains(name)));
    }
    names
}
