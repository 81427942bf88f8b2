//! If, and the operators on optional values.

use bayplan_graph::{Builder, Op, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::sequences::passage::Passage;
use super::{Inputs, Lowered, Operator, given, with_items};
use crate::item::Item;
use crate::node::Node;

/// A length that no model treats in a way of its own, as it may 0 or 1.
const ORDINARY_LENGTH: i64 = 12;

pub(super) const OPERATORS: &[Operator] = &[
    with_items("Identity", 1, &[], |_| true, |_, _, inputs| Ok(vec![given(inputs, 0)?.clone()])),
    with_items("If", 1, &["else_branch", "then_branch"], |_| false, branch).note(
        "Branches that differ in rank get a variant each. One that does not fit its inputs' types or \
         shapes fails only the runs that take it.",
    ),
    with_items("Optional", 1, &["type"], |_| true, |_, _, inputs| {
        Ok(vec![given(inputs, 0).map_or(Item::Nothing, Item::clone)])
    }),
    with_items("OptionalGetElement", 1, &[], |_| true, |_, _, inputs| {
        ensure!(is_present(inputs), "the optional value is absent");
        Ok(vec![given(inputs, 0)?.clone()])
    }),
    with_items("OptionalHasElement", 1, &[], |_| true, |b, _, inputs| {
        Ok(vec![Item::Tensor(b.scalar(ElementType::Bool, is_present(inputs))?)])
    }),
];

fn is_present(inputs: &Inputs) -> bool {
    !matches!(given(inputs, 0), Err(_) | Ok(Item::Nothing))
}

fn body_name(truth: bool) -> &'static str {
    if truth { "then_branch" } else { "else_branch" }
}

/// What lowering a branch as a body has shown.
#[derive(Clone, Copy)]
enum Finding {
    Untried,
    Fails,
    /// It only reshapes, to so many axes in all.
    Reshapes(usize),
    Computes,
}

fn branch(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let condition = b.single(node.input(0)?, ElementType::Bool, "the condition")?;
    let mut findings = [Finding::Untried; 2];
    if b.as_constant(condition).is_none()
        && let Some(results) =
            node.scope.importer.attempt(|| both(b, node, condition, &mut findings))?
    {
        return Ok(results);
    }
    let number = b.cast(condition, ElementType::I64)?;
    let truth = b.read_sizes(number)?[0];
    let usual = match findings {
        [Finding::Fails, _] => true,
        [_, Finding::Fails] => false,
        // This is how PyTorch exports `squeeze(axis)` of a free axis, which is meant to be 1.
        [Finding::Reshapes(no), Finding::Reshapes(yes)] => yes < no,
        _ => b.value_given(truth, |_| Some(ORDINARY_LENGTH)) != Some(0),
    };
    let truth = node.guess(b, 0, truth, &[usual.into(), (!usual).into()]);
    node.lower_graph_of_items(b, (body_name(truth != 0), 0), &[])
}

/// Both branches as bodies, which needs them to agree.
fn both(
    b: &mut Builder,
    node: &Node<'_>,
    condition: ValueId,
    findings: &mut [Finding; 2],
) -> Lowered<Vec<Item>> {
    let mut passage = None::<Passage>;
    let results = b.branch(condition, |b, truth| {
        let finding = &mut findings[usize::from(truth)];
        *finding = Finding::Fails;
        let outputs = node.lower_graph_of_items(b, (body_name(truth), 0), &[])?;
        *finding = Finding::Computes;
        let (own, tensors) = Passage::pack(b, &outputs)?;
        let mut ops = b.nodes().filter_map(|(value, _)| b.producer(value));
        if ops.all(|(op, _)| matches!(op, Op::Reshape(_))) && !b.inputs().is_empty() {
            *finding = Finding::Reshapes(tensors.iter().map(|&it| b.ty(it).rank()).sum());
        }
        passage = Some(passage.as_ref().unwrap_or(&own).meet(&own)?);
        Ok(tensors)
    })?;
    passage.expect("a branch was built").unpack(b, results)
}
