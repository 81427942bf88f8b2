//! A graph as a list of steps, with a place for every value. None of it depends on the inputs'
//! sizes.

use std::ops::Range;

use bayplan_graph::ops::Reshape;
use bayplan_graph::{Definition, Graph, Op, Origin, TensorType, ValueId};
use bayplan_kernels::Isa;
use bayplan_memory::{BufferId, Schedule};
use bayplan_tensor::ElementType;

use crate::constants::{Constants, Packing};
use crate::kernel::{self, Kernel};

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// The caller's memory.
    Input(usize),
    Output(usize),
    /// Bytes of the constants' block.
    Constant(Range<usize>),
    Arena(BufferId),
}

/// A value as one step sees it. A view has the place of its source and a type of its own.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub place: Place,
    pub ty: TensorType,
}

impl Slot {
    pub fn buffer(&self) -> Option<BufferId> {
        if let Place::Arena(buffer) = self.place { Some(buffer) } else { None }
    }
}

pub(crate) struct Step {
    pub kernel: Box<dyn Kernel>,
    pub operands: Vec<Slot>,
    pub result: Slot,
    pub scratch: BufferId,
    pub origin: Origin,
}

#[derive(Default)]
pub(crate) struct Program {
    pub steps: Vec<Step>,
    /// The same steps, as the planner sees them.
    pub schedule: Schedule,
}

impl Program {
    pub fn lower(graph: &Graph, isa: Isa) -> (Self, Constants) {
        let mut lowering = Lowering {
            graph,
            isa,
            program: Self::default(),
            constants: Constants::default(),
            sources: view_sources(graph),
            places: vec![None; graph.nodes().len()],
        };
        let copied_outputs = lowering.place_outputs();
        for (value, node) in graph.nodes() {
            match &node.definition {
                Definition::Input(position) => {
                    lowering.places[value.index()] = Some(Place::Input(*position))
                }
                Definition::Constant(_) | Definition::Op(Op::Reshape(_), _) => {}
                Definition::Op(op, operands) => lowering.compute(value, op, operands),
            }
        }
        copied_outputs.into_iter().for_each(|position| lowering.copy_output(position));
        (lowering.program, lowering.constants)
    }

    fn push(&mut self, kernel: Box<dyn Kernel>, operands: Vec<Slot>, result: Slot, origin: Origin) {
        let scratch = self.schedule.new_buffer();
        let overwritable =
            operands.iter().enumerate().filter(|(position, _)| kernel.can_overwrite(*position));
        self.schedule.push(bayplan_memory::Step {
            reads: operands.iter().filter_map(Slot::buffer).collect(),
            writes: result.buffer(),
            scratch: Some(scratch),
            may_overwrite: overwritable.filter_map(|(_, operand)| operand.buffer()).collect(),
        });
        self.steps.push(Step { kernel, operands, result, scratch, origin });
    }
}

/// For each value, the one whose memory it is: itself, unless it is a reshape.
fn view_sources(graph: &Graph) -> Vec<ValueId> {
    let mut sources: Vec<ValueId> = Vec::with_capacity(graph.nodes().len());
    for (value, _) in graph.nodes() {
        sources.push(match graph.producer(value) {
            Some((Op::Reshape(_), [operand])) => sources[operand.index()],
            _ => value,
        });
    }
    sources
}

struct Lowering<'a> {
    graph: &'a Graph,
    isa: Isa,
    program: Program,
    constants: Constants,
    sources: Vec<ValueId>,
    places: Vec<Option<Place>>,
}

impl Lowering<'_> {
    /// Has each output computed straight into the caller's memory, and returns those that cannot
    /// be: inputs, constants, and values that another output has claimed.
    fn place_outputs(&mut self) -> Vec<usize> {
        let mut copied = Vec::new();
        for (position, (_, value)) in self.graph.outputs().iter().enumerate() {
            let source = self.sources[value.index()];
            match &mut self.places[source.index()] {
                place @ None if self.graph.producer(source).is_some() => {
                    *place = Some(Place::Output(position))
                }
                _ => copied.push(position),
            }
        }
        copied
    }

    fn compute(&mut self, value: ValueId, op: &Op, operands: &[ValueId]) {
        let node = self.graph.node(value);
        let kernel = kernel::select(self.graph, op, operands, &node.ty);
        let slots =
            (0..operands.len()).map(|at| self.slot(operands[at], kernel.packing(at))).collect();
        let place = self.places[value.index()]
            .get_or_insert_with(|| Place::Arena(self.program.schedule.new_buffer()));
        let result = Slot { place: place.clone(), ty: node.ty.clone() };
        self.program.push(kernel, slots, result, node.origin.clone());
    }

    fn copy_output(&mut self, position: usize) {
        let (name, value) = &self.graph.outputs()[position];
        let source = self.slot(*value, Packing::Plain);
        let result = Slot { place: Place::Output(position), ty: source.ty.clone() };
        let copy = Op::Reshape(Reshape { shape: source.ty.shape.clone() });
        let kernel = kernel::select(self.graph, &copy, &[*value], &result.ty);
        self.program.push(kernel, vec![source], result, format!("output `{name}`").into());
    }

    fn slot(&mut self, value: ValueId, packing: Packing) -> Slot {
        let (source, mut ty) = (self.sources[value.index()], self.graph.ty(value).clone());
        let Some(constant) = self.graph.as_constant(source) else {
            return Slot {
                place: self.places[source.index()].clone().expect("operands come first"),
                ty,
            };
        };
        let bytes = self.constants.place(source, constant, packing, self.isa);
        if packing != Packing::Plain {
            ty = TensorType::fixed(ElementType::F32, &[bytes.len() / size_of::<f32>()]);
        }
        Slot { place: Place::Constant(bytes), ty }
    }
}
