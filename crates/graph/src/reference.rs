//! The `reference` target: each node's plain definition, run on tensors of its own.
//!
//! It uses no planner, kernel or thread, so that it can vouch for the back ends that do.

use std::sync::Arc;

use bayplan_tensor::{Tensor, TensorView};

use crate::backend::{Backend, Call, Runner};
use crate::{Definition, Graph, RunError, ValueId};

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
    fn setup_runs(&mut self) -> Result<(), RunError> {
        // Copied, so that the function does not depend on the model's file.
        for node in &mut Arc::make_mut(&mut self.graph).nodes {
            if let Definition::Constant(constant) = &mut node.definition {
                *constant = constant.to_tensor().map_err(RunError::resources)?.into();
            }
        }
        Ok(())
    }

    fn runner(&self) -> Box<dyn Runner> {
        Box::new(Interpreter { graph: self.graph.clone(), results: Vec::new() })
    }

    fn tear_down_runs(&mut self) {
        self.graph = Arc::default();
    }
}

struct Interpreter {
    graph: Arc<Graph>,
    results: Vec<Option<Tensor>>,
}

impl Interpreter {
    fn view<'a>(&'a self, value: ValueId, inputs: &[TensorView<'a>]) -> TensorView<'a> {
        match &self.graph.node(value).definition {
            Definition::Input(position) => inputs[*position],
            Definition::Constant(constant) => constant.view().expect("setup aligned it"),
            Definition::Op(..) => self.results[value.0].as_ref().expect("it has a reader").view(),
        }
    }
}

impl Runner for Interpreter {
    fn before_run(&mut self, _: &Call<'_, '_, '_>) -> Result<(), RunError> {
        self.results.resize_with(self.graph.nodes.len(), || None);
        Ok(())
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let mut readers_left = self.graph.reader_counts();
        for (value, node) in self.graph.nodes() {
            let Definition::Op(op, operands) = &node.definition else { continue };
            let mut result = Tensor::zeros(node.ty.element, &call.sizes.dims(&node.ty.shape))
                .map_err(|cause| RunError::node(&node.origin, cause))?;
            let views: Vec<_> = operands.iter().map(|&v| self.view(v, call.inputs)).collect();
            op.reference(&views, result.view_mut(), call.sizes)
                .map_err(|cause| RunError::node(&node.origin, cause))?;
            self.results[value.0] = Some(result);
            for operand in operands {
                readers_left[operand.0] -= 1;
                self.results[operand.0].take_if(|_| readers_left[operand.0] == 0);
            }
        }
        Ok(())
    }

    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        if succeeded {
            for (output, (_, value)) in call.outputs.iter_mut().zip(&self.graph.outputs) {
                output.as_mut_bytes().copy_from_slice(self.view(*value, call.inputs).as_bytes());
            }
        }
        self.results.clear();
        Ok(())
    }
}
