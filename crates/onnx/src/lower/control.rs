//! If, Loop and Scan.

use bayplan_graph::ops::{Gather, Slice};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::{Lowered, Operator, VARIADIC, move_axis, operator, with_outputs};
use crate::model::declared;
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

pub(super) const OPERATORS: &[Operator] = &[
    with_outputs("If", 1, &["else_branch", "then_branch"], |b, node| {
        b.branch(node.input(0)?, |b, truth| {
            node.lower_graph(b, if truth { "then_branch" } else { "else_branch" }, &[])
        })
    })
    .note(
        "Branches that give different ranks need a constant condition, or one on shapes, for which \
         only the usual branch is compiled: a run that would take the other is refused.",
    ),
    with_outputs("Loop", VARIADIC, &["body"], repeat)
        .note("A carried value may change its shape, but not its rank."),
    with_outputs("Scan", VARIADIC, SCAN, scan).note("At opset 8, `sequence_lens` is refused."),
    // No value has an optional type, so an input that is given has its element.
    operator("OptionalGetElement", 1, &[], |_, node| node.input(0)).note("On tensors only."),
    operator("OptionalHasElement", 1, &[], |b, node| {
        b.scalar(ElementType::Bool, node.optional(0).is_some())
    })
    .note("On tensors only."),
];

fn repeat(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let count = node.optional(0).map_or_else(|| b.scalar(ElementType::I64, i64::MAX), Ok)?;
    let condition = node.optional(1).map_or_else(|| b.scalar(ElementType::Bool, true), Ok)?;
    let carried: Vec<_> =
        (2..node.inputs.len()).map(|at| node.input(at)).collect::<Lowered<_>>()?;
    let formal = &required(node.graph("body")?, "body")?.input;
    b.repeat(count, condition, &carried, |b, Iteration { index, go_on, carried }| {
        let mut inputs = [vec![index, go_on], carried].concat();
        // Some bodies declare these two as vectors of one element.
        for (input, info) in inputs.iter_mut().zip(formal).take(2) {
            if declared(info).shape.is_some_and(|shape| shape.len() == 1) {
                *input = b.reshape(*input, vec![Size::ONE])?;
            }
        }
        node.lower_graph(b, "body", &inputs)
    })
}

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
