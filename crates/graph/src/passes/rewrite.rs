//! The driver that applies a rule to every node.
//!
//! It builds a new graph, node by node, and lets the rule offer another value for each. The driver
//! protects the meaning, so that rules need not:
//!
//! - A rule only adds nodes. Whatever another reader or an output needs is still there.
//! - An offer of another type, such as one that a broadcast has widened, is declined.
//! - The run-time requirements stay exactly those of the original nodes.

use std::ops::{Deref, DerefMut};

use super::remove_dead_code;
use crate::ops::SizeList;
use crate::{Builder, Definition, Graph, Op, TensorType, ValueId};

/// The new graph so far. A rule sees its node's operands there, already rewritten.
pub(super) struct Rewriter {
    builder: Builder,
    readers: Vec<usize>,
}

/// The node that a rule may replace.
pub(super) struct Candidate<'a> {
    /// Its place in the old graph, for side tables.
    pub position: usize,
    pub op: &'a Op,
    pub operands: &'a [ValueId],
    pub ty: &'a TensorType,
    /// How many operands and graph outputs refer to it.
    pub readers: usize,
}

impl Rewriter {
    /// The producer of `value`, if nothing else reads it: merging it in would not repeat its work.
    pub fn sole_producer(&self, value: ValueId) -> Option<(Op, Vec<ValueId>)> {
        let (op, operands) = self.producer(value).filter(|_| self.readers(value) <= 1)?;
        Some((op.clone(), operands.to_vec()))
    }

    /// The operands of `value`, if `op` makes it and nothing else reads it.
    pub fn sole_operands<const N: usize>(
        &self,
        value: ValueId,
        op: impl Into<Op>,
    ) -> Option<[ValueId; N]> {
        // Looking first spares cloning an operator of any size.
        self.producer(value).filter(|(found, _)| **found == op.into())?;
        self.sole_producer(value)?.1.try_into().ok()
    }

    /// How many operands and outputs of the old graph refer to `value`.
    pub fn readers(&self, value: ValueId) -> usize {
        self.readers.get(value.0).copied().unwrap_or(0)
    }

    /// Frees what a node holds, once nothing can read it any more.
    pub fn discard(&mut self, value: ValueId) {
        self.builder.graph.nodes[value.0].definition =
            Definition::Op(SizeList::default().into(), Vec::new());
    }

    /// Notes that the model holds `value` as `f16`, and so also what it is a rearrangement of.
    pub fn mark_as_half(&mut self, mut value: ValueId) {
        while !std::mem::replace(&mut self.builder.graph.nodes[value.0].is_half, true)
            && let Some((Op::Reshape(_) | Op::Transpose(_), &[source])) = self.producer(value)
        {
            value = source;
        }
    }

    /// Adds a node that takes over from `absorbed`, under that node's origin.
    pub fn add_in_place_of(
        &mut self,
        absorbed: ValueId,
        op: impl Into<Op>,
        operands: &[ValueId],
    ) -> Option<ValueId> {
        let origin = self.node(absorbed).origin.clone();
        self.set_origin(origin);
        self.add(op, operands).ok()
    }
}

impl Deref for Rewriter {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Rewriter {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

pub(super) fn rewrite(
    mut graph: Graph,
    mut rule: impl FnMut(&mut Rewriter, &Candidate<'_>) -> Option<ValueId>,
) -> Graph {
    let old_readers = graph.reader_counts();
    let mut cx = Rewriter { builder: Builder::default(), readers: Vec::new() };
    std::mem::swap(cx.sizes(), &mut graph.sizes);
    // Rules rarely add more than a node for each, and room that stays unused is never touched.
    cx.builder.graph.nodes.reserve(2 * graph.nodes.len());

    let mut replaced_by: Vec<ValueId> = Vec::with_capacity(graph.nodes.len());
    for (mut node, readers) in std::mem::take(&mut graph.nodes).into_iter().zip(old_readers) {
        cx.set_origin(node.origin.clone());
        let mut offer = None;
        if let Definition::Op(op, operands) = &mut node.definition {
            operands.iter_mut().for_each(|operand| *operand = replaced_by[operand.0]);
            let position = replaced_by.len();
            offer = rule(&mut cx, &Candidate { position, op, operands, ty: &node.ty, readers });
        }
        let value = offer.filter(|&value| *cx.ty(value) == node.ty).unwrap_or_else(|| {
            cx.set_origin(node.origin);
            cx.push(node.definition, node.ty)
        });
        if node.is_half {
            cx.mark_as_half(value);
        }
        cx.readers.resize(cx.builder.nodes.len(), 0);
        cx.readers[value.0] += readers;
        replaced_by.push(value);
    }

    for (_, value) in graph.inputs.iter_mut().chain(&mut graph.outputs) {
        *value = replaced_by[value.0];
    }
    let Graph { nodes, sizes, .. } = cx.builder.graph;
    remove_dead_code(Graph { nodes, sizes, ..graph })
}
