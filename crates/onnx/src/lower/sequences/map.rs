//! SequenceMap, which applies a graph to each tensor of one or more sequences.

use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, ValueId, ensure};
use bayplan_tensor::{ElementType, ValueType};

use super::packed::{Form, Packed};
use super::passage::Passage;
use super::sequence::MAX_LISTED;
use super::{Sequence, sequence};
use crate::item::Item;
use crate::lower::{Inputs, Lowered, given};
use crate::node::{Node, required};
use crate::types::declared;

pub(super) fn map(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let count = sequence(inputs)?.count(b);
    let inputs: Vec<_> =
        (0..inputs.len()).map(|at| given(inputs, at).cloned()).collect::<Lowered<_>>()?;
    for input in &inputs {
        if let Item::Sequence(other) = input {
            b.require("the lengths of the sequences", other.count(b), Relation::Equal, count)?;
        }
    }
    let outputs = required(node.graph("body")?, "body")?.output.iter().map(|output| {
        let element = match declared(output).ty {
            Ok(ValueType::Tensor(element)) => element,
            _ => ElementType::F32,
        };
        Sequence::List(element, Vec::new())
    });
    let mut results: Vec<_> = outputs.collect();
    let Some(count @ ..=MAX_LISTED) = count.fixed() else {
        return in_a_loop(b, node, &inputs, count);
    };
    for index in 0..count {
        let position = b.size_scalar(index.into())?;
        for (all, tensor) in results.iter_mut().zip(apply(b, node, &inputs, (position, index))?) {
            let start = Sequence::List(b.ty(tensor).element, Vec::new());
            *all = if index == 0 { &start } else { &*all }.insert(b, tensor, None)?;
        }
    }
    Ok(results.into_iter().map(Item::Sequence).collect())
}

/// `turn` tells this copy of the body from the others.
fn apply(
    b: &mut Builder,
    node: &Node<'_>,
    inputs: &[Item],
    (position, turn): (ValueId, usize),
) -> Lowered<Vec<ValueId>> {
    let own = inputs.iter().map(|input| match input {
        Item::Sequence(all) => all.at(b, position).map(Item::Tensor),
        other => Ok(other.clone()),
    });
    let own: Vec<_> = own.collect::<Lowered<_>>()?;
    node.lower_graph_of_items(b, ("body", turn), &own)?.iter().map(Item::tensor).collect()
}

/// The body is first built with nothing to carry, to learn what it gives.
fn in_a_loop(b: &mut Builder, node: &Node<'_>, inputs: &[Item], count: Size) -> Lowered<Vec<Item>> {
    let (count, always) = (b.size_scalar(count)?, b.scalar(ElementType::Bool, true)?);
    let step = |b: &mut Builder, index| {
        let inputs: Vec<_> = inputs.iter().map(|it| it.clone().capture(b, 1)).collect();
        apply(b, node, &inputs, (index, 0))
    };
    let mut forms = Vec::new();
    let probe = b.repeat(count, always, &[], |b, Iteration { index, .. }| {
        forms = step(b, index)?.into_iter().map(|it| Form::of(b.ty(it))).collect();
        ensure!(forms.is_empty(), "this body is not kept");
        Ok(Vec::new())
    });
    if forms.is_empty() {
        return probe.map(|_| Vec::new());
    }
    let empty = forms.into_iter().map(|form| {
        Packed::of(b, form.element, &[])?
            .with_form(b, form)
            .map(|it| Item::Sequence(Sequence::Packed(it)))
    });
    let empty: Vec<_> = empty.collect::<Lowered<_>>()?;
    let (passage, first) = Passage::pack(b, &empty)?;
    let last = b.repeat(count, always, &first, |b, Iteration { index, go_on, carried }| {
        let mut all = passage.unpack(b, carried)?;
        for (all, tensor) in all.iter_mut().zip(step(b, index)?) {
            *all = Item::Sequence(sequence(&[Some(all.clone())])?.insert(b, tensor, None)?);
        }
        Ok([vec![go_on], Passage::pack(b, &all)?.1].concat())
    })?;
    passage.unpack(b, last)
}
