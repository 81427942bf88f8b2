//! Removes what no output needs.

use crate::{Definition, Graph, Op, ValueId};

/// Inputs stay, even if nothing reads them, since callers still pass them. So do the nodes that
/// read sizes, which types and requirements depend on.
pub fn remove_dead_code(mut graph: Graph) -> Graph {
    let mut needed = vec![false; graph.nodes.len()];
    for (_, value) in graph.inputs.iter().chain(&graph.outputs) {
        needed[value.0] = true;
    }
    for (value, node) in graph.nodes().rev() {
        needed[value.0] |= matches!(node.definition, Definition::Op(Op::ReadSizes(_), _));
        if needed[value.0] {
            node.operands().iter().for_each(|operand| needed[operand.0] = true);
        }
    }

    if !needed.contains(&false) {
        return graph;
    }

    let (mut moved_to, mut kept) = (Vec::with_capacity(needed.len()), 0);
    graph.nodes.retain_mut(|node| {
        let is_needed = needed[moved_to.len()];
        moved_to.push(ValueId(kept));
        kept += usize::from(is_needed);
        if is_needed && let Definition::Op(_, operands) = &mut node.definition {
            operands.iter_mut().for_each(|operand| *operand = moved_to[operand.0]);
        }
        is_needed
    });
    for (_, value) in graph.inputs.iter_mut().chain(&mut graph.outputs) {
        *value = moved_to[value.0];
    }
    graph
}
