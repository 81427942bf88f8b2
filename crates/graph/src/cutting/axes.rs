//! The axes along which an operator treats each index by itself.

use crate::ops::Cell;
use crate::{Graph, Op, ValueId};

/// The axis of `value` that `axis` of its operand at `position` becomes, if each index of the one
/// needs only the same index of the other.
pub(super) fn kept(graph: &Graph, value: ValueId, position: usize, axis: usize) -> Option<usize> {
    let (op, operands) = graph.producer(value)?;
    let rank = graph.ty(operands[position]).rank();
    let from_end = |axis: usize| (axis + graph.ty(value).rank()).checked_sub(rank);
    let same_if = |is_kept: bool| (is_kept && position == 0).then_some(axis);
    let in_factor = |order: &[usize]| {
        let axis = order.iter().position(|&from| from == axis).unwrap_or(axis);
        from_end(axis).filter(|_| axis + position + 1 != rank)
    };
    match op {
        _ if op.is_element_wise() => from_end(axis),
        _ if op.epilogue().and_then(|it| it.residual_position()) == Some(position) => {
            from_end(axis)
        }
        Op::BitCast(_) | Op::Expand(_) => from_end(axis),
        Op::Transpose(transpose) => transpose.axes.iter().position(|&from| from == axis),
        Op::Concat(concat) => (axis != concat.axis).then_some(axis),
        Op::MatMul(product) if position == 0 => in_factor(&product.lhs_axes),
        Op::MatMul(product) if position == 1 => in_factor(&product.rhs_axes),
        Op::Attention(attention) if !attention.tokens_first => {
            let is_of_queries = axis + 2 == rank && !matches!(position, 1 | 2);
            from_end(axis).filter(|_| axis + 2 < rank || is_of_queries)
        }
        Op::UpdateCache(update) => (axis != update.axis).then_some(axis),
        Op::IntegerMatMul(_) if position < 2 => in_factor(&[]),
        Op::Conv(_) | Op::IntegerConv(_) => same_if(axis == 0),
        Op::Recurrence(_) if position == 0 => same_if(axis == 1),
        Op::Recurrence(op) if position >= 3 && (position, op.cell) != (4, Cell::Gru) => {
            (axis == 0).then_some(1)
        }
        Op::Resample(resample) => same_if(axis != resample.axis),
        Op::Pool(_) => same_if(axis == 0 || axis + 1 == rank),
        Op::Reduce(reduce) => same_if(!reduce.axes.contains(&axis)),
        Op::ArgExtreme(search) => same_if(axis != search.axis),
        Op::CumSum(total) => same_if(axis != total.axis),
        Op::Normalize(_) | Op::Softmax(_) => same_if(axis + 1 < rank),
        Op::ArgSort(_) | Op::Eliminate(_) | Op::Fourier(_) => same_if(axis + 2 < rank),
        Op::Sample(_) => (axis == 0).then_some(0),
        Op::Gather(gather) if position == 1 => Some(gather.axis + axis),
        Op::Gather(gather) if axis > gather.axis => from_end(axis),
        Op::Gather(gather) => same_if(axis < gather.axis),
        _ => None,
    }
}
