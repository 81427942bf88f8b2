//! The `reference` target: each node's plain definition, run on tensors of its own.
//!
//! It uses no planner, kernel or thread, so that it can vouch for the back ends that do.

use std::collections::HashMap;
use std::sync::Arc;

use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{Tensor, TensorView};

use crate::backend::{Backend, Call, Runner};
use crate::{Budget, ControlRunner, ControlSignature, Definition, Graph, Op, RunError, ValueId};

#[derive(Debug)]
pub struct ReferenceBackend {
    graph: Arc<Graph>,
}

impl ReferenceBackend {
    pub fn new(graph: Graph) -> Self {
        Self { graph: Arc::new(graph) }
    }
}

impl Backend for ReferenceBackend {
    fn constants_bytes(&self) -> usize {
        constants_bytes(&self.graph)
    }

    fn setup_runs(&mut self) -> Result<(), RunError> {
        copy_constants(Arc::make_mut(&mut self.graph))
    }

    fn runner(&self) -> Box<dyn Runner> {
        Interpreter::boxed(&self.graph)
    }

    fn tear_down_runs(&mut self) {
        self.graph = Arc::default();
    }
}

fn constants_bytes(graph: &Graph) -> usize {
    let bytes = graph.nodes.iter().map(|node| match &node.definition {
        Definition::Constant(constant) => constant.bytes().len(),
        Definition::Op(op, _) => op.bodies().iter().map(|body| constants_bytes(&body.graph)).sum(),
        Definition::Input(_) => 0,
    });
    bytes.sum()
}

/// Aligns the constants, and frees the function from the model's file.
fn copy_constants(graph: &mut Graph) -> Result<(), RunError> {
    graph.nodes.iter_mut().try_for_each(|node| match &mut node.definition {
        Definition::Constant(constant) => {
            *constant = constant.to_tensor().map_err(RunError::resources)?.into();
            Ok(())
        }
        Definition::Op(Op::Control(control), _) => (control.bodies.iter_mut())
            .try_for_each(|body| copy_constants(Arc::make_mut(&mut body.graph))),
        _ => Ok(()),
    })
}

struct Interpreter {
    values: Values,
    controls: HashMap<ValueId, ControlRunner>,
}

struct Values {
    graph: Arc<Graph>,
    results: Vec<Option<Tensor>>,
}

impl Values {
    fn view<'a>(&'a self, value: ValueId, inputs: &[TensorView<'a>]) -> TensorView<'a> {
        match &self.graph.node(value).definition {
            Definition::Input(position) => inputs[*position],
            Definition::Constant(constant) => constant.view().expect("setup aligned it"),
            Definition::Op(..) => self.results[value.0].as_ref().expect("it has a reader").view(),
        }
    }

    fn free(&mut self, index: usize, budget: &mut Budget) {
        let freed = self.results[index].take();
        budget.give_back(freed.map_or(0, |tensor| tensor.view().as_bytes().len()));
    }
}

impl Interpreter {
    fn boxed(graph: &Arc<Graph>) -> Box<dyn Runner> {
        let controls = graph.nodes().filter_map(|(value, node)| {
            let (Op::Control(control), _) = graph.producer(value)? else { return None };
            let bodies = control.bodies.iter().map(|body| Self::boxed(&body.graph));
            Some((value, ControlRunner::new(ControlSignature::of(control, &node.origin), bodies)))
        });
        let results = std::iter::repeat_with(|| None).take(graph.nodes.len()).collect();
        let values = Values { graph: graph.clone(), results };
        Box::new(Self { values, controls: controls.collect() })
    }

    fn compute(
        &mut self,
        value: ValueId,
        result: &mut Tensor,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let graph = &self.values.graph;
        let (origin, mut result) = (&graph.node(value).origin, result.view_mut());
        let (op, operands) = graph.producer(value).expect("only operators are computed");
        let views: Vec<_> = operands.iter().map(|&v| self.values.view(v, call.inputs)).collect();
        match op {
            Op::ReadSizes(node) => call.signature.read(node, views[0], origin, call.sizes),
            Op::Control(_) => {
                let control = self.controls.get_mut(&value).expect("each has a runner");
                control.run(&views, result, call.sizes, call.budget)
            }
            Op::ResultOf(node) => {
                let bytes = self.controls[&operands[0]].result(node.index);
                result.as_mut_bytes().copy_from_slice(bytes);
                Ok(())
            }
            _ => op.reference(&views, result, call.sizes).map_err(|it| RunError::node(origin, it)),
        }
    }
}

impl Runner for Interpreter {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        (0..self.values.results.len()).for_each(|index| self.values.free(index, call.budget));
        Ok(())
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let graph = self.values.graph.clone();
        let mut readers_left = graph.reader_counts();
        for (value, node) in graph.nodes().filter(|(value, _)| graph.producer(*value).is_some()) {
            let (element, shape) = (node.ty.element, call.sizes.dims(&node.ty.shape));
            let bytes = byte_len(element, &shape).map_err(|it| RunError::node(&node.origin, it))?;
            let allocate = || Tensor::zeros(element, &shape).map_err(RunError::resources);
            let mut result = call.budget.spend(bytes, allocate)?;
            let outcome = self.compute(value, &mut result, call);
            self.values.results[value.0] = Some(result);
            outcome?;
            for operand in node.operands() {
                readers_left[operand.0] -= 1;
                if readers_left[operand.0] == 0 {
                    self.values.free(operand.0, call.budget);
                }
            }
        }
        Ok(())
    }

    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        let Values { graph, .. } = &self.values;
        for (output, &(_, value)) in call.outputs.iter_mut().zip(&graph.outputs) {
            if succeeded && !graph.is_late(value) {
                let bytes = self.values.view(value, call.inputs).as_bytes();
                output.as_mut_bytes().copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn late_output(&self, position: usize) -> &[u8] {
        self.values.view(self.values.graph.outputs[position].1, &[]).as_bytes()
    }
}
