//! Computes at compile time what depends only on constants.

use std::collections::HashMap;

use super::rewrite::rewrite;
use crate::constant::Recipe;
use crate::{Graph, Op, TensorType, ValueId};

/// A result may have this many bytes more than twice the elements of its operands. Past that, as for a large
/// mask made from one number, storing it would cost more than computing it.
const MAX_GROWTH: usize = 1 << 20;

/// All results together may take this many times the model's own constants, and some bytes more.
/// That leaves room to widen packed weights, but not for a chain of nodes that each double a value.
const MAX_TOTAL_GROWTH: (usize, usize) = (16, 64 << 20);

pub fn fold_constants(graph: Graph) -> Graph {
    let constants = graph.nodes().filter_map(|(value, _)| graph.as_constant(value));
    let stored_bytes: usize = constants.map(|constant| constant.byte_count()).sum();
    let mut bytes_left = stored_bytes * MAX_TOTAL_GROWTH.0 + MAX_TOTAL_GROWTH.1;
    // For each result, its readers that are not folded, and its bytes.
    let mut results: HashMap<ValueId, (usize, usize)> = HashMap::new();

    rewrite(graph, |cx, node| {
        let bytes = bytes_if_stored(cx, node.operands, node.ty).filter(|&it| it <= bytes_left)?;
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

/// The bytes of a result, unless it is too large beside its operands to be worth storing.
fn bytes_if_stored(graph: &Graph, operands: &[ValueId], ty: &TensorType) -> Option<usize> {
    let lengths: Option<usize> = operands.iter().map(|&it| graph.ty(it).fixed_len()).sum();
    let len = ty.fixed_len()?;
    let bytes = |len: usize| len.saturating_mul(ty.element.bits()) / 8;
    (bytes(len.saturating_sub(2 * lengths?)) <= MAX_GROWTH).then(|| bytes(len))
}

/// About how many bytes folding would make and keep, found without making any. The results of quick
/// operators do not count, since those are only recipes.
pub fn folded_bytes(graph: &Graph) -> usize {
    // For each value that is known at compile time, the bytes that are new.
    let mut known: Vec<Option<usize>> = Vec::with_capacity(graph.nodes().len());
    let mut kept = HashMap::new();
    let mut in_bodies = 0;
    for (value, node) in graph.nodes() {
        let Some((op, operands)) = graph.producer(value) else {
            known.push(graph.as_constant(value).map(|_| 0));
            continue;
        };
        let folds = operands.iter().all(|it| known[it.0].is_some()) && op.is_foldable();
        let bytes = bytes_if_stored(graph, operands, &node.ty).filter(|_| folds);
        if bytes.is_none() {
            kept.extend(operands.iter().filter_map(|it| Some((it, known[it.0]?))));
        }
        let is_recipe = matches!(op, Op::Reshape(_)) || Recipe::is_quick(op);
        let held = operands.iter().filter_map(|it| known[it.0]).max().unwrap_or(0);
        known.push(bytes.map(|bytes| if is_recipe { held } else { bytes }));
        in_bodies += op.bodies().iter().map(|body| folded_bytes(&body.graph)).max().unwrap_or(0);
    }
    kept.values().sum::<usize>() + in_bodies
}
