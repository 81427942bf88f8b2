//! Runs a program's turns.

mod bound;
mod host_values;
mod memory;
mod submission;
mod timing;

use std::sync::Arc;

use bayplan_graph::backend::{self, Call, Runner};
use bayplan_graph::{Room, RunError};
use bayplan_tensor::{Tensor, TensorView};

use self::host_values::HostValues;
use self::memory::DeviceMemory;
use crate::GpuTensor;
use crate::backend::Resources;
use crate::program::{Output, Turn};

pub(crate) struct Executor {
    resources: Arc<Resources>,
    /// For each of the host's parts.
    parts: Vec<Box<dyn Runner>>,
}

/// All that a context's budget counts is in its room, so that it can be given up.
#[derive(Default)]
struct Memory {
    device: DeviceMemory,
    host: HostValues,
    /// The host's parts take turns in it.
    parts: Room,
    residents: Residents,
}

/// The inputs and outputs of the next run that are on the device. The call's own are then not used.
#[derive(Debug, Default)]
pub struct Residents {
    /// Empty, or an entry for each input.
    pub inputs: Vec<Option<GpuTensor>>,
    /// Empty, or an entry for each output, which the run fills.
    pub outputs: Vec<Option<GpuTensor>>,
}

impl Residents {
    /// Those of the context that has this room.
    pub fn of(room: &mut Room) -> &mut Self {
        &mut room.memory.get::<Memory>().residents
    }

    fn input(&self, position: usize) -> Option<&GpuTensor> {
        self.inputs.get(position)?.as_ref()
    }

    fn keeps_outputs(&self) -> bool {
        !self.outputs.is_empty()
    }
}

impl Executor {
    pub fn new(resources: Arc<Resources>, parts: Vec<Box<dyn Runner>>) -> Self {
        Self { resources, parts }
    }

    fn run_part(
        &mut self,
        part: usize,
        (inputs, outputs): (&[usize], &[usize]),
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let (program, Memory { host, parts: room, .. }) =
            (&*self.resources.program, call.room.memory.get());
        let mut results = Vec::with_capacity(outputs.len());
        let mut take =
            |&value| host.take(program, value, call.sizes, call.budget).map(|it| results.push(it));
        let outcome = outputs.iter().try_for_each(&mut take).and_then(|()| {
            let inputs =
                &Vec::from_iter(inputs.iter().map(|&value| host.view(program, value, call.inputs)));
            let outputs = &mut Vec::from_iter(results.iter_mut().map(Tensor::view_mut));
            let (signature, sizes, budget) = (call.signature, &mut *call.sizes, &mut *call.budget);
            backend::run(
                &mut *self.parts[part],
                &mut Call { signature, sizes, room, budget, inputs, outputs },
            )
        });
        outputs.iter().zip(results).for_each(|(&value, tensor)| host.put(value, tensor));
        outcome
    }

    fn last_part(&self) -> &dyn Runner {
        &**self.parts.last().expect("the host computes late values")
    }
}

impl Runner for Executor {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let Memory { device, host, residents, .. } = call.room.memory.get();
        device.select(&self.resources, call.sizes, call.budget)?;
        host.fetch_inputs(&self.resources.program, residents, call.sizes, call.budget)
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let resources = self.resources.clone();
        resources.program.turns.iter().try_for_each(|turn| match turn {
            Turn::Host { part, inputs, outputs } => self.run_part(*part, (inputs, outputs), call),
            Turn::Gpu(steps) => submission::run(&resources, steps.clone(), call),
        })
    }

    /// The GPU's own outputs were delivered by their turns.
    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        if !succeeded {
            return Ok(());
        }
        let Resources { gpu, program, .. } = &*self.resources;
        let Memory { device, host, parts, residents } = call.room.memory.get();
        device.note_run();
        for (position, output) in program.outputs.iter().enumerate() {
            let view = match *output {
                Output::Host(value) => host.view(program, value, call.inputs),
                Output::Late(own) if residents.keeps_outputs() => {
                    let (ty, bytes) = (
                        &call.signature.outputs[position].ty,
                        self.last_part().late_output(own, parts),
                    );
                    TensorView::from_bytes(ty.element, &call.sizes.dims(&ty.shape), bytes)
                        .map_err(RunError::resources)?
                }
                Output::Late(_) | Output::Downloaded => continue,
            };
            match residents.outputs.get_mut(position) {
                Some(resident) => *resident = Some(GpuTensor::upload(gpu, view)?),
                None => call.outputs[position].as_mut_bytes().copy_from_slice(view.as_bytes()),
            }
        }
        Ok(())
    }

    fn late_output<'a>(&'a self, position: usize, room: &'a mut Room) -> &'a [u8] {
        let Output::Late(own) = self.resources.program.outputs[position] else { return &[] };
        self.last_part().late_output(own, &mut room.memory.get::<Memory>().parts)
    }
}
