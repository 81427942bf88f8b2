//! Moves work out of loops: what every iteration would repeat, and the products of the rows that the
//! iterations take in turn, which are then one product.

use std::sync::Arc;

use super::remove_dead_code;
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{Binary, Body, Control, Gather, MatMul, Typing};
use crate::{Definition, Graph, Op, TensorType, ValueId};

pub fn hoist_from_loops(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let Op::Control(control) = node.op else { return None };
        let [Body { graph, outer_sizes }] = &control.bodies[..] else { return None };
        let mut hoister = Hoister {
            cx,
            body: Graph::clone(graph),
            carried: control.carried,
            operands: node.operands.to_vec(),
            outside: vec![None; graph.nodes.len()],
            has_data: Vec::new(),
        };
        let readers = graph.reader_counts();
        graph.nodes().for_each(|(value, _)| hoister.visit(value, &readers));
        let (body, operands) = hoister.finish();
        if operands == node.operands {
            return None;
        }
        let body = Body { graph: Arc::new(body), outer_sizes: outer_sizes.clone() };
        cx.add(Control { carried: control.carried, bodies: vec![body] }, &operands).ok()
    })
}

struct Hoister<'a> {
    cx: &'a mut Rewriter,
    body: Graph,
    carried: usize,
    /// One for each of the body's inputs.
    operands: Vec<ValueId>,
    /// For each value of the body that never changes, its equal before the loop.
    outside: Vec<Option<ValueId>>,
    /// For each value visited, whether it depends on an input. The body folds the others itself.
    has_data: Vec<bool>,
}

impl Hoister<'_> {
    fn visit(&mut self, value: ValueId, readers: &[usize]) {
        let node = self.body.node(value);
        let reads_data = node.operands().iter().any(|it| self.has_data[it.0]);
        self.has_data.push(reads_data || matches!(node.definition, Definition::Input(_)));
        self.outside[value.0] = match self.body.node(value).definition.clone() {
            Definition::Input(at) => (at >= 2 + self.carried).then(|| self.operands[at]),
            Definition::Constant(constant) => Some(self.cx.constant(constant)),
            Definition::Op(op, operands) => {
                if let (Op::MatMul(product), &[row, weights]) = (&op, &operands[..])
                    && readers[row.0] == 1
                {
                    self.multiply_all_rows(value, product, [row, weights]);
                }
                self.repeat_outside(value, op, &operands)
            }
        };
    }

    fn repeat_outside(&mut self, value: ValueId, op: Op, operands: &[ValueId]) -> Option<ValueId> {
        let cannot_fail = match op {
            Op::Binary(Binary::Div | Binary::Mod | Binary::Rem | Binary::Pow) => {
                self.body.ty(value).element.is_float()
            }
            Op::Concat(_) | Op::Conv(_) | Op::MatMul(_) | Op::Normalize(_) => true,
            Op::Reshape(_) | Op::Slice(_) | Op::Softmax(_) | Op::Transpose(_) => true,
            _ => op.is_element_wise(),
        };
        let outer: Vec<_> = operands.iter().map(|it| self.outside[it.0]).collect::<Option<_>>()?;
        (cannot_fail && op.is_foldable()).then(|| self.add_proven(value, op, &outer))?
    }

    /// Turns `all[i] x weights` into `(all x weights)[i]`.
    fn multiply_all_rows(
        &mut self,
        value: ValueId,
        product: &MatMul,
        [row, weights]: [ValueId; 2],
    ) -> Option<()> {
        let (Op::Gather(Gather { axis: 0 }), &[all, index]) = self.body.producer(row)? else {
            return None;
        };
        let outer = [self.outside[all.0]?, self.outside[weights.0]?];
        let is_fit = *product == MatMul::default()
            && self.body.ty(weights).rank() == 2
            && self.has_data[all.0]
            && self.body.ty(index).rank() == 0
            && self.counts_iterations(index);
        let products = is_fit.then(|| self.add_proven(value, product.clone().into(), &outer))??;
        let shape = [&self.body.ty(all).shape[..1], &self.body.ty(value).shape].concat();
        self.body.nodes[row.0].ty = TensorType { shape, ..self.body.ty(value).clone() };
        self.make_input(row, products);
        self.body.nodes[value.0].definition =
            Definition::Op(Gather { axis: 0 }.into(), vec![row, index]);
        Some(())
    }

    /// Whether `index` is the iteration's number, or is carried and grows by one each time.
    fn counts_iterations(&self, index: ValueId) -> bool {
        match (&self.body.node(index).definition, self.body.producer(index)) {
            (_, Some((Op::Cast(_) | Op::Reshape(_), &[source]))) => self.counts_iterations(source),
            (Definition::Input(0), _) => true,
            (&Definition::Input(at), _) if (2..2 + self.carried).contains(&at) => {
                let next = self.body.binary_operands(self.body.outputs[at - 1].1, Binary::Add);
                next.is_some_and(|[last, step]| {
                    last == index && self.body.as_scalar(step).is_some_and(|it| it.to_f64() == 1.0)
                })
            }
            _ => false,
        }
    }

    /// Adds a node before the loop, unless its sizes need checking: the loop may never run.
    fn add_proven(&mut self, value: ValueId, op: Op, operands: &[ValueId]) -> Option<ValueId> {
        let origin = self.body.node(value).origin.clone();
        let types: Vec<_> = operands.iter().map(|&it| self.cx.ty(it).clone()).collect();
        let mut typing = Typing::new(self.cx.sizes(), &origin);
        op.infer(&types.iter().collect::<Vec<_>>(), &mut typing).ok()?;
        typing.into_requirements().is_empty().then_some(())?;
        let own = std::mem::replace(&mut self.cx.origin, origin);
        let added = self.cx.add(op, operands).ok();
        self.cx.set_origin(own);
        added
    }

    fn make_input(&mut self, value: ValueId, operand: ValueId) {
        let position = self.body.inputs.len();
        self.body.nodes[value.0].definition = Definition::Input(position);
        self.body.inputs.push((format!("in{position}"), value));
        self.operands.push(operand);
    }

    /// Makes inputs of the hoisted values that the rest of the body reads.
    fn finish(mut self) -> (Graph, Vec<ValueId>) {
        let staying = self.body.nodes().filter(|(value, _)| self.outside[value.0].is_none());
        let outputs = self.body.outputs.iter().map(|(_, value)| value);
        let read: Vec<_> =
            staying.flat_map(|(_, node)| node.operands()).chain(outputs).copied().collect();
        for value in read {
            if let (Some(outer), Some(_)) = (self.outside[value.0], self.body.producer(value))
                && self.has_data[value.0]
            {
                self.make_input(value, outer);
            }
        }
        (remove_dead_code(self.body), self.operands)
    }
}
