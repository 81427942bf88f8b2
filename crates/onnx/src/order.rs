//! Finds the nodes that the outputs need, and an order in which to run them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use bayplan_graph::{Invalid, ensure};

use crate::proto::{GraphProto, NodeProto};

/// Keeps the file's order if that is valid. ONNX demands it, but edited models often break the
/// rule.
pub(crate) fn needed_nodes(graph: &GraphProto) -> Result<Vec<&NodeProto>, Invalid> {
    let mut producers = HashMap::new();
    for (index, node) in graph.node.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name, index).is_none(), "two nodes define `{name}`");
        }
    }

    // For each needed node, how many of its operands come from nodes that have not run yet.
    let mut waiting: Vec<Option<usize>> = vec![None; graph.node.len()];
    let mut readers = vec![Vec::new(); graph.node.len()];
    let mut ready = BinaryHeap::new();
    let mut found: Vec<usize> =
        graph.output.iter().filter_map(|out| producers.get(&out.name).copied()).collect();
    while let Some(index) = found.pop() {
        if waiting[index].is_some() {
            continue;
        }
        let first = found.len();
        found.extend(graph.node[index].input.iter().filter_map(|name| producers.get(name)));
        found[first..].iter().for_each(|&producer| readers[producer].push(index));
        waiting[index] = Some(found.len() - first);
        if found.len() == first {
            ready.push(Reverse(index));
        }
    }

    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&graph.node[index]);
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
