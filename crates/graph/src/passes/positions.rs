//! Shortens a decoder's work on its positions, which the host does while a device waits.
//!
//! Each layer checks the same starts against its own cache, and the arithmetic around that is many
//! nodes on a few integers.

use std::collections::HashMap;

use super::patterns::is_small;
use super::remove_dead_code;
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{IntegerFormula, Ravel, Term};
use crate::{Definition, Graph, Op, Size, ValueId};

/// Checks indices once, against the least of the lengths that they are checked against.
pub fn join_checks(mut graph: Graph) -> Graph {
    let (mut firsts, mut replaced_by) = (HashMap::new(), Vec::new());
    for index in 0..graph.nodes.len() {
        if let Definition::Op(_, operands) = &mut graph.nodes[index].definition {
            operands.iter_mut().for_each(|operand| *operand = replaced_by[operand.0]);
        }
        replaced_by.push(ValueId(index));
        let Some((indices, len)) = as_check(&graph, ValueId(index)) else { continue };
        let first = *firsts.entry(indices).or_insert(ValueId(index));
        if let Definition::Op(Op::Ravel(ravel), _) = &mut graph.nodes[first.0].definition {
            ravel.lengths[0] = graph.sizes.min(ravel.lengths[0], len);
            replaced_by[index] = first;
        }
    }
    graph.outputs.iter_mut().for_each(|(_, value)| *value = replaced_by[value.0]);
    remove_dead_code(graph)
}

/// The indices and the length, if `value` only checks the one against the other.
fn as_check(graph: &Graph, value: ValueId) -> Option<(ValueId, Size)> {
    match graph.producer(value)? {
        (Op::Ravel(Ravel { batch_axes: 0, lengths, from_end: false }), &[indices])
            if lengths.len() == 1 && graph.sizes.stage_of(lengths) == 0 =>
        {
            Some((indices, lengths[0]))
        }
        _ => None,
    }
}

/// Joins the element-wise nodes on a few integers that follow from no float.
pub fn fuse_integers(graph: Graph) -> Graph {
    let mut is_integral: Vec<bool> = Vec::with_capacity(graph.nodes.len());
    for (_, node) in graph.nodes() {
        let has_integers = node.operands().iter().all(|operand| is_integral[operand.0]);
        is_integral.push(has_integers && IntegerFormula::takes(node.ty.element));
    }
    // A formula is slow for each element, so masks keep their own kernels.
    let is_root = |(value, _): (ValueId, _)| is_integral[value.0] && is_small(&graph, value);
    let are_roots: Vec<_> = graph.nodes().map(is_root).collect();
    rewrite(graph, |cx, node| {
        (are_roots[node.position] && IntegerFormula::can_compute(node.op)).then_some(())?;
        let mut draft = Draft::default();
        let reads = node.operands.iter().map(|&operand| draft.absorb(cx, operand)).collect();
        draft.terms.push((node.op.clone(), reads));
        let (formula, operands) = draft.finish().filter(|(it, _)| it.terms.len() > 1)?;
        cx.add(formula, &operands).ok()
    })
}

/// A formula whose values have no numbers yet, since those depend on how many operands it gets.
#[derive(Default)]
struct Draft {
    operands: Vec<ValueId>,
    terms: Vec<(Op, Vec<Read>)>,
}

#[derive(Clone, Copy)]
enum Read {
    Operand(usize),
    Term(usize),
}

impl Draft {
    /// Takes over the work of `value` if that repeats none, and else makes it an operand.
    fn absorb(&mut self, cx: &Rewriter, value: ValueId) -> Read {
        let (terms, operands) = match cx.producer(value) {
            Some((op @ Op::SizeList(_), _)) if IntegerFormula::can_compute(op) => {
                (vec![Term { op: op.clone(), values: Vec::new() }], &[][..])
            }
            _ if cx.readers(value) > 1 => return self.operand(value),
            Some((Op::IntegerFormula(formula), operands)) => (formula.terms.clone(), operands),
            Some((op, operands)) if IntegerFormula::can_compute(op) => {
                (vec![Term { op: op.clone(), values: (0..operands.len()).collect() }], operands)
            }
            _ => return self.operand(value),
        };
        let read = |&operand: &ValueId| match cx.producer(operand) {
            Some((Op::SizeList(_), _)) => self.absorb(cx, operand),
            _ => self.operand(operand),
        };
        let mut reads: Vec<_> = operands.iter().map(read).collect();
        for Term { op, values } in terms {
            self.terms.push((op, values.into_iter().map(|value| reads[value]).collect()));
            reads.push(Read::Term(self.terms.len() - 1));
        }
        reads[reads.len() - 1]
    }

    fn operand(&mut self, value: ValueId) -> Read {
        Read::Operand(self.operands.iter().position(|&own| own == value).unwrap_or_else(|| {
            self.operands.push(value);
            self.operands.len() - 1
        }))
    }

    fn finish(self) -> Option<(IntegerFormula, Vec<ValueId>)> {
        let Self { operands, terms } = self;
        let number = |read| match read {
            Read::Operand(position) => position,
            Read::Term(position) => operands.len() + position,
        };
        let terms = terms
            .into_iter()
            .map(|(op, reads)| Term { op, values: reads.into_iter().map(number).collect() });
        let terms: Vec<_> = terms.collect();
        (operands.len() + terms.len() <= IntegerFormula::MAX_VALUES)
            .then_some((IntegerFormula { terms }, operands))
    }
}
