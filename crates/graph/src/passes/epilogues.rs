//! Fuses a product with the nodes around it.

use super::patterns::both_orders;
use super::rewrite::{Candidate, Rewriter, rewrite};
use crate::ops::{Binary, Conv, Epilogue, MatMul, ScaledMatMul};
use crate::{Graph, Op, Size, ValueId};

/// Gives each product the scale, bias, residual and activation that follow it.
pub fn fuse_epilogues(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Unary(activation), &[x]) if activation.is_activation() => {
            extend(cx, x, |_, epilogue, _| {
                epilogue.then = Some(*activation);
                Some(())
            })
        }
        (Op::Binary(Binary::Add), &[a, b]) => {
            // The later product is tried first: by then the other operand is there anyway.
            let orders = both_orders([a.max(b), a.min(b)]);
            orders
                .into_iter()
                .find_map(|(x, addend)| add(cx, x, addend).filter(|&sum| cx.ty(sum) == node.ty))
        }
        _ => {
            let (x, factor) = exact_scaling(cx, node.op, node.operands)?;
            extend(cx, x, |_, epilogue, _| {
                let scale = scale(epilogue.scale, factor)?;
                (!epilogue.bias && !epilogue.residual).then(|| epilogue.scale = scale)
            })
        }
    })
}

/// Lets matrix products read their operands through transposes and past scalings.
pub fn fuse_product_operands(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let Op::MatMul(mut matmul) = node.op.clone() else { return None };
        if let Some(turned) = turn_column_product(cx, &matmul, node) {
            return Some(turned);
        }
        let mut operands = node.operands.to_vec();
        for (side, axes) in [&mut matmul.lhs_axes, &mut matmul.rhs_axes].into_iter().enumerate() {
            let operand = &mut operands[side];
            *operand = widen_before_transposing(cx, *operand).unwrap_or(*operand);
            // Room for a transpose with a scaling on each side.
            for _ in 0..3 {
                // Kernels read the left operand's rows in place, so its last axis must stay last.
                if let Some((Op::Transpose(transpose), &[source])) = cx.producer(*operand)
                    && axes.is_empty()
                    && (side == 1 || transpose.axes.last() == Some(&(transpose.axes.len() - 1)))
                {
                    (*axes, *operand) = (transpose.axes.clone(), source);
                } else if let Some((op, operands)) = cx.producer(*operand)
                    && let Some((source, factor)) = exact_scaling(cx, op, operands)
                    && cx.ty(source) == cx.ty(*operand)
                    && let Some(scale) = scale(matmul.epilogue.scale, factor)
                {
                    (matmul.epilogue.scale, *operand) = (scale, source);
                } else {
                    break;
                }
            }
        }
        (operands != node.operands).then(|| cx.add(matmul, &operands).ok())?
    })
}

/// A transposed matrix times a column is that column, as a row, times the matrix as it lies.
fn turn_column_product(
    cx: &mut Rewriter,
    product: &MatMul,
    node: &Candidate<'_>,
) -> Option<ValueId> {
    let &[lhs, column] = node.operands else { return None };
    let (Op::Transpose(transpose), &[matrix]) = cx.producer(lhs)? else { return None };
    let &[depth, Size::ONE] = &cx.ty(column).shape[..] else { return None };
    let is_plain = product.lhs_axes.is_empty() && product.rhs_axes.is_empty();
    (is_plain && transpose.axes == [1, 0] && cx.as_constant(matrix).is_none()).then_some(())?;
    let row = cx.reshape(column, vec![Size::ONE, depth]).ok()?;
    let sums = cx.add(product.clone(), &[row, matrix]).ok()?;
    cx.reshape(sums, node.ty.shape.clone()).ok()
}

/// Half weights are transposed first and widened last. The other order lets a product read them as
/// they are stored.
fn widen_before_transposing(cx: &mut Rewriter, value: ValueId) -> Option<ValueId> {
    let (&Op::Cast(cast), &[transposed]) = cx.producer(value)? else { return None };
    let (Op::Transpose(transpose), &[weights]) = cx.producer(transposed)? else { return None };
    let axes = cx.as_constant(weights).map(|_| transpose.axes.clone())?;
    let wide = cx.cast(weights, cast.to).ok()?;
    cx.transpose(wide, &axes).ok()
}

fn add(cx: &mut Rewriter, x: ValueId, addend: ValueId) -> Option<ValueId> {
    extend(cx, x, |cx, epilogue, operands| {
        match cx.as_row_of(addend, x) {
            Some(bias) if !epilogue.bias => {
                epilogue.bias = true;
                operands.insert(2, bias);
            }
            _ if !epilogue.residual => {
                epilogue.residual = true;
                operands.insert(epilogue.residual_position()?, addend);
            }
            _ => return None,
        }
        Some(())
    })
}

/// A scaling, unless it is a division whose reciprocal would have to be rounded.
fn exact_scaling(graph: &Graph, op: &Op, operands: &[ValueId]) -> Option<(ValueId, f64)> {
    let is_exact =
        |factor: f64| *op == Op::Binary(Binary::Mul) || f64::from(factor as f32) == factor;
    graph.scaling(op, operands).filter(|&(_, factor)| is_exact(factor))
}

/// Refuses a scale so far from 1 that applying it elsewhere could overflow or underflow.
pub(super) fn scale(scale: f64, factor: f64) -> Option<f64> {
    Some(scale * factor).filter(|scale| (1e-6..=1e6).contains(&scale.abs()))
}

/// A copy of the product `x` with its epilogue changed, unless that has an activation already.
fn extend(
    cx: &mut Rewriter,
    x: ValueId,
    change: impl FnOnce(&mut Rewriter, &mut Epilogue, &mut Vec<ValueId>) -> Option<()>,
) -> Option<ValueId> {
    let (mut op, mut operands) = cx.sole_producer(x)?;
    let (Op::MatMul(MatMul { epilogue, .. })
    | Op::Conv(Conv { epilogue, .. })
    | Op::ScaledMatMul(ScaledMatMul { epilogue })) = &mut op
    else {
        return None;
    };
    epilogue.then.is_none().then(|| change(cx, epilogue, &mut operands))??;
    cx.add_in_place_of(x, op, &operands)
}
