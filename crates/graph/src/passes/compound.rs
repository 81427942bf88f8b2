//! Finds norms, softmaxes and activations that an exporter spelled out as arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use super::patterns::{both_orders, is_near};
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{Binary, Normalize, Reduction, Softmax, Transpose, Unary};
use crate::{Graph, Op, ValueId};

pub fn recognise_compounds(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Binary(Binary::Div), &[x, divisor]) => (norm(cx, x, divisor))
            .or_else(|| softmax(cx, x, divisor, false))
            .or_else(|| gelu_of(cx, cx.scaling(node.op, node.operands)?)),
        (Op::Binary(Binary::Sub), &[shifted, log]) => {
            let sum = cx.unary_operand(log, Unary::Log)?;
            let (powers, _) = reduced(cx, sum, Reduction::Sum)?;
            (cx.unary_operand(powers, Unary::Exp)? == shifted)
                .then(|| softmax(cx, powers, sum, true))?
        }
        (Op::Binary(Binary::Mul), &[a, b]) => both_orders([a, b]).into_iter().find_map(|(x, y)| {
            (cx.unary_operand(y, Unary::Reciprocal).and_then(|divisor| norm(cx, x, divisor)))
                .or_else(|| silu(cx, x, y))
                .or_else(|| gelu(cx, x, y))
                .or_else(|| norm_parameter(cx, x, y, Binary::Mul))
        }),
        (Op::Binary(Binary::Add), &[a, b]) => {
            both_orders([a, b]).into_iter().find_map(|(x, y)| norm_parameter(cx, x, y, Binary::Add))
        }
        _ => None,
    })
}

/// `x / sqrt(mean(x * x) + epsilon)`, where `x` may itself be `y - mean(y)`.
fn norm(cx: &mut Rewriter, x: ValueId, divisor: ValueId) -> Option<ValueId> {
    let (variance, epsilon) = cx.shifted(cx.unary_operand(divisor, Unary::Sqrt)?)?;
    let [a, b] = cx.binary_operands(row_mean_operand(cx, variance)?, Binary::Mul)?;
    let uncentered = |x| {
        let [y, mean] = cx.binary_operands(x, Binary::Sub)?;
        (row_mean_operand(cx, mean)? == y).then_some(y)
    };
    // Some exporters subtract the mean twice: once for the variance and once for the result.
    let (source, center) = match uncentered(x) {
        Some(y) if [a, b].map(uncentered) == [Some(y); 2] => (y, true),
        _ if [a, b] == [x, x] => (x, false),
        _ => return None,
    };
    cx.add(Normalize { center, epsilon, ..Normalize::default() }, &[source]).ok()
}

/// The operand and the axis, if `value` is that reduction along one axis.
fn reduced(graph: &Graph, value: ValueId, function: Reduction) -> Option<(ValueId, usize)> {
    let (Op::Reduce(reduce), &[x]) = graph.producer(value)? else { return None };
    let &[axis] = &reduce.axes[..] else { return None };
    (reduce.function == function).then_some((x, axis))
}

fn row_mean_operand(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (x, axis) = reduced(graph, value, Reduction::Mean)?;
    (axis + 1 == graph.ty(x).rank()).then_some(x)
}

/// `powers / sum` or its logarithm, where `powers` is `exp(x - max(x))` and `sum` adds those up.
fn softmax(cx: &mut Rewriter, powers: ValueId, sum: ValueId, log: bool) -> Option<ValueId> {
    let [x, max] = cx.binary_operands(cx.unary_operand(powers, Unary::Exp)?, Binary::Sub)?;
    let (_, axis) = reduced(cx, max, Reduction::Max).filter(|&(of, _)| of == x)?;
    reduced(cx, sum, Reduction::Sum).filter(|&found| found == (powers, axis))?;
    let mut axes: Vec<_> = (0..cx.ty(x).rank()).collect();
    axes[axis..].rotate_left(1);
    let rows = cx.transpose(x, &axes).ok()?;
    let rows = cx.add(Softmax { log }, &[rows]).ok()?;
    cx.transpose(rows, &Transpose::inverse(&axes)).ok()
}

/// Gives a norm the scale or the bias that follows it.
fn norm_parameter(cx: &mut Rewriter, x: ValueId, y: ValueId, how: Binary) -> Option<ValueId> {
    let (Op::Normalize(mut norm), mut operands) = cx.sole_producer(x)? else { return None };
    match how {
        Binary::Mul if !norm.scale && !norm.bias => norm.scale = true,
        Binary::Add if !norm.bias => norm.bias = true,
        _ => return None,
    }
    operands.push(cx.as_row_of(y, x)?);
    cx.add_in_place_of(x, norm, &operands)
}

/// `x * sigmoid(x)`.
fn silu(cx: &mut Rewriter, x: ValueId, gate: ValueId) -> Option<ValueId> {
    (cx.unary_operand(gate, Unary::Sigmoid)? == x).then(|| cx.unary(Unary::Silu, x).ok())?
}

/// `outer * inner`, where that is `0.5 * x * gate(x)` with the factors grouped in any way.
fn gelu(cx: &mut Rewriter, outer: ValueId, inner: ValueId) -> Option<ValueId> {
    if let Some(factor) = cx.number(outer) {
        return gelu_of(cx, (inner, factor));
    }
    let (halved, factor) = cx.scaled(inner)?;
    gated(cx, [outer, halved], factor)
}

/// `product * factor`, where that is `(x * gate(x)) * 0.5`.
fn gelu_of(cx: &mut Rewriter, (product, factor): (ValueId, f64)) -> Option<ValueId> {
    gated(cx, cx.binary_operands(product, Binary::Mul)?, factor)
}

fn gated(cx: &mut Rewriter, pair: [ValueId; 2], factor: f64) -> Option<ValueId> {
    let mut orders = both_orders(pair).into_iter();
    let (x, function) = orders.find_map(|(x, gate)| Some((x, gelu_gate(cx, x, gate)?)))?;
    (factor == 0.5).then(|| cx.unary(function, x).ok())?
}

/// Which GELU has `gate` as its `1 + erf(...)` or `1 + tanh(...)` of `x`.
fn gelu_gate(graph: &Graph, x: ValueId, gate: ValueId) -> Option<Unary> {
    let unscaled = |value, expected| {
        graph.scaled(value).filter(|&(_, factor)| is_near(factor, expected)).map(|(x, _)| x)
    };
    let (curve, _) = graph.shifted(gate).filter(|&(_, shift)| shift == 1.0)?;
    if let Some(argument) = graph.unary_operand(curve, Unary::Erf) {
        return (unscaled(argument, FRAC_1_SQRT_2)? == x).then_some(Unary::Gelu);
    }
    let sum = unscaled(graph.unary_operand(curve, Unary::Tanh)?, (2.0 / PI).sqrt())?;
    let beside_x = |value, function| {
        let orders = both_orders(graph.binary_operands(value, function)?);
        orders.into_iter().find_map(|(a, b)| (a == x).then_some(b))
    };
    let cube = unscaled(beside_x(sum, Binary::Add)?, 0.044715)?;
    (beside_x(beside_x(cube, Binary::Mul)?, Binary::Mul)? == x).then_some(Unary::GeluTanh)
}
