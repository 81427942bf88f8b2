//! Computes at compile time what depends only on constants.

use super::rewrite::rewrite;
use crate::{Graph, Op};

/// A result may have this many elements more than its operands. Past that, as for a large mask made
/// from one number, storing it would cost more than computing it.
const MAX_GROWTH: usize = 1 << 18;

/// The reference is slow, so a product of more multiplications is left to the target's kernels.
const MAX_PRODUCT_WORK: usize = 1 << 26;

pub fn fold_constants(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let lengths = node.operands.iter().map(|&operand| cx.ty(operand).fixed_len());
        let len = node.ty.fixed_len()?;
        let terms = match node.op {
            Op::MatMul(_) => cx.ty(node.operands[0]).shape.last()?.fixed()?,
            Op::Conv(_) => cx.ty(node.operands[1]).fixed_shape()?[1..].iter().product(),
            _ => 0,
        };
        if len > lengths.sum::<Option<usize>>()? + MAX_GROWTH
            || len.saturating_mul(terms) > MAX_PRODUCT_WORK
        {
            return None;
        }
        // A node that fails is left to fail at run time, where the error gets its name.
        let constant = cx.evaluate(node.op, node.operands, node.ty).ok()??;
        Some(cx.constant(constant))
    })
}
