//! Merges the many steps in which the importer spells quantising and dequantising.

use std::collections::HashMap;

use bayplan_tensor::ElementType::{F32, I8, U8};

use super::patterns::both_orders;
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{Binary, Cast, Extremes, Quantize, Reduce, Reduction, ScaledMatMul, Unary};
use crate::{Graph, Op, Size, ValueId};

pub fn fuse_quantisation(graph: Graph) -> Graph {
    // For each vector, the node that finds both its least and its greatest element.
    let mut extremes: HashMap<ValueId, ValueId> = HashMap::new();
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (
            Op::Reduce(Reduce { function: function @ (Reduction::Min | Reduction::Max), axes }),
            &[x],
        ) if *axes == [0]
            && cx.ty(x).rank() == 1
            && node.ty.element == F32
            && cx.readers(x) > 1 =>
        {
            let both = extremes.get(&x).copied().or_else(|| cx.add(Extremes, &[x]).ok())?;
            extremes.insert(x, both);
            cx.narrow(both, 0, usize::from(*function == Reduction::Max).into(), Size::ONE).ok()
        }
        (&Op::Cast(Cast { to: to @ (U8 | I8) }), &[x]) => {
            quantize(cx, x, Quantize { signed: to == I8 })
        }
        (Op::Binary(Binary::Mul), &[a, b]) => both_orders([a, b])
            .into_iter()
            .find_map(|(sums, units)| scaled_product(cx, sums, units)),
        _ => None,
    })
}

/// Matches `clip(round(x / scale) + zero)`, where the division and the addition may be missing.
fn quantize(cx: &mut Rewriter, clipped: ValueId, op: Quantize) -> Option<ValueId> {
    let [low, high] = op.range();
    let [code] = cx.sole_operands(clipped, Unary::Clip { low, high })?;
    let is_single = |value| cx.ty(value).fixed_len() == Some(1);
    let (steps, zero) = match cx.sole_operands(code, Binary::Add) {
        Some([whole, zero]) if is_single(zero) => (whole, Some(zero)),
        _ => (code, None),
    };
    let [steps] = cx.sole_operands(steps, Unary::Round)?;
    let (x, scale) = match cx.sole_operands(steps, Binary::Div) {
        Some([x, scale]) if is_single(scale) => (x, Some(scale)),
        _ => (steps, None),
    };
    let mut number = |given: Option<ValueId>, default: f64| match given {
        Some(value) => cx.reshape(value, Vec::new()).ok(),
        None => cx.scalar(F32, default).ok(),
    };
    let operands = [x, number(scale, 1.0)?, number(zero, 0.0)?];
    cx.add(op, &operands).ok()
}

/// Matches an integer product that is cast to `f32`, and whose `units` vary only by column.
fn scaled_product(cx: &mut Rewriter, floats: ValueId, units: ValueId) -> Option<ValueId> {
    let [sums] = cx.sole_operands(floats, Cast { to: F32 })?;
    let (Op::IntegerMatMul(_), mut operands) = cx.sole_producer(sums)? else { return None };
    operands.push(match cx.ty(units).fixed_len() {
        Some(1) => cx.reshape(units, vec![Size::ONE]).ok()?,
        _ => cx.as_row_of(units, sums)?,
    });
    cx.add_in_place_of(sums, ScaledMatMul::default(), &operands)
}
