//! Computes at compile time what depends only on constants.

use std::collections::HashMap;

use super::rewrite::rewrite;
use crate::{Graph, ValueId};

/// A result may have this many elements more than twice its operands. Past that, as for a large mask made
/// from one number, storing it would cost more than computing it.
const MAX_GROWTH: usize = 1 << 18;

/// All results together may take this many times the model's own constants, and some bytes more.
/// That leaves room to widen packed weights, but not for a chain of nodes that each double a value.
const MAX_TOTAL_GROWTH: (usize, usize) = (16, 64 << 20);

pub fn fold_constants(graph: Graph) -> Graph {
    let constants = graph.nodes().filter_map(|(value, _)| graph.as_constant(value));
    let stored_bytes: usize = constants.map(|constant| constant.bytes().len()).sum();
    let mut bytes_left = stored_bytes * MAX_TOTAL_GROWTH.0 + MAX_TOTAL_GROWTH.1;
    // For each result, its readers that are not folded, and its bytes.
    let mut results: HashMap<ValueId, (usize, usize)> = HashMap::new();

    rewrite(graph, |cx, node| {
        let lengths = node.operands.iter().map(|&operand| cx.ty(operand).fixed_len());
        let len = node.ty.fixed_len()?;
        let bytes = len * node.ty.element.bits() / 8;
        if len > 2 * lengths.sum::<Option<usize>>()? + MAX_GROWTH || bytes > bytes_left {
            return None;
        }
        // A node that fails is left to fail at run time, where the error gets its name.
        let constant = cx.evaluate(node.op, node.operands, node.ty).ok()??;
        bytes_left -= bytes;

        // The steps that dequantise a weight are each as large as it, and need not all be held.
        for operand in node.operands {
            let Some((readers, bytes)) = results.get_mut(operand) else { continue };
            *readers -= 1;
            if *readers == 0 {
                bytes_left += *bytes;
                cx.discard(*operand);
            }
        }
        let value = cx.constant(constant);
        results.insert(value, (node.readers, bytes));
        Some(value)
    })
}
