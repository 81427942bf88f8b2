//! Makes a program of a graph.

use std::collections::{BTreeMap, HashMap};

use bayplan_graph::{Definition, Graph, MultiplyAdds, Op, RunError, ValueId};
use bayplan_memory::BufferId;

use super::{
    Action, Computation, HostSource, HostValue, Label, Output, Place, Program, Step, Turn,
};
use crate::Settings;
use crate::kernel::{Kernel, Selector};
use crate::partition::{Partition, is_gpu_turn};
use crate::shader::{Binding, Recipe};
use crate::weights::Weights;

/// A program, and what must be set up before it can run.
#[derive(Default)]
pub(crate) struct Lowered {
    pub program: Program,
    /// What the host computes in each of its turns.
    pub parts: Vec<Graph>,
    pub weights: Weights,
    /// One for each pipeline.
    pub recipes: Vec<Recipe>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    selector: Selector<'a>,
    lowered: Lowered,
    /// The positions among the graph's outputs of each value that is one.
    outputs: BTreeMap<ValueId, Vec<usize>>,
    /// For each value, whether a turn of the host other than its own reads it.
    is_read_by_host: Vec<bool>,
    /// For each value, whether a shader reads its memory or it is downloaded.
    is_stored: Vec<bool>,
    buffers: HashMap<ValueId, BufferId>,
    host_values: HashMap<ValueId, usize>,
    pipelines: HashMap<Recipe, usize>,
}

pub(crate) fn lower(graph: &Graph, settings: &Settings) -> Result<Lowered, RunError> {
    let Partition { on_gpu, turns } = Partition::of(graph, settings);
    let mut lowering = Lowering {
        graph,
        selector: Selector { graph, settings, on_gpu: &on_gpu },
        lowered: Lowered::default(),
        outputs: BTreeMap::new(),
        is_read_by_host: read_by_later_host_turns(graph, &turns),
        is_stored: vec![false; on_gpu.len()],
        buffers: HashMap::new(),
        host_values: HashMap::new(),
        pipelines: HashMap::new(),
    };
    for (position, (_, value)) in graph.outputs().iter().enumerate() {
        lowering.outputs.entry(*value).or_default().push(position);
    }
    let mut kernels = lowering.select_kernels();
    for (turn, nodes) in turns.iter().enumerate().filter(|(_, nodes)| !nodes.is_empty()) {
        if is_gpu_turn(turn) {
            lowering.add_gpu_turn(nodes, &mut kernels)?;
        } else {
            lowering.add_host_turn(nodes)?;
        }
    }
    for &(_, value) in graph.outputs() {
        let output = lowering.output(value)?;
        lowering.lowered.program.outputs.push(output);
    }
    Ok(lowering.lowered)
}

fn read_by_later_host_turns(graph: &Graph, turns: &[Vec<ValueId>]) -> Vec<bool> {
    let (mut is_read, mut is_earlier) =
        (vec![false; graph.nodes().len()], vec![false; graph.nodes().len()]);
    for (turn, nodes) in turns.iter().enumerate() {
        let operands = nodes.iter().flat_map(|&value| graph.node(value).operands());
        for operand in operands.filter(|_| !is_gpu_turn(turn)) {
            is_read[operand.index()] |= is_earlier[operand.index()];
        }
        nodes.iter().for_each(|value| is_earlier[value.index()] = true);
    }
    is_read
}

fn operands_of(kernel: &Kernel) -> impl Iterator<Item = ValueId> {
    kernel.shaders.iter().flat_map(|shader| &shader.bindings).filter_map(|binding| match binding {
        Binding::Operand(operand) => Some(operand.value),
        _ => None,
    })
}

impl Lowering<'_> {
    /// From the last node back, so that a view which all its readers see through gets none.
    fn select_kernels(&mut self) -> HashMap<ValueId, Kernel> {
        let mut kernels = HashMap::new();
        for (value, _) in self.graph.nodes().rev().filter(|it| self.selector.on_gpu[it.0.index()]) {
            let memory = self.selector.memory_of(value);
            self.is_stored[memory.index()] |= self.is_wanted_on_host(value);
            if memory == value && self.is_stored[value.index()] {
                let kernel = self.selector.select(value).expect("the partition found one");
                operands_of(&kernel).for_each(|operand| self.is_stored[operand.index()] = true);
                kernels.insert(value, kernel);
            }
        }
        kernels
    }

    fn is_wanted_on_host(&self, value: ValueId) -> bool {
        self.is_read_by_host[value.index()] || self.outputs.contains_key(&value)
    }

    fn add_host_turn(&mut self, nodes: &[ValueId]) -> Result<(), RunError> {
        let is_kept =
            |&value: &ValueId| self.is_wanted_on_host(value) || self.is_stored[value.index()];
        let kept: Vec<_> = nodes.iter().copied().filter(is_kept).collect();
        let (graph, inputs) = self.graph.part(nodes, &kept);
        let mut read = |values: &[ValueId]| -> Result<Vec<_>, RunError> {
            values.iter().map(|&value| self.host_value(value, true)).collect()
        };
        let (inputs, outputs, part) = (read(&inputs)?, read(&kept)?, self.lowered.parts.len());
        self.lowered.program.turns.push(Turn::Host { part, inputs, outputs });
        self.lowered.parts.push(graph);
        Ok(())
    }

    fn add_gpu_turn(
        &mut self,
        nodes: &[ValueId],
        kernels: &mut HashMap<ValueId, Kernel>,
    ) -> Result<(), RunError> {
        let kernels: Vec<_> =
            nodes.iter().filter_map(|value| kernels.remove_entry(value)).collect();
        let downloads: Vec<_> =
            nodes.iter().copied().filter(|&it| self.is_wanted_on_host(it)).collect();
        let read = kernels.iter().flat_map(|(_, kernel)| operands_of(kernel));
        let read = read.filter(|&value| self.graph.as_constant(value).is_none());
        let read: Vec<_> =
            read.chain(downloads.iter().map(|&it| self.selector.memory_of(it))).collect();

        let first = self.lowered.program.steps.len();
        for value in read {
            if !self.selector.on_gpu[value.index()] && !self.buffers.contains_key(&value) {
                let (action, buffer) = (
                    Action::Upload { value: self.host_value(value, false)? },
                    self.new_buffer(value),
                );
                self.push(value, action, buffer, Vec::new());
            }
        }
        for (value, kernel) in kernels {
            self.add_computation(value, kernel)?;
        }
        for value in downloads {
            let on_host = self.is_read_by_host[value.index()].then(|| self.host_value(value, true));
            let outputs = self.outputs.get(&value).cloned().unwrap_or_default();
            let buffer = self.buffers[&self.selector.memory_of(value)];
            self.push(
                value,
                Action::Download { value: on_host.transpose()?, outputs },
                buffer,
                vec![buffer],
            );
        }
        let steps = first..self.lowered.program.steps.len();
        self.lowered.program.turns.extend((!steps.is_empty()).then_some(Turn::Gpu(steps)));
        Ok(())
    }

    fn add_computation(&mut self, value: ValueId, kernel: Kernel) -> Result<(), RunError> {
        let (result, scratch) =
            (self.new_buffer(value), self.lowered.program.schedule.new_buffer());
        let (mut shaders, mut reads) = (Vec::new(), Vec::new());
        for shader in kernel.shaders {
            let places = shader.bindings.into_iter().map(|binding| match binding {
                Binding::Result => Place::Arena(result),
                Binding::Scratch => Place::Arena(scratch),
                Binding::Operand(operand) => match self.graph.as_constant(operand.value) {
                    Some(constant) => Place::Weights(self.lowered.weights.place(constant, operand)),
                    None => Place::Arena(*reads.push_mut(self.buffers[&operand.value])),
                },
            });
            let places = places.collect();
            let pipeline = *self.pipelines.entry(shader.recipe).or_insert_with_key(|recipe| {
                self.lowered.recipes.push(recipe.clone());
                self.lowered.recipes.len() - 1
            });
            shaders.push((pipeline, places));
        }
        let indices = match self.graph.producer(value) {
            Some((Op::Gather(gather), &[data, indices])) => {
                Some((self.host_value(indices, true)?, self.graph.ty(data).shape[gather.axis]))
            }
            _ => None,
        };
        let Kernel { description, launcher, .. } = kernel;
        let multiply_adds = MultiplyAdds::of(self.graph, value);
        let computation =
            Computation { description, launcher, shaders, scratch, multiply_adds, indices };
        self.push(value, Action::Compute(computation), result, reads);
        Ok(())
    }

    fn push(&mut self, value: ValueId, action: Action, buffer: BufferId, reads: Vec<BufferId>) {
        let (writes, scratch) = match &action {
            Action::Upload { .. } => (Some(buffer), None),
            Action::Compute(computation) => (Some(buffer), Some(computation.scratch)),
            Action::Download { .. } => (None, None),
        };
        // Nothing works in place, since WebGPU forbids writable bindings that overlap.
        let (label, program) = (self.label(value), &mut self.lowered.program);
        program.schedule.push(bayplan_memory::Step {
            reads,
            writes,
            scratch,
            ..Default::default()
        });
        program.steps.push(Step { action, buffer, label });
    }

    fn new_buffer(&mut self, value: ValueId) -> BufferId {
        *self.buffers.entry(value).or_insert(self.lowered.program.schedule.new_buffer())
    }

    fn host_value(&mut self, value: ValueId, is_read: bool) -> Result<usize, RunError> {
        if let Some(&position) = self.host_values.get(&value) {
            self.lowered.program.host_values[position].is_read |= is_read;
            return Ok(position);
        }
        let source = match &self.graph.node(value).definition {
            Definition::Input(position) => HostSource::Input(*position),
            Definition::Constant(it) => {
                HostSource::Constant(it.to_tensor().map_err(RunError::resources)?.into())
            }
            Definition::Op(..) if self.graph.is_late(value) => HostSource::Late,
            Definition::Op(..) => HostSource::Computed,
        };
        let (label, all) = (self.label(value), &mut self.lowered.program.host_values);
        all.push(HostValue { source, label, is_read });
        self.host_values.insert(value, all.len() - 1);
        Ok(all.len() - 1)
    }

    fn output(&mut self, value: ValueId) -> Result<Output, RunError> {
        if self.selector.on_gpu[value.index()] {
            return Ok(Output::Downloaded);
        }
        let on_host = self.host_value(value, true)?;
        Ok(match self.lowered.program.turns.last() {
            Some(Turn::Host { outputs, .. }) if self.graph.is_late(value) => Output::Late(
                outputs.iter().position(|&it| it == on_host).expect("it computes all late values"),
            ),
            _ => Output::Host(on_host),
        })
    }

    fn label(&self, value: ValueId) -> Label {
        let node = self.graph.node(value);
        let origin = match node.definition {
            Definition::Input(position) => {
                format!("input `{}`", self.graph.inputs()[position].0).into()
            }
            _ => node.origin.clone(),
        };
        Label { ty: node.ty.clone(), origin }
    }
}
