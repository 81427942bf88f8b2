//! One run: checks what the caller gave, provides the outputs, and calls the back end.

use std::mem::take;
use std::sync::Arc;

use bayplan_plan::Budget;
use bayplan_plan::backend::{Call, recycle};

use super::Compiled;
use super::context::Workspace;
use super::held::Held;
use crate::{Error, Outputs, Result, Tensor, TensorView, TensorViewMut, memory_limit};

impl Compiled {
    pub(super) fn run<'a>(
        &self,
        workspace: &mut Workspace,
        state: &'a mut [Held],
        input_slots: &mut [Option<TensorView<'a>>],
        output_slots: &mut [Option<TensorViewMut<'a>>],
    ) -> Result<Outputs> {
        self.inputs.require_all(input_slots)?;
        for (position, slot) in input_slots.iter().enumerate() {
            slot.map_or(Ok(()), |input| self.inputs.check_element(position, input.element_type()))?;
        }
        self.gather_shapes(input_slots, TensorView::shape, state, &mut workspace.shapes)?;
        workspace.keeps.clear();
        let state_bytes = self.lend_state(state, workspace, input_slots, output_slots)?
            + self.lend_kept_output(workspace, output_slots)?;
        self.attempt(workspace, |workspace| {
            self.run_within_limit(workspace, state_bytes, input_slots, output_slots)
        })
    }

    /// Makes one run, in two tries if the first passes the memory limit.
    pub(super) fn attempt<T>(
        &self,
        workspace: &mut Workspace,
        mut run: impl FnMut(&mut Workspace) -> Result<T>,
    ) -> Result<T> {
        let holds_memory = workspace.budget.bytes_held > self.budget.bytes_held;
        match run(workspace) {
            // What earlier runs left may be all that stands in the way.
            Err(error) if error.memory_needed().is_some() && holds_memory => {
                (workspace.runner, workspace.budget.bytes_held) =
                    (self.backend.runner(), self.budget.bytes_held);
                run(workspace)
            }
            outcome => outcome,
        }
    }

    fn run_within_limit(
        &self,
        workspace: &mut Workspace,
        state_bytes: usize,
        input_slots: &[Option<TensorView<'_>>],
        output_slots: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<Outputs> {
        self.evaluate_sizes(&workspace.shapes, &mut workspace.sizes)?;
        workspace.budget.iterations = 0;

        // The outputs count against the limit until they are the caller's.
        let missing = self.signature.outputs.iter().zip(&*output_slots);
        let missing = missing.filter_map(|(port, slot)| slot.is_none().then_some(port));
        let bytes =
            memory_limit::output_bytes(missing, &workspace.sizes)?.saturating_add(state_bytes);
        memory_limit::check_before_run(
            self.backend.get(),
            &workspace.sizes,
            &workspace.budget,
            bytes,
        )?;
        workspace.budget.bytes_held += bytes;
        let outcome = self.run_counted(workspace, input_slots, output_slots);
        workspace.budget.give_back(bytes);
        outcome
    }

    fn run_counted(
        &self,
        workspace: &mut Workspace,
        input_slots: &[Option<TensorView<'_>>],
        output_slots: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<Outputs> {
        let mut allocated = self.allocate_missing(output_slots, workspace)?;
        let mut inputs: Vec<TensorView<'_>> = recycle(take(&mut workspace.inputs));
        inputs.extend(input_slots.iter().flatten());
        let mut outputs: Vec<TensorViewMut<'_>> = recycle(take(&mut workspace.outputs));
        let mut fresh = allocated.iter_mut().map(|(_, tensor)| tensor.view_mut());
        let lent = output_slots.iter_mut().map(|slot| slot.as_mut().map(TensorViewMut::view_mut));
        outputs.extend(lent.filter_map(|view| view.or_else(|| fresh.next())));

        let mut call = Call {
            signature: &self.signature,
            sizes: &mut workspace.sizes,
            budget: &mut workspace.budget,
            inputs: &inputs,
            outputs: &mut outputs,
        };
        let outcome = workspace.keeps.run(&mut workspace.runner, &mut call);
        (workspace.inputs, workspace.outputs) = (recycle(inputs), recycle(outputs));
        let outcome = (outcome.map_err(Error::run))
            .and_then(|()| self.fetch_late(workspace, output_slots, &mut allocated));
        if outcome.is_err() {
            self.undo_on_device(workspace)?;
        }
        outcome.map(|()| Outputs(allocated))
    }

    /// Checks the outputs that the caller lent, and allocates the others. Late ones begin empty.
    fn allocate_missing(
        &self,
        slots: &[Option<TensorViewMut<'_>>],
        Workspace { sizes, spares, keeps, .. }: &mut Workspace,
    ) -> Result<Vec<(Arc<str>, Tensor)>> {
        spares.begin_round();
        let mut allocated = Vec::new();
        for (position, (port, slot)) in self.signature.outputs.iter().zip(slots).enumerate() {
            let shape = port.shape_before_run(sizes);
            let Some(lent) = slot else {
                allocated.push((port.name.clone(), spares.tensor(port.ty.element, &shape)?));
                continue;
            };
            if !port.is_late && !keeps.has(position) {
                check_lent_shape(&port.name, lent, &shape)?;
            }
            self.outputs.check_element(position, lent.element_type())?;
        }
        Ok(allocated)
    }

    /// Copies the outputs whose shapes depend on data, now that those are known.
    fn fetch_late(
        &self,
        workspace: &mut Workspace,
        slots: &mut [Option<TensorViewMut<'_>>],
        allocated: &mut [(Arc<str>, Tensor)],
    ) -> Result<()> {
        let (mut allocated, mut budget) =
            (allocated.iter_mut(), Budget { stop: None, ..workspace.budget });
        for (position, (port, slot)) in self.signature.outputs.iter().zip(slots).enumerate() {
            let fresh = if slot.is_none() { allocated.next() } else { None };
            if !port.is_late {
                continue;
            }
            let (shape, bytes) = (
                workspace.sizes.dims(&port.ty.shape),
                workspace.runner.get().late_output(position),
            );
            if let Some((_, tensor)) = fresh {
                budget.spend(bytes.len(), || Ok(())).map_err(Error::run)?;
                *tensor = workspace.spares.tensor(port.ty.element, &shape)?;
                tensor.view_mut().as_mut_bytes().copy_from_slice(bytes);
            } else if let Some(lent) = slot {
                check_lent_shape(&port.name, lent, &shape)?;
                lent.as_mut_bytes().copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}

fn check_lent_shape(name: &str, lent: &TensorViewMut<'_>, shape: &[usize]) -> Result<()> {
    if lent.shape() == shape { Ok(()) } else { Err(Error::output_shape(name, lent.shape(), shape)) }
}
