//! Scan, and the loops over rows that other operators are made of.

use bayplan_graph::ops::{Gather, Slice};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::{Lowered, Operator, VARIADIC, move_axis, with_outputs};
use crate::node::{Node, required, resolve_axis};

const SCAN: &[&str] = &[
    "body",
    "directions",
    "num_scan_inputs",
    "scan_input_axes",
    "scan_input_directions",
    "scan_output_axes",
    "scan_output_directions",
];

pub(super) const OPERATORS: &[Operator] =
    &[with_outputs("Scan", VARIADIC, SCAN, scan).note("At opset 8, `sequence_lens` is refused.")];

/// A loop over the first axis of `rows`. `step` gets the state and a row of each, and gives the
/// next state and then values to stack. The results are the last state and the stacks.
pub(super) fn for_each_row(
    b: &mut Builder,
    state: &[ValueId],
    rows: &[ValueId],
    mut step: impl FnMut(&mut Builder, &[ValueId], &[ValueId]) -> Lowered<Vec<ValueId>>,
) -> Lowered<Vec<ValueId>> {
    let lengths: Option<Vec<_>> = rows.iter().map(|&x| b.ty(x).shape.first().copied()).collect();
    let lengths = lengths.ok_or_else(|| invalid!("a value without axes cannot be scanned"))?;
    for &len in &lengths {
        b.require("the lengths of the scanned axes", len, Relation::Equal, lengths[0])?;
    }
    let (count, always) = (b.size_scalar(lengths[0])?, b.scalar(ElementType::Bool, true)?);
    b.repeat(count, always, state, |b, Iteration { index, go_on, carried }| {
        let rows = rows.iter().map(|&all| {
            let all = b.capture(all, 1);
            b.add(Gather { axis: 0 }, &[all, index])
        });
        let rows: Vec<_> = rows.collect::<Lowered<_>>()?;
        Ok([vec![go_on], step(b, &carried, &rows)?].concat())
    })
}

/// `x` with its first axis in reverse, if `is_backward`.
pub(super) fn in_direction(b: &mut Builder, x: ValueId, is_backward: bool) -> Lowered {
    if !is_backward {
        return Ok(x);
    }
    let mut slice = Slice::whole(&b.ty(x).shape);
    ensure!(!slice.shape.is_empty(), "a value without axes cannot be scanned");
    (slice.starts[0], slice.steps[0]) = (b.sizes().sub(slice.shape[0], Size::ONE), -1);
    b.add(slice, &[x])
}

fn scan(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    if node.opset >= 9 {
        return scan_one(b, node, &node.all_inputs()?, "scan_input_directions");
    }
    // At opset 8 everything has a batch axis first.
    ensure!(node.optional(0).is_none(), "`sequence_lens` is not supported");
    let inputs = (1..node.inputs.len().max(2)).map(|index| node.input(index));
    let inputs: Vec<_> = inputs.collect::<Lowered<_>>()?;
    for_each_row(b, &[], &inputs, |b, _, rows| scan_one(b, node, rows, "directions"))
}

fn scan_one(
    b: &mut Builder,
    node: &Node<'_>,
    inputs: &[ValueId],
    input_directions: &str,
) -> Lowered<Vec<ValueId>> {
    let count = required(node.int("num_scan_inputs")?, "num_scan_inputs")?;
    let most = inputs.len();
    ensure!((1..=most as i64).contains(&count), "`num_scan_inputs` must be from 1 to {most}");
    let (state, scanned) = inputs.split_at(most - count as usize);
    let setting = |name: &str, index: usize| -> Lowered<i64> {
        let Some(list) = node.ints(name)? else { return Ok(0) };
        list.get(index).copied().ok_or_else(|| invalid!("`{name}` is too short"))
    };

    let rows = scanned.iter().enumerate().map(|(index, &x)| {
        let rank = b.ty(x).rank();
        let axis = resolve_axis(setting("scan_input_axes", index)?, rank)?;
        let x = b.transpose(x, &move_axis(rank, axis, 0))?;
        in_direction(b, x, setting(input_directions, index)? != 0)
    });
    let rows: Vec<_> = rows.collect::<Lowered<_>>()?;
    let mut results = for_each_row(b, state, &rows, |b, state, rows| {
        node.lower_graph(b, "body", &[state, rows].concat())
    })?;
    for (index, stack) in results[state.len()..].iter_mut().enumerate() {
        let rank = b.ty(*stack).rank();
        let axis = resolve_axis(setting("scan_output_axes", index)?, rank)?;
        let ordered = in_direction(b, *stack, setting("scan_output_directions", index)? != 0)?;
        *stack = b.transpose(ordered, &move_axis(rank, 0, axis))?;
    }
    Ok(results)
}
