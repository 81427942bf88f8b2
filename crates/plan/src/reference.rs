//! The `reference` target: each node's plain definition, run on tensors of its own.
//!
//! It uses no planner, kernel or thread, so that it can vouch for the back ends that do.

use std::borrow::{Borrow, BorrowMut};
use std::collections::HashMap;
use std::sync::Arc;

use bayplan_graph::{Constant, Definition, Graph, Op, ValueId};
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{Tensor, TensorView};

use crate::backend::{Backend, Call, Runner};
use crate::control::{ControlMemory, ControlSignature};
use crate::{Budget, RunError};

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
        // Copying aligns the constants, and frees the function from the model's file.
        let copy = &mut |constant: &Constant| constant.to_tensor().map(Constant::from);
        Arc::make_mut(&mut self.graph).replace_constants(copy).map_err(RunError::resources)
    }

    fn runner(&self) -> Box<dyn Runner> {
        Box::new(ReferenceRunner { graph: Prepared::new(&self.graph), memory: Memory::default() })
    }

    fn tear_down_runs(&mut self) {
        self.graph = Arc::default();
    }
}

fn constants_bytes(graph: &Graph) -> usize {
    let bytes = graph.nodes().map(|(_, node)| match &node.definition {
        Definition::Constant(constant) => constant.byte_count(),
        Definition::Op(op, _) => op.bodies().iter().map(|body| constants_bytes(&body.graph)).sum(),
        Definition::Input(_) => 0,
    });
    bytes.sum()
}

/// A graph, with the signature and the bodies of each of its branches and loops.
struct Prepared {
    graph: Arc<Graph>,
    controls: HashMap<ValueId, (ControlSignature, Vec<Self>)>,
}

impl Prepared {
    fn new(graph: &Arc<Graph>) -> Self {
        let controls = graph.nodes().filter_map(|(value, node)| {
            let (Op::Control(control), _) = graph.producer(value)? else { return None };
            let bodies = control.bodies.iter().map(|body| Self::new(&body.graph));
            Some((value, (ControlSignature::of(control, &node.origin), bodies.collect())))
        });
        Self { graph: graph.clone(), controls: controls.collect() }
    }
}

/// One caller's memory for the graphs at one depth.
#[derive(Default)]
struct Memory {
    values: Values,
    control: ControlMemory,
    bodies: Option<Box<Self>>,
}

/// The tensor of each node that still has a reader.
#[derive(Default)]
struct Values(Vec<Option<Tensor>>);

impl Values {
    fn view<'a>(
        &'a self,
        graph: &'a Graph,
        value: ValueId,
        inputs: &[TensorView<'a>],
    ) -> TensorView<'a> {
        match &graph.node(value).definition {
            Definition::Input(position) => inputs[*position],
            Definition::Constant(constant) => constant.view().expect("setup aligned it"),
            Definition::Op(..) => self.0[value.index()].as_ref().expect("it has a reader").view(),
        }
    }
}

fn free(tensor: Option<Tensor>, budget: &mut Budget) {
    budget.give_back(tensor.map_or(0, |tensor| tensor.view().as_bytes().len()));
}

/// The function's runner owns its graph and its memory, and a body's borrows them.
struct ReferenceRunner<G, M> {
    graph: G,
    memory: M,
}

impl<G: Borrow<Prepared>, M: BorrowMut<Memory>> ReferenceRunner<G, M> {
    fn compute(
        &mut self,
        value: ValueId,
        result: &mut Tensor,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let Prepared { graph, controls } = self.graph.borrow();
        let Memory { values, control, bodies: body_memory } = self.memory.borrow_mut();
        let (origin, mut result) = (&graph.node(value).origin, result.view_mut());
        let (op, operands) = graph.producer(value).expect("only operators are computed");
        let views: Vec<_> = operands.iter().map(|&v| values.view(graph, v, call.inputs)).collect();
        match op {
            Op::ReadSizes(node) => call.signature.read(node, views[0], origin, call.sizes),
            Op::Control(_) => {
                let (signature, bodies) = &controls[&value];
                let body = &mut ReferenceRunner {
                    graph: &bodies[signature.body_for(&views)],
                    memory: &mut **body_memory.get_or_insert_default(),
                };
                control.run(signature, body, &views, result, call.sizes, call.budget)
            }
            Op::ResultOf(node) => {
                result.as_mut_bytes().copy_from_slice(control.result(node.index));
                Ok(())
            }
            _ => op.reference(&views, result, call.sizes).map_err(|it| RunError::node(origin, it)),
        }
    }
}

impl<G, M> Runner for ReferenceRunner<G, M>
where
    G: Borrow<Prepared> + Send + Sync,
    M: BorrowMut<Memory> + Send + Sync,
{
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let Values(tensors) = &mut self.memory.borrow_mut().values;
        tensors.drain(..).for_each(|tensor| free(tensor, call.budget));
        tensors.resize_with(self.graph.borrow().graph.nodes().len(), || None);
        Ok(())
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let graph = self.graph.borrow().graph.clone();
        let mut readers_left = graph.reader_counts();
        for (value, node) in graph.nodes().filter(|(value, _)| graph.producer(*value).is_some()) {
            call.budget.go_on()?;
            let (element, shape) = (node.ty.element, call.sizes.dims(&node.ty.shape));
            let bytes = byte_len(element, &shape).map_err(|it| RunError::node(&node.origin, it))?;
            let allocate = || Tensor::zeros(element, &shape).map_err(RunError::resources);
            let mut result = call.budget.spend(bytes, allocate)?;
            let outcome = self.compute(value, &mut result, call);
            let Values(tensors) = &mut self.memory.borrow_mut().values;
            tensors[value.index()] = Some(result);
            outcome?;
            for operand in node.operands().iter().map(|operand| operand.index()) {
                readers_left[operand] -= 1;
                if readers_left[operand] == 0 {
                    free(tensors[operand].take(), call.budget);
                }
            }
        }
        Ok(())
    }

    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        let (graph, values) = (&self.graph.borrow().graph, &self.memory.borrow().values);
        for (output, &(_, value)) in call.outputs.iter_mut().zip(graph.outputs()) {
            if succeeded && !graph.is_late(value) {
                let bytes = values.view(graph, value, call.inputs).as_bytes();
                output.as_mut_bytes().copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn late_output(&self, position: usize) -> &[u8] {
        let graph = &self.graph.borrow().graph;
        self.memory.borrow().values.view(graph, graph.outputs()[position].1, &[]).as_bytes()
    }
}
