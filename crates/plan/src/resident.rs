//! Runs whose outputs stay on the device, and whose inputs may be there already.

use bayplan_graph::TensorType;
use bayplan_graph::size::SizeValues;
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{ElementType, Tensor, TensorView};

use crate::backend::{self, Call, Runner};
use crate::execute::Residents;
use crate::{Budget, Device, PlannedRunner, RunError, Signature};

/// An input of [`PlannedRunner::run_resident`]. `T` is the device's tensor.
#[derive(Debug)]
pub enum ResidentInput<'a, T> {
    Host(TensorView<'a>),
    Device(&'a T),
}

impl<D: Device> PlannedRunner<D> {
    /// One run, in which each output that has a tensor in `keeps` goes there, and not to `call`. Those
    /// must be [on the device](backend::Backend::is_on_device), and their tensors large enough.
    pub fn run_keeping(
        &mut self,
        call: &mut Call<'_, '_, '_>,
        keeps: &[Option<D::Tensor>],
    ) -> Result<(), RunError> {
        backend::run(&mut self.executor(None).keeping(keeps), call)
    }

    /// The outputs whose caches on the device the last run has appended to, even if it then failed.
    pub fn written_caches(&self) -> &[usize] {
        self.memory.written_caches()
    }

    /// Runs the program, and gives its outputs as tensors on the device. It waits for the device
    /// only where the host reads a result.
    ///
    /// Stage 0 of `sizes` must be evaluated for `inputs`.
    pub fn run_resident(
        &mut self,
        signature: &Signature,
        sizes: &mut SizeValues,
        budget: &mut Budget,
        inputs: &[ResidentInput<'_, D::Tensor>],
    ) -> Result<Vec<D::Tensor>, RunError> {
        let mut copies = HostCopies::default();
        let outcome = (self.make_host_copies(&mut copies, signature, sizes, budget, inputs))
            .and_then(|()| self.run_with_copies(&mut copies, signature, sizes, budget, inputs));
        budget.give_back(copies.bytes);
        outcome
    }

    fn make_host_copies(
        &self,
        copies: &mut HostCopies,
        signature: &Signature,
        sizes: &SizeValues,
        budget: &mut Budget,
        inputs: &[ResidentInput<'_, D::Tensor>],
    ) -> Result<(), RunError> {
        let (device, program) = (self.shared.machine.device(), &self.shared.program);
        let mut count = |ty: &TensorType| -> Result<(), RunError> {
            let bytes =
                byte_len(ty.element, &sizes.dims(&ty.shape)).map_err(RunError::resources)?;
            budget.spend(bytes, || Ok(())).map(|()| copies.bytes += bytes)
        };
        let zeros =
            |element, shape: &[usize]| Tensor::zeros(element, shape).map_err(RunError::resources);
        for (position, (port, input)) in signature.inputs.iter().zip(inputs).enumerate() {
            copies.inputs.push(match input {
                ResidentInput::Device(tensor) if program.inputs_on_host[position] => {
                    count(&port.ty).and_then(|()| device.download(tensor))?
                }
                _ => zeros(ElementType::U8, &[0])?,
            });
        }
        for (port, &is_on_host) in signature.outputs.iter().zip(&program.outputs_on_host) {
            copies.outputs.push(if is_on_host {
                count(&port.ty)
                    .and_then(|()| zeros(port.ty.element, &sizes.dims(&port.ty.shape)))?
            } else {
                zeros(ElementType::U8, &[0])?
            });
        }
        Ok(())
    }

    fn run_with_copies(
        &mut self,
        copies: &mut HostCopies,
        signature: &Signature,
        sizes: &mut SizeValues,
        budget: &mut Budget,
        inputs: &[ResidentInput<'_, D::Tensor>],
    ) -> Result<Vec<D::Tensor>, RunError> {
        let (views, on_device): (Vec<_>, Vec<_>) = (inputs.iter().zip(&copies.inputs))
            .map(|(input, copy)| match *input {
                ResidentInput::Host(view) => (view, None),
                ResidentInput::Device(tensor) => (copy.view(), Some(tensor)),
            })
            .unzip();
        let mut filled = Vec::from_iter(signature.outputs.iter().map(|_| None));
        let outputs = &mut Vec::from_iter(copies.outputs.iter_mut().map(Tensor::view_mut));
        let residents = Residents { inputs: &on_device, outputs: &mut filled };
        let mut call = Call { signature, sizes, budget, inputs: &views, outputs };
        backend::run(&mut self.executor(Some(residents)), &mut call)?;

        // The outputs that the host wrote last are not on the device yet.
        let device = self.shared.machine.device();
        let finish = |(position, tensor): (usize, Option<D::Tensor>)| {
            let port = &signature.outputs[position];
            match tensor {
                Some(tensor) => Ok(tensor),
                None if port.is_late => {
                    let (shape, bytes) = (sizes.dims(&port.ty.shape), self.late_output(position));
                    let view = TensorView::from_bytes(port.ty.element, &shape, bytes);
                    device.upload(view.map_err(RunError::resources)?)
                }
                None => device.upload(copies.outputs[position].view()),
            }
        };
        filled.into_iter().enumerate().map(finish).collect()
    }
}

/// The host's copies of the inputs and outputs that its own steps touch. The others are empty.
#[derive(Default)]
struct HostCopies {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// What the budget has counted for them.
    bytes: usize,
}
