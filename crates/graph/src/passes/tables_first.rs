//! Computes the positions and weights of resamplings before all else. Between two layers, their small
//! steps would end a group of bands.

use crate::{Definition, Graph, Op, ValueId};

pub fn compute_tables_first(mut graph: Graph) -> Graph {
    let mut needs_only_shapes: Vec<bool> = Vec::with_capacity(graph.nodes.len());
    for (value, node) in graph.nodes() {
        needs_only_shapes.push(match &node.definition {
            Definition::Input(_) => false,
            Definition::Constant(_) => true,
            Definition::Op(op, operands) => {
                operands.iter().all(|it| needs_only_shapes[it.0])
                    && op.is_pure()
                    && !graph.is_late(value)
                    && graph.sizes.stage_of(&op.free_sizes()) == 0
            }
        });
    }
    let mut is_early = vec![false; graph.nodes.len()];
    for (value, node) in graph.nodes().rev() {
        let tables = match graph.producer(value) {
            _ if is_early[value.0] => node.operands(),
            Some((Op::Resample(_), operands)) => &operands[1..],
            _ => &[],
        };
        tables.iter().for_each(|it| is_early[it.0] = needs_only_shapes[it.0]);
    }
    if !is_early.contains(&true) {
        return graph;
    }

    let mut nodes: Vec<_> = std::mem::take(&mut graph.nodes).into_iter().enumerate().collect();
    nodes.sort_by_key(|(old, _)| !is_early[*old]);
    let mut moved_to = vec![ValueId(0); nodes.len()];
    for (old, mut node) in nodes {
        moved_to[old] = ValueId(graph.nodes.len());
        if let Definition::Op(_, operands) = &mut node.definition {
            operands.iter_mut().for_each(|operand| *operand = moved_to[operand.0]);
        }
        graph.nodes.push(node);
    }
    for (_, value) in graph.inputs.iter_mut().chain(&mut graph.outputs) {
        *value = moved_to[value.0];
    }
    graph
}
