//! Operators that sort.

use bayplan_graph::ops::{ArgSort, Binary, CumSum, Gather, Reduction, Scatter, Unary, Update};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::arrays::{append_axes, filled, flatten, iota, merge_axes, reduce};
use super::filters::non_zero_positions;
use super::indexing::gather_elements;
use super::{Lowered, Operator, move_axis, with_outputs};
use crate::node::{Node, only, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    // Without `sorted`, any order will do.
    with_outputs("TopK", 2, &["axis", "k", "largest", "sorted"], top_k)
        .note("The result is always sorted, and NaN counts as the largest number."),
    with_outputs("Unique", 1, &["axis", "sorted"], unique),
];

const ROWS: Gather = Gather { axis: 0 };

fn top_k(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let x = node.input(0)?;
    let rank = b.ty(x).rank();
    let axis = node.axis(-1, rank)?;
    let len = match node.int("k")? {
        Some(k) => Size::Fixed(k),
        None => only(node.sizes(b, 1, "K")?, "K")?,
    };
    let lines = b.transpose(x, &move_axis(rank, axis, rank - 1))?;
    let rows = append_axes(b, lines, 1)?;
    let indices = b.add(ArgSort { len, descending: node.flag("largest", true)? }, &[rows])?;
    let values = gather_elements(b, lines, indices, rank - 1)?;
    let back = move_axis(rank, rank - 1, axis);
    Ok(vec![b.transpose(values, &back)?, b.transpose(indices, &back)?])
}

fn unique(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let x = node.input(0)?;
    let (x, axis) = match node.int("axis")? {
        Some(axis) => (x, resolve_axis(axis, b.ty(x).rank())?),
        None => (flatten(b, x)?, 0),
    };
    let (rank, len) = (b.ty(x).rank(), b.ty(x).shape[axis]);
    let slices = b.transpose(x, &move_axis(rank, axis, 0))?;
    let rows = merge_axes(b, slices, 1..rank)?;

    let order = b.add(ArgSort { len, descending: false }, &[rows])?;
    let sorted = b.add(ROWS, &[rows, order])?;
    let is_start = starts_of_runs(b, sorted)?;
    let starts = non_zero_positions(b, is_start)?;
    let mut firsts = b.add(ROWS, &[order, starts])?;
    let count = b.ty(firsts).shape[0];

    let steps = b.cast(is_start, ElementType::I64)?;
    let runs = b.add(CumSum::default(), &[steps])?;
    let runs = b.binary_scalar(Binary::Sub, runs, 1)?;
    let ranks = invert(b, order)?;
    let mut groups = b.add(ROWS, &[runs, ranks])?;
    if !node.flag("sorted", true)? {
        let keys = append_axes(b, firsts, 1)?;
        let by_appearance = b.add(ArgSort { len: count, descending: false }, &[keys])?;
        let renumbered = invert(b, by_appearance)?;
        firsts = b.add(ROWS, &[firsts, by_appearance])?;
        groups = b.add(ROWS, &[renumbered, groups])?;
    }

    let zeros = filled(b, ElementType::I64, &[count], 0)?;
    let ones = filled(b, ElementType::I64, &[len], 1)?;
    let counts = b.add(Scatter { axis: 0, update: Update::Add }, &[zeros, groups, ones])?;
    Ok(vec![b.add(Gather { axis }, &[x, firsts])?, firsts, groups, counts])
}

/// For each row of a matrix, whether it is the first or differs from the one before. NaNs do not
/// differ.
fn starts_of_runs(b: &mut Builder, rows: ValueId) -> Lowered {
    let indices = iota(b, b.ty(rows).shape[0], 0)?;
    let earlier = b.binary_scalar(Binary::Sub, indices, 1)?;
    let previous = b.add(ROWS, &[rows, earlier])?;
    let is_equal = b.binary(Binary::Equal, rows, previous)?;
    let is_number = b.binary(Binary::Equal, rows, rows)?;
    let was_number = b.binary(Binary::Equal, previous, previous)?;
    let has_number = b.binary(Binary::Or, is_number, was_number)?;
    let is_unequal = b.unary(Unary::Not, is_equal)?;
    let differs = b.binary(Binary::And, is_unequal, has_number)?;
    let differs = reduce(b, Reduction::Max, differs, [1])?;
    let differs = flatten(b, differs)?;
    let is_first = b.binary_scalar(Binary::Equal, indices, 0)?;
    b.binary(Binary::Or, is_first, differs)
}

/// The permutation that undoes `order`.
pub(super) fn invert(b: &mut Builder, order: ValueId) -> Lowered {
    let indices = iota(b, b.ty(order).shape[0], 0)?;
    b.add(Scatter::default(), &[indices, order, indices])
}
