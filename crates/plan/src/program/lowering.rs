//! Makes a program of a graph.

use std::collections::HashMap;

use bayplan_graph::{Definition, Graph, Op, Origin, Size, TensorType, ValueId};
use bayplan_memory::BufferId;
use bayplan_tensor::ElementType;

use super::halves::halves;
use super::partition::{Partition, is_device_segment};
use super::size_reads::size_reads;
use super::{Control, Program};
use crate::control::ControlSignature;
use crate::device::DeviceKernel;
use crate::flops::MultiplyAdds;
use crate::footprint::Bandable;
use crate::host::HostKernel;
use crate::indices::IndexCheck;
use crate::step::{Action, DeviceCall, Place, Step, TensorRef};
use crate::views::{DeviceGraph, Readers};
use crate::{Device, Host, KernelId};

/// Lowers a graph and its bodies.
pub(crate) struct Compiler<'a, D> {
    host: &'a mut dyn Host,
    device: Option<&'a mut D>,
    /// For each depth of nesting, how many programs it has so far.
    program_counts: Vec<usize>,
    /// The nodes of the outermost graph that a device leaves to the host.
    pub fallbacks: Vec<Origin>,
}

/// The kernels of one graph's nodes. One that all its readers see through has none.
struct Selection {
    /// For each value, the one whose memory it is: itself, unless it is a reshape.
    sources: Vec<ValueId>,
    host_kernels: HashMap<ValueId, HostKernel>,
    device_kernels: HashMap<ValueId, DeviceKernel>,
    /// For each value, whether a step of the host reads it or it is an output.
    is_wanted_on_host: Vec<bool>,
}

impl<'a, D: Device> Compiler<'a, D> {
    pub fn new(host: &'a mut dyn Host, device: Option<&'a mut D>) -> Self {
        Self { host, device, program_counts: Vec::new(), fallbacks: Vec::new() }
    }

    /// `depth` is the number of branches and loops around the graph.
    pub fn lower(&mut self, graph: &Graph, depth: usize) -> Program {
        let Partition { on_device, segments } = match &self.device {
            Some(it) => {
                Partition::between_sides(graph, depth > 0, |value| it.can_run(graph, value))
            }
            None => Partition::all_on_host(graph),
        };
        if depth == 0 && self.device.is_some() {
            let on_host = segments.iter().step_by(2).flatten();
            self.fallbacks = on_host.map(|&value| graph.node(value).origin.clone()).collect();
            self.fallbacks.dedup();
        }
        let readers = Readers::of(graph);
        let (sources, device) = (view_sources(graph), self.device.as_deref());
        let halves =
            device.map(|it| halves((graph, &readers), (&on_device, &sources), (&*self.host, it)));
        let halves = &halves.unwrap_or_default()[..];
        let binding_bytes = device.map_or(usize::MAX, D::binding_bytes);
        let sides =
            DeviceGraph { graph, on_device: &on_device, readers: &readers, halves, binding_bytes };
        let program = self.new_program(sides, depth);
        let has_caches = !program.device_caches.is_empty();
        let mut lowering = Lowering {
            graph,
            depth,
            selection: self.select(sides, sources),
            halves,
            size_reads: if has_caches { size_reads(graph, &on_device) } else { Vec::new() },
            program,
            compiler: self,
            on_host: vec![None; on_device.len()],
            on_device: HashMap::new(),
        };
        lowering.place_inputs_and_outputs();
        for (segment, nodes) in segments.iter().enumerate() {
            if is_device_segment(segment) {
                lowering.add_submission(nodes);
            } else {
                nodes.iter().for_each(|&value| lowering.add_host_step(value));
            }
        }
        let late = (0..graph.outputs().len()).map(|it| lowering.finish_output(it)).collect();
        lowering.program.finish(late);
        lowering.program
    }

    fn new_program(&mut self, sides: DeviceGraph<'_>, depth: usize) -> Program {
        let graph = sides.graph;
        self.program_counts.resize(self.program_counts.len().max(depth + 1), 0);
        self.program_counts[depth] += 1;
        Program {
            number: self.program_counts[depth] - 1,
            device_caches: (0..graph.outputs().len())
                .filter(|&position| sides.is_cache(graph.outputs()[position].1))
                .collect(),
            inputs_on_host: vec![false; graph.inputs().len()],
            outputs_on_host: vec![false; graph.outputs().len()],
            ..Program::default()
        }
    }

    /// Goes from the last node back, so that it knows which values have a reader.
    fn select(&mut self, sides: DeviceGraph<'_>, sources: Vec<ValueId>) -> Selection {
        let graph = sides.graph;
        let source = |value: &ValueId| sources[value.index()].index();
        let [mut is_wanted_on_host, mut is_wanted_on_device] =
            [(); 2].map(|()| vec![false; sources.len()]);
        for (_, value) in graph.outputs() {
            match sides.is_cache(*value) {
                true => is_wanted_on_device[value.index()] = true,
                false => is_wanted_on_host[source(value)] = true,
            }
        }
        let (mut host_nodes, mut device_kernels) = (Vec::new(), HashMap::new());
        for (value, _) in graph.nodes().rev() {
            let Some((op, operands)) = graph.producer(value) else { continue };
            let is_wanted = is_wanted_on_host[value.index()] || is_wanted_on_device[value.index()];
            let device = self.device.as_mut().filter(|_| sides.on_device[value.index()]);
            let host_reads = match (op, device) {
                (Op::Reshape(_), _) => continue,
                (Op::ReadSizes(_) | Op::Control(_) | Op::ResultOf(_), _) => operands.to_vec(),
                (_, Some(device)) if is_wanted => {
                    let kernel = device.select(sides, value);
                    kernel.reads.iter().for_each(|read| is_wanted_on_device[source(read)] = true);
                    device_kernels.insert(value, kernel);
                    Vec::from_iter(IndexCheck::of(graph, value).map(|(indices, _)| indices))
                }
                (_, None) if is_wanted || !op.is_pure() => {
                    host_nodes.push(value);
                    self.host.reads(graph, sides.readers, value)
                }
                _ => continue,
            };
            host_reads.iter().for_each(|read| is_wanted_on_host[source(read)] = true);
        }
        host_nodes.reverse();
        let host_kernels = self.host.select(graph, sides.readers, &host_nodes);
        let host_kernels = host_nodes.into_iter().zip(host_kernels).collect();
        Selection { sources, host_kernels, device_kernels, is_wanted_on_host }
    }
}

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

/// A place, and the step that writes to it.
type Location = (Place, Option<usize>);

/// One graph's program, while its steps are added.
struct Lowering<'a, 'c, D> {
    compiler: &'a mut Compiler<'c, D>,
    graph: &'a Graph,
    depth: usize,
    selection: Selection,
    /// For each value, whether the device stores it as `f16`.
    halves: &'a [bool],
    /// For each value, if the program has caches on the device.
    size_reads: Vec<Option<Vec<Size>>>,
    program: Program,
    /// For each value, where the host has it.
    on_host: Vec<Option<Location>>,
    /// Where the device has a value.
    on_device: HashMap<ValueId, Location>,
}

impl<D: Device> Lowering<'_, '_, D> {
    /// Has each output written straight into the caller's memory, unless it is late, an input, a
    /// constant, or a value that another output has claimed.
    fn place_inputs_and_outputs(&mut self) {
        for (value, node) in self.graph.nodes() {
            if let Definition::Input(position) = node.definition {
                self.on_host[value.index()] = Some((Place::Input(position), None));
            }
        }
        for (position, &(_, value)) in self.graph.outputs().iter().enumerate() {
            let source = self.source(value);
            if self.graph.producer(source).is_some()
                && !self.graph.is_late(value)
                && !self.program.device_caches.contains(&position)
            {
                self.on_host[source.index()].get_or_insert((Place::Output(position), None));
            }
        }
    }

    fn add_host_step(&mut self, value: ValueId) {
        let (graph, node) = (self.graph, self.graph.node(value));
        let (op, operands) = graph.producer(value).expect("a segment has only operators");
        let (action, reads) = match (op, self.selection.host_kernels.remove(&value)) {
            (_, Some(HostKernel { id, reads })) => (Action::Kernel(id), reads),
            (Op::ReadSizes(read), _) => (Action::ReadSizes(read.clone()), operands.to_vec()),
            (Op::ResultOf(result), _) => (Action::ResultOf(result.index), operands.to_vec()),
            (Op::Control(control), _) => {
                let bodies = control.bodies.iter();
                let bodies = bodies.map(|body| self.compiler.lower(&body.graph, self.depth + 1));
                let signature = ControlSignature::of(control, &node.origin);
                self.program.controls.push(Control { signature, bodies: bodies.collect() });
                (Action::Control(self.program.controls.len() - 1), operands.to_vec())
            }
            _ => return,
        };
        let kernel = if let Action::Kernel(kernel) = action { Some(kernel) } else { None };
        // A transpose that reads through its operand does that one's arithmetic.
        let computed =
            if matches!(op, Op::Transpose(_)) && reads != operands { operands[0] } else { value };
        let reads = reads.into_iter().enumerate();
        let operands = reads.map(|(at, read)| self.read_on_host(read, kernel.zip(Some(at))));
        let (operands, place) = (operands.collect(), self.write_on_host(value));
        let step = Step {
            multiply_adds: MultiplyAdds::of(graph, computed),
            bandable: kernel
                .and_then(|it| Bandable::of(graph, value, self.compiler.host.grain(it))),
            ..self.step(action, operands, (place, &node.ty), node.origin.clone())
        };
        self.push(step);
    }

    /// Adds the device's steps for `nodes`, with uploads before them and downloads after them.
    fn add_submission(&mut self, nodes: &[ValueId]) {
        let kernels = &mut self.selection.device_kernels;
        let kernels: Vec<_> = nodes.iter().filter_map(|it| kernels.remove_entry(it)).collect();
        let first = self.program.steps.len();
        for &read in kernels.iter().flat_map(|(_, kernel)| &kernel.reads) {
            let source = self.source(read);
            if !self.on_device.contains_key(&source) && nodes.binary_search(&source).is_err() {
                let (operand, place) =
                    (self.read_on_host(source, None), self.write_on_device(source));
                self.add_copy(Action::Upload, source, operand, place);
            }
        }
        kernels.iter().for_each(|(value, kernel)| self.add_launch(*value, kernel));
        for &(value, _) in &kernels {
            if self.selection.is_wanted_on_host[value.index()] {
                let (operand, place) = (self.read_on_device(value), self.write_on_host(value));
                self.add_copy(Action::Download, value, operand, place);
            }
        }
        let steps = first..self.program.steps.len();
        self.program.submissions.extend((!steps.is_empty()).then_some(steps));
    }

    fn add_launch(&mut self, value: ValueId, kernel: &DeviceKernel) {
        let (graph, node) = (self.graph, self.graph.node(value));
        let indices = IndexCheck::of(graph, value);
        let indices = indices.map(|(indices, check)| (self.read_on_host(indices, None), check));
        let size_reads = self.size_reads.get_mut(value.index()).and_then(Option::take);
        let operands = kernel.reads.iter().map(|&read| self.read_on_device(read)).collect();
        let (place, scratch) =
            (self.write_on_device(value), self.program.device_schedule.new_buffer());
        let action = Action::Launch(DeviceCall { kernel: kernel.id, scratch, indices, size_reads });
        let ty = self.type_on_device(value);
        let step = self.step(action, operands, (place, &ty), node.origin.clone());
        self.push(Step { multiply_adds: MultiplyAdds::of(graph, value), ..step });
    }

    /// Adds an upload or a download.
    fn add_copy(&mut self, action: Action, value: ValueId, operand: TensorRef, place: Place) {
        let node = self.graph.node(value);
        let origin = match node.definition {
            Definition::Input(at) => format!("input `{}`", self.graph.inputs()[at].0).into(),
            _ => node.origin.clone(),
        };
        let step = self.step(action, vec![operand], (place, &node.ty), origin);
        self.push(step);
    }

    /// Copies the output if it is not where it belongs, and returns its buffer if it is late.
    fn finish_output(&mut self, position: usize) -> Option<BufferId> {
        if self.program.device_caches.contains(&position) {
            return None;
        }
        let (graph, &(ref name, value)) = (self.graph, &self.graph.outputs()[position]);
        let source = self.read_on_host(value, None);
        let place = match (&source.place, graph.is_late(value)) {
            (Place::Output(own), false) if *own == position => return None,
            (Place::HostArena(buffer), true) => return Some(*buffer),
            (_, false) => Place::Output(position),
            (_, true) => Place::HostArena(self.program.host_schedule.new_buffer()),
        };
        let action = Action::Kernel(self.compiler.host.select_copy(graph, value));
        let origin = match &**name {
            "" => graph.node(value).origin.clone(),
            name => format!("output `{name}`").into(),
        };
        let step = self.step(action, vec![source], (place, graph.ty(value)), origin);
        let buffer = step.result.host_buffer();
        self.push(step);
        buffer
    }

    /// The next step, with no arithmetic to count and no bands.
    fn step(
        &mut self,
        action: Action,
        operands: Vec<TensorRef>,
        (place, ty): (Place, &TensorType),
        origin: Origin,
    ) -> Step {
        Step {
            action,
            operands,
            result: TensorRef { place, ty: ty.clone(), writer: Some(self.program.steps.len()) },
            scratch: self.program.host_schedule.new_buffer(),
            origin,
            multiply_adds: MultiplyAdds::default(),
            bandable: None,
        }
    }

    fn push(&mut self, step: Step) {
        let (host, kernel) = (&*self.compiler.host, step.host_kernel());
        let may_overwrite = (step.operands.iter().enumerate())
            .filter(|(at, _)| kernel.is_some_and(|kernel| host.can_overwrite(kernel, *at)))
            .filter_map(|(_, operand)| operand.host_buffer())
            .collect();
        self.program.push(step, may_overwrite);
    }

    fn source(&self, value: ValueId) -> ValueId {
        self.selection.sources[value.index()]
    }

    /// The place on the host to which the next step writes `value`.
    fn write_on_host(&mut self, value: ValueId) -> Place {
        let (place, writer) = self.on_host[value.index()].get_or_insert_with(|| {
            (Place::HostArena(self.program.host_schedule.new_buffer()), None)
        });
        *writer = Some(self.program.steps.len());
        place.clone()
    }

    /// The place on the device to which the next step writes `value`.
    fn write_on_device(&mut self, value: ValueId) -> Place {
        let mut caches = self.program.device_caches.iter();
        let place = match caches.find(|&&position| self.graph.outputs()[position].1 == value) {
            Some(&position) => Place::DeviceCache(position),
            None => Place::DeviceArena(self.program.device_schedule.new_buffer()),
        };
        self.on_device.insert(value, (place.clone(), Some(self.program.steps.len())));
        place
    }

    /// `reader` is the kernel that reads `value`, and the position of that operand.
    fn read_on_host(&mut self, value: ValueId, reader: Option<(KernelId, usize)>) -> TensorRef {
        let (source, ty) = (self.source(value), self.graph.ty(value).clone());
        let Some(constant) = self.graph.as_constant(source) else {
            let (place, writer) =
                self.on_host[source.index()].clone().expect("operands come first");
            return TensorRef { place, ty, writer };
        };
        let placed = self.compiler.host.place(constant, reader);
        let ty = placed.packed_type.unwrap_or(ty);
        TensorRef { place: Place::Constant(placed.block, placed.bytes), ty, writer: None }
    }

    fn read_on_device(&self, value: ValueId) -> TensorRef {
        let (place, writer) = self.on_device[&self.source(value)].clone();
        TensorRef { place, ty: self.type_on_device(value), writer }
    }

    fn type_on_device(&self, value: ValueId) -> TensorType {
        let (ty, is_half) = (self.graph.ty(value).clone(), self.halves[self.source(value).index()]);
        if is_half { TensorType { element: ElementType::F16, ..ty } } else { ty }
    }
}
