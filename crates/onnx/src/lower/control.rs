//! If, Loop and Scan, and the operators that pass a value on as it is.

use bayplan_graph::ops::{Gather, Slice};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::sequences::passage::Passage;
use super::{Inputs, Lowered, Operator, VARIADIC, move_axis, operator, with_items, with_outputs};
use crate::item::Item;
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
    with_items("Identity", 1, &[], |_| true, |_, _, inputs| Ok(vec![given(inputs, 0)?])),
    with_items("If", 1, &["else_branch", "then_branch"], |_| false, branch).note(
        "Branches that give different ranks need a constant condition, or one on shapes, for which \
         only the usual branch is compiled: a run that would take the other is refused.",
    ),
    with_items("Loop", VARIADIC, &["body"], |input| input >= 2, repeat)
        .note("A carried value may change its shape, but not its rank."),
    with_outputs("Scan", VARIADIC, SCAN, scan).note("At opset 8, `sequence_lens` is refused."),
    // No value has an optional type, so an input that is given has its element.
    operator("OptionalGetElement", 1, &[], |_, node| node.input(0)).note("On tensors only."),
    operator("OptionalHasElement", 1, &[], |b, node| {
        b.scalar(ElementType::Bool, node.optional(0).is_some())
    })
    .note("On tensors only."),
];

fn given(inputs: &Inputs, index: usize) -> Lowered<Item> {
    inputs.get(index).cloned().flatten().ok_or_else(|| invalid!("input {index} is missing"))
}

fn branch(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let (depth, mut inlined, mut passage) = (b.depth(), Vec::new(), None::<Passage>);
    let results = b.branch(node.input(0)?, |b, truth| {
        let name = if truth { "then_branch" } else { "else_branch" };
        let outputs = node.lower_graph_of_items(b, name, &[])?;
        if b.depth() == depth {
            (inlined, passage) = (outputs, None);
            return Ok(Vec::new());
        }
        let (own, tensors) = Passage::pack(b, &outputs)?;
        passage = Some(passage.as_ref().unwrap_or(&own).meet(&own)?);
        Ok(tensors)
    })?;
    passage.map_or(Ok(inlined), |passage| passage.unpack(b, results))
}

fn repeat(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let count = node.optional(0).map_or_else(|| b.scalar(ElementType::I64, i64::MAX), Ok)?;
    let condition = node.optional(1).map_or_else(|| b.scalar(ElementType::Bool, true), Ok)?;
    let carried: Vec<_> = (2..inputs.len()).map(|at| given(inputs, at)).collect::<Lowered<_>>()?;
    let (mut passage, first) = Passage::pack(b, &carried)?;

    // Each sequence is taken to keep its form, until a body built on that shows otherwise.
    loop {
        let assumed = passage.clone();
        let results = b.repeat(count, condition, &first, |b, iteration| {
            let inputs = body_inputs(b, node, &assumed, iteration)?;
            let outputs = node.lower_graph_of_items(b, "body", &inputs)?;
            let ([go_on, next @ ..], stacked) =
                outputs.split_at_checked(1 + carried.len()).unwrap_or_default()
            else {
                return Err(invalid!("the body gives too few values for what it carries"));
            };
            let (found, next) = Passage::pack(b, next)?;
            passage = assumed.meet(&found)?;
            ensure!(passage == assumed, "a carried sequence changes its form");
            let stacked: Lowered<_> = stacked.iter().map(Item::tensor).collect();
            let stacked = stacked.map_err(|cause| invalid!("a stacked value: {cause}"))?;
            Ok([vec![go_on.tensor()?], next, stacked].concat())
        });
        if passage == assumed {
            return passage.unpack(b, results?);
        }
    }
}

fn body_inputs(
    b: &mut Builder,
    node: &Node<'_>,
    passage: &Passage,
    Iteration { index, go_on, carried }: Iteration,
) -> Lowered<Vec<Item>> {
    let mut counters = [index, go_on];
    // Some bodies declare these two as vectors of one element.
    for (input, info) in counters.iter_mut().zip(&required(node.graph("body")?, "body")?.input) {
        if declared(info).shape.is_some_and(|shape| shape.len() == 1) {
            *input = b.reshape(*input, vec![Size::ONE])?;
        }
    }
    Ok(counters.into_iter().map(Item::Tensor).chain(passage.unpack(b, carried)?).collect())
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
