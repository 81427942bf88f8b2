//! Reductions and searches along axes.

use bayplan_graph::ops::{ArgExtreme, Binary, CumSum, Reduce, Reduction, Unary};
use bayplan_graph::{Builder, ValueId};

use super::shapes::drop_axes;
use super::{Lowered, Operator, operator};
use crate::node::{Node, only, resolve_axes, resolve_axis};

const REDUCE: &[&str] = &["axes", "keepdims", "noop_with_empty_axes"];
const SEARCH: &[&str] = &["axis", "keepdims", "select_last_index"];

pub(super) const OPERATORS: &[Operator] = &[
    operator("ArgMax", 1, SEARCH, |b, node| search(b, node, false)),
    operator("ArgMin", 1, SEARCH, |b, node| search(b, node, true)),
    operator("CumSum", 2, &["exclusive", "reverse"], cum_sum),
    operator("ReduceL1", 2, REDUCE, |b, node| {
        let magnitudes = b.unary(Unary::Abs, node.input(0)?)?;
        reduce(b, node, magnitudes, Reduction::Sum)
    }),
    operator("ReduceL2", 2, REDUCE, |b, node| {
        let sum = sum_of_squares(b, node)?;
        b.unary(Unary::Sqrt, sum)
    }),
    operator("ReduceMax", 2, REDUCE, |b, node| reduce(b, node, node.input(0)?, Reduction::Max)),
    operator("ReduceMean", 2, REDUCE, |b, node| reduce(b, node, node.input(0)?, Reduction::Mean)),
    operator("ReduceMin", 2, REDUCE, |b, node| reduce(b, node, node.input(0)?, Reduction::Min)),
    operator("ReduceProd", 2, REDUCE, |b, node| {
        reduce(b, node, node.input(0)?, Reduction::Product)
    }),
    operator("ReduceSum", 2, REDUCE, |b, node| reduce(b, node, node.input(0)?, Reduction::Sum)),
    operator("ReduceSumSquare", 2, REDUCE, sum_of_squares),
];

fn reduce(b: &mut Builder, node: &Node<'_>, x: ValueId, function: Reduction) -> Lowered {
    let rank = b.ty(x).rank();
    let mut axes = resolve_axes(&node.fixed(b, 1, "axes")?.unwrap_or_default(), rank)?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes", false)? {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    let reduced = b.add(Reduce { function, axes: axes.clone() }, &[x])?;
    if node.flag("keepdims", true)? { Ok(reduced) } else { drop_axes(b, reduced, &axes) }
}

fn sum_of_squares(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let squares = b.binary(Binary::Mul, x, x)?;
    reduce(b, node, squares, Reduction::Sum)
}

fn search(b: &mut Builder, node: &Node<'_>, least: bool) -> Lowered {
    let x = node.input(0)?;
    let (axis, last) = (node.axis(0, b.ty(x).rank())?, node.flag("select_last_index", false)?);
    let found = b.add(ArgExtreme { axis, least, last }, &[x])?;
    if node.flag("keepdims", true)? { Ok(found) } else { drop_axes(b, found, &[axis]) }
}

fn cum_sum(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let axis = resolve_axis(only(node.fixed(b, 1, "axis")?, "axis")?, b.ty(x).rank())?;
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    b.add(CumSum { axis, exclusive, reverse }, &[x])
}
