//! Runs whose inputs and outputs stay on a GPU.

use bayplan_plan::{ResidentInput, trace};

use super::context::Workspace;
use super::{Compiled, Context, Function};
use crate::backends::TargetRunner;
use crate::gpu::{Input, Tensor};
use crate::{Error, Outputs, Result, Target, memory_limit};

impl Function {
    /// Runs a function for [`Target::Gpu`], and leaves its outputs on the device.
    ///
    /// Each input may be there already, or on the host. This returns once the work is submitted and
    /// the context's previous run has ended. It also waits for whatever the CPU must read from the
    /// device, such as a gather's indices, so give integer inputs from the host.
    pub fn run_resident<'input>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'input>>)>,
    ) -> Result<Outputs<Tensor>> {
        context.begin_run(self)?;
        let mut slots = Vec::new();
        self.0
            .inputs
            .arrange(inputs.into_iter().map(|(name, it)| (name, it.into())), &mut slots)?;
        self.check_resident(&slots)?;
        let given: Vec<_> = slots.iter().map(|it| it.as_ref().map(Input::shape)).collect();
        let (key, shapes) = self.key_for(&given)?;
        let inputs: Vec<_> = slots.iter().flatten().copied().collect();
        self.0.with_variant(
            &key,
            context.recent(&key),
            || shapes.clone(),
            |compiled| {
                self.0.require_tensors(compiled)?;
                let workspace = context.workspace(compiled);
                workspace.shapes.clone_from(&shapes);
                trace::run(|| compiled.attempt(workspace, |it| compiled.run_on_device(it, &inputs)))
            },
        )
    }

    fn check_resident(&self, slots: &[Option<Input<'_>>]) -> Result<()> {
        let Target::Gpu(gpu) = self.target() else {
            return Err(Error::argument("the function was not compiled for a GPU"));
        };
        if self.carried_inputs().len() > 0 {
            return Err(Error::argument(
                "the context carries its state, so call `run`, or compile without `carry` and give \
                 each run's outputs to the next",
            ));
        }
        for (position, input) in slots.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?)))
        {
            let info = &self.0.inputs.infos[position];
            if !info.is_tensor() {
                return Err(info.refusal("cannot be on a GPU"));
            }
            self.0.inputs.check_element(position, input.element_type())?;
            if matches!(input, Input::Device(tensor) if !tensor.0.gpu.is(&gpu.0)) {
                let name = info.name();
                return Err(Error::argument(format!(
                    "input `{name}` is on another device than the function"
                )));
            }
        }
        Ok(())
    }
}

impl Compiled {
    fn run_on_device(
        &self,
        workspace: &mut Workspace,
        inputs: &[Input<'_>],
    ) -> Result<Outputs<Tensor>> {
        let Workspace { runner: TargetRunner::Gpu(runner), sizes, budget, shapes, .. } = workspace
        else {
            unreachable!("the target is a GPU")
        };
        self.evaluate_sizes(shapes, sizes)?;
        budget.iterations = 0;
        let output_bytes = memory_limit::output_bytes(&self.signature.outputs, sizes)?;
        memory_limit::check_before_run(self.backend.get(), sizes, budget, output_bytes)?;

        let inputs = Vec::from_iter(inputs.iter().map(|input| match *input {
            Input::Host(view) => ResidentInput::Host(view),
            Input::Device(tensor) => ResidentInput::Device(&tensor.0),
        }));
        budget.bytes_held += output_bytes;
        let outcome = runner.run_resident(&self.signature, sizes, budget, &inputs);
        budget.give_back(output_bytes);
        let names = self.signature.outputs.iter().map(|port| port.name.clone());
        Ok(Outputs(names.zip(outcome.map_err(Error::run)?.into_iter().map(Tensor)).collect()))
    }
}
