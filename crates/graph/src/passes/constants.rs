use super::rewrite::rewrite;
use crate::Graph;

/// A result may have this many elements more than its operands. Past that, as for a large mask made
/// from one number, storing it would cost more than computing it.
const MAX_GROWTH: usize = 1 << 18;

pub fn fold_constants(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let lengths = node.operands.iter().map(|&operand| cx.ty(operand).fixed_len());
        if node.ty.fixed_len()? > lengths.sum::<Option<usize>>()? + MAX_GROWTH {
            return None;
        }
        // A node that fails is left to fail at run time, where the error gets its name.
        let constant = cx.evaluate(node.op, node.operands, node.ty).ok()??;
        Some(cx.constant(constant))
    })
}
