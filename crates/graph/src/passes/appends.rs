//! Lets an output that only extends an input be written in that input's memory.
//!
//! Such an output is stored with its growing axis first, so that new rows go at the end.

use bayplan_tensor::ElementType;
use bayplan_tensor::shape::permute;

use super::remove_dead_code;
use super::rewrite::rewrite;
use crate::ops::{Append, Concat, Transpose};
use crate::{Definition, Graph, Op, Size, ValueId};

/// How an output extends an input.
#[derive(Clone, Copy, Debug)]
pub struct Extension {
    pub axis: usize,
    /// Whether [`append_in_place`] would leave no step that copies the whole.
    pub is_in_place: bool,
}

/// For each pair of positions, of an output and an input, whether the one is the other and more.
pub fn extensions(graph: &Graph, pairs: &[(usize, usize)]) -> Vec<Option<Extension>> {
    // For each value, counting through views: the outputs that it is, and whether it is read by
    // anything that needs it in row-major order.
    let mut uses = vec![(0, false); graph.nodes.len()];
    graph.outputs.iter().for_each(|(_, value)| uses[value.0].0 += 1);
    for (value, _) in graph.nodes().rev() {
        let Some((op, operands)) = graph.producer(value) else { continue };
        let (outputs, needs_order) = match op {
            Op::Attention(_) => (0, graph.ty(value).element != ElementType::F32),
            _ if op.is_forward_view() => uses[value.0],
            _ => (0, true),
        };
        for operand in operands {
            uses[operand.0] = (uses[operand.0].0 + outputs, uses[operand.0].1 || needs_order);
        }
    }
    let readers = graph.reader_counts();
    let extension = |&(output, input): &(usize, usize)| {
        let (value, past) = (graph.outputs[output].1, graph.inputs[input].1);
        let (&Op::Concat(Concat { axis }), [first, _, ..]) = graph.producer(value)? else {
            return None;
        };
        let (outputs, needs_order) = uses[value.0];
        let is_in_place = (readers[past.0], outputs) == (1, 1)
            && (!needs_order || is_outermost(&graph.ty(value).shape, axis))
            && !graph.is_late(value);
        let is_free = graph.ty(past).shape.get(axis)?.fixed().is_none();
        (*first == past && is_free).then_some(Extension { axis, is_in_place })
    };
    pairs.iter().map(extension).collect()
}

/// The inputs of `pairs`, which must all extend in place, are then read for their shapes alone.
pub fn append_in_place(graph: Graph, pairs: &[(usize, usize)]) -> Graph {
    let mut is_extended = vec![false; graph.inputs.len()];
    pairs.iter().for_each(|&(_, input)| is_extended[input] = true);
    let mut graph = rewrite(graph, |cx, node| {
        let (&Op::Concat(concat), [past, new @ ..]) = (node.op, node.operands) else { return None };
        matches!(cx.node(*past).definition, Definition::Input(at) if is_extended[at])
            .then_some(())?;
        let others = (0..node.ty.rank()).filter(|&axis| axis != concat.axis);
        let order: Vec<_> = [concat.axis].into_iter().chain(others).collect();
        let new = if let [only] = new { *only } else { cx.add(concat, new).ok()? };
        let rows = cx.transpose(new, &order).ok()?;
        // Pushed as it is, since folding it would lose the earlier rows.
        let shape = permute(&node.ty.shape, &order).to_vec();
        let ty = node.ty.with_shape(shape.clone());
        let stored = cx.push(Definition::Op(Append { shape }.into(), vec![rows]), ty);
        if is_outermost(&node.ty.shape, concat.axis) {
            cx.reshape(stored, node.ty.shape.clone()).ok()
        } else {
            cx.transpose(stored, &Transpose::inverse(&order)).ok()
        }
    });
    for &(output, _) in pairs {
        graph.outputs[output].1 = stored_behind(&graph, graph.outputs[output].1);
    }
    remove_dead_code(graph)
}

fn stored_behind(graph: &Graph, view: ValueId) -> ValueId {
    match graph.producer(view) {
        Some((Op::Append(_), _)) => view,
        Some((Op::Reshape(_) | Op::Transpose(_), &[stored])) => stored,
        _ => unreachable!("the output extends its input in place"),
    }
}

fn is_outermost(shape: &[Size], axis: usize) -> bool {
    shape[..axis].iter().all(|&len| len == Size::ONE)
}
