//! Scan, and the loops over rows that other operators are made of.

use bayplan_graph::ops::{Gather, Slice, Spelling};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, ValueType};

use super::arrays::zeros;
use super::coded::append_text;
use super::strings::spell;
use super::{Inputs, Lowered, Operator, VARIADIC, given, move_axis, with_items};
use crate::item::Item;
use crate::node::{Node, required, resolve_axis};
use crate::types::declared;

const SCAN: &[&str] = &[
    "body",
    "directions",
    "num_scan_inputs",
    "scan_input_axes",
    "scan_input_directions",
    "scan_output_axes",
    "scan_output_directions",
];

pub(super) const OPERATORS: &[Operator] = &[with_items("Scan", VARIADIC, SCAN, |_| true, scan)
    .note("Only numbers can be its state. At opset 8, `sequence_lens` is refused.")];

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

fn scan(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    if node.opset >= 9 {
        let inputs = (0..inputs.len().max(1)).map(|index| given(inputs, index).cloned());
        return scan_one(b, node, &inputs.collect::<Lowered<Vec<_>>>()?, "scan_input_directions");
    }
    // At opset 8 everything has a batch axis first.
    ensure!(given(inputs, 0).is_err(), "`sequence_lens` is not supported");
    let inputs = (1..inputs.len().max(2)).map(|index| given(inputs, index)?.tensor());
    let inputs: Vec<_> = inputs.collect::<Lowered<_>>()?;
    let results = for_each_row(b, &[], &inputs, |b, _, rows| {
        let rows: Vec<_> = rows.iter().copied().map(Item::Tensor).collect();
        scan_one(b, node, &rows, "directions")?.iter().map(Item::tensor).collect()
    })?;
    Ok(results.into_iter().map(Item::Tensor).collect())
}

/// The loop over the body, with the scanned axes first. Stacked strings share one text, which is
/// carried after the state.
fn run_body(
    b: &mut Builder,
    node: &Node<'_>,
    state: &[Item],
    scanned: &[Item],
) -> Lowered<Vec<Item>> {
    let outputs = &required(node.graph("body")?, "body")?.output;
    let has_text = scanned.iter().any(|it| it.as_strings().is_some())
        || outputs.iter().any(|it| matches!(declared(it).ty, Ok(ValueType::Strings)));
    let mut first: Vec<_> = state.iter().map(Item::tensor).collect::<Lowered<_>>()?;
    if has_text {
        first.push(zeros(b, ElementType::U8, &[Size::ZERO])?);
    }
    let numbers =
        scanned.iter().map(|it| it.as_strings().map_or_else(|| it.tensor(), |it| Ok(it[0])));
    let (numbers, mut are_strings) = (numbers.collect::<Lowered<Vec<_>>>()?, Vec::new());
    let results = for_each_row(b, &first, &numbers, |b, carried, rows| {
        let mut inputs: Vec<_> = carried[..state.len()].iter().copied().map(Item::Tensor).collect();
        for (all, &row) in scanned.iter().zip(rows) {
            inputs.push(match all.as_strings() {
                Some([_, text]) => Item::strings([row, b.capture(text, 1)]),
                None => Item::Tensor(row),
            });
        }
        let outputs = node.lower_graph_of_items(b, ("body", 0), &inputs)?;
        let too_few = || invalid!("the body gives too few values for its state");
        let (next, rows) = outputs.split_at_checked(state.len()).ok_or_else(too_few)?;
        let (mut text, mut stacked) = (carried.get(state.len()).copied(), Vec::new());
        are_strings = rows.iter().map(|it| it.as_strings().is_some()).collect();
        for row in rows {
            stacked.push(match (row.as_strings(), &mut text) {
                (Some(strings), Some(text)) => {
                    // A row may point into a far longer text than its own.
                    let own = spell(b, Spelling::Same, &strings)?;
                    let [spans, longer] = append_text(b, *text, own)?;
                    *text = longer;
                    spans
                }
                _ => row.tensor()?,
            });
        }
        next.iter().map(Item::tensor).chain(text.into_iter().chain(stacked).map(Ok)).collect()
    })?;
    let (last, stacks) = results.split_at(first.len());
    let stacks = stacks.iter().zip(are_strings).map(|(&stack, is_strings)| match is_strings {
        true => Item::strings([stack, last[state.len()]]),
        false => Item::Tensor(stack),
    });
    Ok(last[..state.len()].iter().copied().map(Item::Tensor).chain(stacks).collect())
}

fn scan_one(
    b: &mut Builder,
    node: &Node<'_>,
    inputs: &[Item],
    input_directions: &str,
) -> Lowered<Vec<Item>> {
    let count = required(node.int("num_scan_inputs")?, "num_scan_inputs")?;
    let most = inputs.len();
    ensure!((1..=most as i64).contains(&count), "`num_scan_inputs` must be from 1 to {most}");
    let (state, scanned) = inputs.split_at(most - count as usize);
    let setting = |name: &str, index: usize| -> Lowered<i64> {
        let Some(list) = node.ints(name)? else { return Ok(0) };
        list.get(index).copied().ok_or_else(|| invalid!("`{name}` is too short"))
    };

    let rows = scanned.iter().enumerate().map(|(index, x)| {
        x.clone().map_numbers(|x| {
            let rank = b.ty(x).rank();
            let axis = resolve_axis(setting("scan_input_axes", index)?, rank)?;
            let x = b.transpose(x, &move_axis(rank, axis, 0))?;
            in_direction(b, x, setting(input_directions, index)? != 0)
        })
    });
    let rows: Vec<_> = rows.collect::<Lowered<_>>()?;
    let mut results = run_body(b, node, state, &rows)?;
    for (index, stack) in results[state.len()..].iter_mut().enumerate() {
        *stack = stack.clone().map_numbers(|stack| {
            let rank = b.ty(stack).rank();
            let axis = resolve_axis(setting("scan_output_axes", index)?, rank)?;
            let ordered = in_direction(b, stack, setting("scan_output_directions", index)? != 0)?;
            b.transpose(ordered, &move_axis(rank, 0, axis))
        })?;
    }
    Ok(results)
}
