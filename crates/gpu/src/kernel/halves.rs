//! Which kernels can store an `f32` result as `f16`. Two of those share a word, so one thread must
//! compute both.

use bayplan_graph::{Graph, Op, ValueId};

use super::addressing::has_quads;
use super::window::depthwise_weights;

pub(crate) fn can_store(graph: &Graph, value: ValueId) -> bool {
    let Some((op, operands)) = graph.producer(value) else { return false };
    let has_runs = |value: ValueId, len: usize| {
        let width = graph.ty(value).shape.last().and_then(|it| it.fixed());
        width.is_some_and(|it| it.is_multiple_of(len))
    };
    match op {
        Op::Conv(conv) if depthwise_weights(graph, conv, operands).is_none() => {
            has_runs(value, 4 * conv.groups)
        }
        Op::Attention(_) | Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) => {
            has_quads(&graph.ty(value).shape)
        }
        Op::Normalize(_) | Op::Softmax(_) => has_runs(value, 2),
        Op::Concat(_) => operands.iter().all(|&operand| has_runs(operand, 2)),
        Op::Formula(_) | Op::Gather(_) | Op::Pad(_) | Op::Resample(_) | Op::Rotate(_) => true,
        _ => op.is_element_wise() || op.is_forward_view(),
    }
}
