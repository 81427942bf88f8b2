//! Reductions, running totals and searches along axes.

use bayplan_graph::ops::{Accumulation, ArgExtreme, Binary, CumSum, Reduction, Select, Unary};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::MAX_RANK;

use super::arrays::{around, reduce};
use super::axes::Axes;
use super::shapes::drop_axes;
use super::{Lowered, Operator, operator};
use crate::node::{Node, only};

const REDUCE: &[&str] = &["axes", "keepdims", "noop_with_empty_axes"];
const RUNNING: &[&str] = &["exclusive", "reverse"];
const SEARCH: &[&str] = &["axis", "keepdims", "select_last_index"];

macro_rules! reduction {
    ($name:literal, Reduction::$function:ident) => {
        reduction!($name, |b, x, axes| reduce(b, Reduction::$function, x, axes.to_vec()))
    };
    ($name:literal, $reduce:expr) => {
        operator($name, 2, REDUCE, |b, node| over_axes(b, node, $reduce))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("ArgMax", 1, SEARCH, |b, node| search(b, node, false)),
    operator("ArgMin", 1, SEARCH, |b, node| search(b, node, true)),
    operator("CumProd", 2, RUNNING, |b, node| running(b, node, Accumulation::Product)),
    operator("CumSum", 2, RUNNING, |b, node| running(b, node, Accumulation::Sum)),
    operator("LogCumSumExp", 1, &["axis"], |b, node| {
        let x = node.input(0)?;
        let (function, axis) = (Accumulation::LogSumExp, node.axis(0, b.ty(x).rank())?);
        b.add(CumSum { function, axis, ..CumSum::default() }, &[x])
    }),
    reduction!("ReduceL1", |b, x, axes| {
        let magnitudes = b.unary(Unary::Abs, x)?;
        reduce(b, Reduction::Sum, magnitudes, axes.to_vec())
    }),
    reduction!("ReduceL2", |b, x, axes| in_floats(b, x, |b, x| {
        let sum = sum_of_squares(b, x, axes)?;
        b.unary(Unary::Sqrt, sum)
    })),
    reduction!("ReduceLogSum", |b, x, axes| in_floats(b, x, |b, x| log_sum(b, x, axes))),
    reduction!("ReduceLogSumExp", |b, x, axes| in_floats(b, x, |b, x| log_sum_exp(b, x, axes))),
    reduction!("ReduceMax", Reduction::Max),
    reduction!("ReduceMean", Reduction::Mean),
    reduction!("ReduceMin", Reduction::Min),
    reduction!("ReduceProd", Reduction::Product),
    reduction!("ReduceSum", Reduction::Sum),
    reduction!("ReduceSumSquare", sum_of_squares),
];

/// Has `reduce` work on a view of the input and on fixed axes of that, whatever the node's are.
fn over_axes(
    b: &mut Builder,
    node: &Node<'_>,
    reduce: fn(&mut Builder, ValueId, &[usize]) -> Lowered,
) -> Lowered {
    let x = node.input(0)?;
    let (shape, rank) = (b.ty(x).shape.clone(), b.ty(x).rank());
    let mut list = node.sizes(b, 1, "axes")?.unwrap_or_default();
    if list.is_empty() && !node.flag("noop_with_empty_axes", false)? {
        list = Axes::leading(rank);
    }
    let axes = Axes::new(b, &list, rank)?;
    let kept = axes.spread(b.sizes(), &vec![Size::ONE; list.len()], &shape);

    let reduced = if let Some(axes) = axes.fixed() {
        reduce(b, x, &axes)?
    } else {
        // Each axis becomes two, one that is kept and one that is reduced. One of them is 1 long.
        let most = MAX_RANK / 2;
        ensure!(rank <= most, "`axes` must be constant for a tensor of more than {most} axes");
        let pairs = axes.flags(b.sizes()).into_iter().enumerate().flat_map(|(axis, is_reduced)| {
            [kept[axis], b.sizes().select(is_reduced, shape[axis], Size::ONE)]
        });
        let pairs = pairs.collect();
        let x = b.reshape(x, pairs)?;
        reduce(b, x, &(1..2 * rank).step_by(2).collect::<Vec<_>>())?
    };
    let shape =
        if node.flag("keepdims", true)? { kept } else { axes.remove_from(b.sizes(), &shape) };
    b.reshape(reduced, shape)
}

fn sum_of_squares(b: &mut Builder, x: ValueId, axes: &[usize]) -> Lowered {
    let squares = b.binary(Binary::Mul, x, x)?;
    reduce(b, Reduction::Sum, squares, axes.to_vec())
}

fn log_sum(b: &mut Builder, x: ValueId, axes: &[usize]) -> Lowered {
    let sum = reduce(b, Reduction::Sum, x, axes.to_vec())?;
    b.unary(Unary::Log, sum)
}

/// Shifts by the maximum, so that nothing overflows, unless that is not finite.
fn log_sum_exp(b: &mut Builder, x: ValueId, axes: &[usize]) -> Lowered {
    let max = reduce(b, Reduction::Max, x, axes.to_vec())?;
    let magnitude = b.unary(Unary::Abs, max)?;
    let is_finite = b.binary_scalar(Binary::Less, magnitude, f64::INFINITY)?;
    let zero = b.scalar(b.ty(x).element, 0.0)?;
    let shift = b.add(Select, &[is_finite, max, zero])?;
    let shifted = b.binary(Binary::Sub, x, shift)?;
    let powers = b.unary(Unary::Exp, shifted)?;
    let log = log_sum(b, powers, axes)?;
    b.binary(Binary::Add, log, shift)
}

/// Takes integers through `f64`.
fn in_floats(
    b: &mut Builder,
    x: ValueId,
    function: impl FnOnce(&mut Builder, ValueId) -> Lowered,
) -> Lowered {
    let element = b.ty(x).element;
    let x = if element.is_integer() { b.cast(x, ElementType::F64)? } else { x };
    let y = function(b, x)?;
    b.cast(y, element)
}

fn search(b: &mut Builder, node: &Node<'_>, least: bool) -> Lowered {
    let x = node.input(0)?;
    let (axis, last) = (node.axis(0, b.ty(x).rank())?, node.flag("select_last_index", false)?);
    let found = b.add(ArgExtreme { axis, least, last }, &[x])?;
    if node.flag("keepdims", true)? { Ok(found) } else { drop_axes(b, found, &[axis]) }
}

fn running(b: &mut Builder, node: &Node<'_>, function: Accumulation) -> Lowered {
    let x = node.input(0)?;
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    let (shape, axis) = (b.ty(x).shape.clone(), only(node.sizes(b, 1, "axis")?, "axis")?);
    let axes = Axes::new(b, &[axis], shape.len())?;
    if let Some(&[axis]) = axes.fixed().as_deref() {
        return b.add(CumSum { function, axis, exclusive, reverse }, &[x]);
    }

    // As `[before, along, after]`, the axis is the middle one wherever it was.
    let flags = axes.flags(b.sizes());
    let view = around(b.sizes(), &shape, &flags);
    let x = b.reshape(x, view.to_vec())?;
    let totals = b.add(CumSum { function, axis: 1, exclusive, reverse }, &[x])?;
    b.reshape(totals, shape)
}
