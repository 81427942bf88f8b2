//! Keeps the values of a statically quantised model in 8 bits from layer to layer.

use bayplan_tensor::ElementType::{self, F32, I8, I32, U8};
use bayplan_tensor::scalar::{self, Scalar};

use super::patterns::both_orders;
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{
    Binary, Cast, Dequantize, Epilogue, Grid, IntegerConv, Pool, Pooling, Requantize, Unary,
};
use crate::{Graph, Op, ValueId};

/// Outside this, the numbers that codes stand for could overflow or lose digits.
const SCALES: std::ops::Range<f64> = 1e-30..1e30;

pub fn keep_codes(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Binary(Binary::Mul), &[a, b]) => {
            both_orders([a, b]).into_iter().find_map(|(steps, scale)| dequantize(cx, steps, scale))
        }
        (Op::Quantize(op), &[x, scale, zero]) => {
            let grid = grid(cx.number(scale)?, cx.number(zero)?, op.signed)?;
            match dequantized(cx, x) {
                Some((codes, own)) if own == grid => Some(codes),
                _ => convolve(cx, x, grid).or_else(|| cx.add(Requantize(grid), &[x]).ok()),
            }
        }
        (op, &[x, ref others @ ..]) if only_picks(op) => {
            let (codes, grid) = dequantized(cx, x)?;
            let picked = cx.add(op.clone(), &[&[codes], others].concat()).ok()?;
            cx.add(Dequantize(grid), &[picked]).ok()
        }
        _ => None,
    })
}

/// A grid on which each code has a value of its own, in the codes' order.
fn grid(scale: f64, zero: f64, signed: bool) -> Option<Grid> {
    let grid = Grid { scale, zero, signed };
    (SCALES.contains(&scale) && f64::from(grid.code(0.0)) == zero && zero.fract() == 0.0)
        .then_some(grid)
}

/// Matches `(cast(codes) - zero) * scale`, where the subtraction may be missing.
fn dequantize(cx: &mut Rewriter, steps: ValueId, scale: ValueId) -> Option<ValueId> {
    let (floats, zero) = match cx.binary_operands(steps, Binary::Sub) {
        Some([floats, zero]) => (floats, cx.number(zero)?),
        None => (steps, 0.0),
    };
    let (Op::Cast(Cast { to: F32 }), &[codes]) = cx.producer(floats)? else { return None };
    let element = Some(cx.ty(codes).element).filter(|it| matches!(it, U8 | I8))?;
    let grid = grid(cx.number(scale)?, zero, element == I8)?;
    cx.add(Dequantize(grid), &[codes]).ok()
}

fn dequantized(graph: &Graph, value: ValueId) -> Option<(ValueId, Grid)> {
    let (&Op::Dequantize(Dequantize(grid)), &[codes]) = graph.producer(value)? else { return None };
    Some((codes, grid))
}

/// Whether each element of the result is one of the first operand's, chosen by place or by order.
fn only_picks(op: &Op) -> bool {
    match op {
        // A window over padding alone has no element.
        Op::Pool(Pool { function: Pooling::Max, kernel, window, .. }) => {
            let mut pads = window.pads().zip(kernel.iter().cycle());
            window.dilations.iter().all(|&it| it == 1)
                && pads.all(|(pad, &taps)| pad.fixed().is_some_and(|pad| pad < taps))
        }
        _ => matches!(op, Op::Gather(_) | Op::Reshape(_) | Op::Slice(_) | Op::Transpose(_)),
    }
}

/// Matches `clip(conv(dequantize(image), weights) + bias)` with 8-bit weights, where the clip and the
/// bias may be missing, and gives its codes on `to`.
fn convolve(cx: &mut Rewriter, x: ValueId, to: Grid) -> Option<ValueId> {
    let (x, [low, high]) = match cx.sole_producer(x)? {
        (Op::Unary(Unary::Relu), read) => (read[0], [0.0, f64::INFINITY]),
        (Op::Unary(Unary::Clip { low, high }), read) if low <= high => (read[0], [low, high]),
        _ => (x, [f64::NEG_INFINITY, f64::INFINITY]),
    };
    let (sums, bias) = match cx.sole_operands(x, Binary::Add) {
        Some([sums, bias]) => (sums, Some(cx.as_row_of(bias, sums)?)),
        None => (x, None),
    };
    let (Op::Conv(conv), operands) = cx.sole_producer(sums)? else { return None };
    let (image, from) = dequantized(cx, operands[0])?;
    let weights = cx.as_constant(operands[1])?;
    let (shape, groups) = (weights.shape(), conv.groups);
    // A sum must not wrap, as the floats would not.
    let terms: usize = shape[1..].iter().product();
    let has_kernel =
        groups == 1 && shape.len() <= 5 || IntegerConv::is_short_depthwise(groups, shape);
    if conv.epilogue != Epilogue::default()
        || !has_kernel
        || terms > i32::MAX as usize / (255 * 255)
    {
        return None;
    }
    let (codes, [zeros, scales]) = weights.encoded()?.bytes_by_filter()?;
    let biases: Vec<_> = match bias {
        Some(bias) => cx.as_constant(bias)?.scalars().map(Scalar::to_f64).collect(),
        None => vec![0.0],
    };
    let factors: Vec<_> = scales.iter().map(|scale| scale * from.scale / to.scale).collect();
    let offsets: Vec<_> = biases.iter().map(|bias| bias / to.scale).collect();
    factors.iter().chain(&offsets).all(|it| it.abs() < SCALES.end).then_some(())?;
    let operands = [
        image,
        cx.constant(codes.clone()),
        cx.scalar(from.element(), from.zero).ok()?,
        vector(cx, codes.element(), &zeros)?,
        vector(cx, I32, &[0.0])?,
        vector(cx, F32, &factors)?,
        vector(cx, F32, &offsets)?,
        cx.scalar(to.element(), to.zero).ok()?,
    ];
    let [low, high] = [low, high].map(|end| to.code(end) as i64);
    let op = IntegerConv { window: conv.window, groups, requantises: true, low, high };
    cx.add_in_place_of(sums, op, &operands)
}

fn vector(cx: &mut Rewriter, element: ElementType, values: &[f64]) -> Option<ValueId> {
    let values = scalar::collect(element, &[values.len()], values.iter().map(|&it| it.into()));
    Some(cx.constant(values.ok()?))
}
