//! Sends one submission to the device: uploads, launches and downloads.

use std::ops::Range;
use std::sync::Arc;

use bayplan_memory::Block;
use bayplan_tensor::TensorView;

use super::Executor;
use crate::backend::Call;
use crate::device::{CopySource, CopyTarget, Submission};
use crate::indices::IndexCheck;
use crate::layout::{ArenaLayout, Layout};
use crate::step::{Action, DeviceCall, Place, Step, TensorRef};
use crate::{Device, RunError, trace};

/// The tensors of a run that leaves its outputs on the device.
pub(crate) struct Residents<'a, D: Device> {
    /// For each input, its tensor if it is on the device.
    pub inputs: &'a [Option<&'a D::Tensor>],
    /// For each output, the tensor that its download fills, once that is submitted.
    pub outputs: &'a mut [Option<D::Tensor>],
}

/// All the memory of the host that a submission may read.
struct HostMemory<'a, 'input, 'output> {
    call: &'a Call<'a, 'input, 'output>,
    constants: &'a [Arc<Block>],
    arena: &'a [u8],
    layout: &'a ArenaLayout,
}

impl<'a> HostMemory<'a, '_, '_> {
    fn bytes(&self, tensor: &TensorRef) -> &'a [u8] {
        match &tensor.place {
            Place::Input(position) => self.call.inputs[*position].as_bytes(),
            Place::Output(position) => self.call.outputs[*position].view().as_bytes(),
            Place::Constant(block, bytes) => &self.constants[*block][bytes.clone()],
            Place::HostArena(buffer) => &self.arena[self.layout.bytes(*buffer)],
            Place::DeviceArena(_) | Place::DeviceCache(_) => unreachable!("it is on the host"),
        }
    }

    fn check_indices(
        &self,
        step: &Step,
        (indices, check): &(TensorRef, IndexCheck),
    ) -> Result<(), RunError> {
        let sizes = &*self.call.sizes;
        let shape = sizes.dims(&indices.ty.shape);
        let indices = TensorView::from_bytes(indices.ty.element, &shape, self.bytes(indices))
            .map_err(|cause| RunError::node(&step.origin, cause))?;
        (check.run(indices, |len| sizes.get(len) as usize))
            .map_err(|cause| RunError::node(&step.origin, cause))
    }
}

impl<D: Device> Executor<'_, D> {
    /// Runs the program's submission of this number. It waits only if the host needs a result.
    pub(super) fn submit(
        &mut self,
        number: usize,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let (device, steps) = (self.machine.device(), self.program.submissions[number].clone());
        let read_back: Vec<_> = steps.clone().filter(|&index| self.is_read_back(index)).collect();
        if !read_back.is_empty() {
            self.memory.device.grow_readback(device, call.budget)?;
        }
        let (arena, _) = self.memory.device.arena.as_ref().expect("its stage made the arena");
        let layout = &mut self.memory.layouts[self.program.number].selected_mut().device;
        layout.bind(device, (self.program, number), arena, self.keeps)?;
        self.make_resident_outputs(steps, call)?;
        let fence = self.start(number, &read_back, call)?;
        if read_back.is_empty() {
            // A caller that never waits gets only one submission ahead.
            let earlier = self.memory.device.in_flight.replace(fence);
            return earlier.map_or(Ok(()), |earlier| device.wait(earlier));
        }
        self.memory.device.in_flight = None;
        trace::phase("wait and download", || self.deliver(fence, &read_back, call))
    }

    /// The position of the output that a step downloads, if that stays on the device.
    fn resident_output(&self, step: &Step) -> Option<usize> {
        match (&step.action, &step.result.place) {
            (Action::Download, &Place::Output(position))
                if self.residents.is_some() || self.kept(position).is_some() =>
            {
                Some(position)
            }
            _ => None,
        }
    }

    /// Whether a step is a download whose bytes the host needs.
    fn is_read_back(&self, index: usize) -> bool {
        let step = &self.program.steps[index];
        matches!(step.action, Action::Download)
            && self.resident_output(step).is_none_or(|it| self.program.outputs_on_host[it])
    }

    fn make_resident_outputs(
        &mut self,
        steps: Range<usize>,
        call: &Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        for step in &self.program.steps[steps] {
            if let (Some(position), Some(residents)) =
                (self.resident_output(step), &mut self.residents)
            {
                let ty = &call.signature.outputs[position].ty;
                let tensor =
                    self.machine.device().new_tensor(ty.element, call.sizes.dims(&ty.shape));
                residents.outputs[position] = Some(tensor?);
            }
        }
        Ok(())
    }

    /// Checks the indices, and hands the work to the device. `read_back` are the steps that download
    /// to the host.
    fn start(
        &mut self,
        number: usize,
        read_back: &[usize],
        call: &Call<'_, '_, '_>,
    ) -> Result<D::Fence, RunError> {
        let Layout { host, device: layout, .. } =
            self.memory.layouts[self.program.number].selected_mut();
        let (constants, arena) = (self.constants, &self.memory.host_arena[..]);
        let host = HostMemory { call, constants, arena, layout: host };
        let (memory, residents) = (&self.memory.device, self.residents.as_ref());
        let (mut uploads, mut downloads, mut launched) = (Vec::new(), Vec::new(), Vec::new());
        for index in self.program.submissions[number].clone() {
            let (step, own) = (&self.program.steps[index], &layout.steps[index]);
            match &step.action {
                // An input on the device is copied into the arena too, so that bindings never change.
                Action::Upload => {
                    let resident = match (&step.operands[0].place, residents) {
                        (Place::Input(position), Some(residents)) => residents.inputs[*position],
                        _ => None,
                    };
                    let from_host = || CopySource::Host(host.bytes(&step.operands[0]));
                    let source = resident.map_or_else(from_host, CopySource::Tensor);
                    let buffer = step.result.device_buffer().expect("uploads go to the arena");
                    let start = layout.arena.bytes(buffer).start;
                    uploads.push((source, start..start + own.bytes));
                }
                Action::Launch(DeviceCall { indices, .. }) if own.launch.is_some() => {
                    indices.iter().try_for_each(|indices| host.check_indices(step, indices))?;
                    launched.push(step);
                }
                Action::Download => {
                    let readback = memory.readback.as_ref().filter(|_| read_back.contains(&index));
                    let readback =
                        readback.map(|(it, _)| CopyTarget::Readback(it, own.readback_offset));
                    let resident = match (&step.result.place, residents) {
                        (Place::Output(position), Some(it)) => it.outputs[*position].as_ref(),
                        (Place::Output(at), None) => self.keeps.get(*at).and_then(Option::as_ref),
                        _ => None,
                    };
                    let targets = readback.into_iter().chain(resident.map(CopyTarget::Tensor));
                    let source = || layout.arena.device_place(&step.operands[0], self.keeps);
                    downloads.extend(targets.map(|target| (source(), own.bytes, target)));
                }
                _ => {}
            }
        }

        let (arena, _) = memory.arena.as_ref().expect("its stage made the arena");
        let commands = layout.commands[number].as_mut().expect("they were just bound");
        let submission = Submission { arena, uploads, commands, downloads };
        let (fence, times) = self.machine.device().submit(submission)?;
        self.memory.device.written_caches.extend(launched.iter().filter_map(|step| {
            if let Place::DeviceCache(output) = step.result.place { Some(output) } else { None }
        }));
        for (step, time) in launched.into_iter().zip(times) {
            trace::note_step(step.identity(), time, self.machine.step_call(step, call.sizes, 1.0));
        }
        Ok(fence)
    }

    /// Waits for the device, and copies the results of the steps `read_back` to their places.
    fn deliver(
        &mut self,
        fence: D::Fence,
        read_back: &[usize],
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let layout = self.memory.layouts[self.program.number].selected();
        let (readback, _) = self.memory.device.readback.as_ref().expect("the submission made it");
        self.machine.device().read_back(readback, fence, &mut |all| {
            for &index in read_back {
                let own = &layout.device.steps[index];
                let target = match self.program.steps[index].result.place {
                    Place::Output(position) => call.outputs[position].as_mut_bytes(),
                    Place::HostArena(buffer) => {
                        &mut self.memory.host_arena[layout.host.bytes(buffer)]
                    }
                    _ => unreachable!("a step writes only to an output or to an arena"),
                };
                target.copy_from_slice(&all[own.readback_offset..][..own.bytes]);
            }
        })
    }
}
