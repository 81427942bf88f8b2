//! What a context carries from one run into the next.

use std::sync::Arc;

use bayplan_graph::passes::InPlace;
use bayplan_graph::size::SizeValues;
use bayplan_tensor::shape::{Dims, byte_len};

use super::context::Workspace;
use super::device_rows::DeviceRows;
use super::held::Held;
use super::{Carried, Compiled, Context};
use crate::{Error, Outputs, Result, Tensor, TensorView, TensorViewMut};

/// The state, for a function that was compiled with [`Options::carry`](crate::Options::carry) or
/// [`Options::carry_cache`](crate::Options::carry_cache). A failed run leaves it as it was.
impl Context {
    /// How many rows the state has along its growing axis, such as the tokens in a cache. Of
    /// several values it is the longest, and 0 if none grows.
    pub fn state_len(&self) -> usize {
        self.state.iter().filter_map(Held::len).max().unwrap_or(0)
    }

    /// Forgets the state, and frees its memory. The next run is like the first.
    pub fn reset_state(&mut self) {
        self.state.iter_mut().for_each(Held::reset);
    }

    /// Says that the state will grow to about `len` rows. A cache on a GPU then takes that much room
    /// when it next needs any, and is not copied before it is longer. Elsewhere this does nothing.
    pub fn reserve_state(&mut self, len: usize) {
        let on_device = self.state.iter_mut().filter_map(|held| held.on_device.as_mut());
        on_device.for_each(|rows| rows.reserved = len);
    }

    /// Cuts the state back to its first `len` rows, if it has more.
    ///
    /// # Errors
    ///
    /// Some value is not made by appending to the one before, so its past is gone.
    pub fn truncate_state(&mut self, len: usize) -> Result<()> {
        if let Some(held) = self.state.iter().find(|held| held.len().is_none()) {
            let name = self.function.0.inputs.infos[held.carried.input].name();
            return Err(Error::argument(format!(
                "the state of `{name}` cannot be cut back: the model does not append to it"
            )));
        }
        self.state.iter_mut().try_for_each(|held| held.truncate(len))
    }

    /// A copy of what the next run will get as the carried `input`, once there is such a value.
    pub fn state(&self, input: &str) -> Result<Option<Tensor>> {
        self.state[self.find_state(input)?].get()
    }

    /// Copies `value` into the state, for the next run to get as the carried `input`.
    pub fn set_state(&mut self, input: &str, value: TensorView<'_>) -> Result<()> {
        let (at, inputs) = (self.find_state(input)?, &self.function.0.inputs);
        let held = &mut self.state[at];
        inputs.check_element(held.carried.input, value.element_type())?;
        inputs.check_shape(held.carried.input, value.shape())?;
        held.set(value)
    }

    /// The bytes of earlier state that have been moved or written again, since the context was
    /// made. It stays 0 while all of it is updated in place.
    pub fn state_bytes_copied(&self) -> u64 {
        self.state.iter().map(|held| held.bytes_copied).sum()
    }

    fn find_state(&self, input: &str) -> Result<usize> {
        let inputs = &self.function.0.inputs.infos;
        let found = self.state.iter().position(|held| inputs[held.carried.input].name() == input);
        found.ok_or_else(|| Error::argument(format!("the function carries no input `{input}`")))
    }

    /// Moves the state on after a run that succeeded, and takes it out of the outputs, or else back.
    pub(super) fn settle_state(&mut self, mut outcome: Result<Outputs>) -> Result<Outputs> {
        let Some(Workspace { compiled, sizes, .. }) = self.workspaces.last() else {
            return outcome;
        };
        for held in &mut self.state {
            let Ok(outputs) = &mut outcome else {
                held.roll_back(sizes);
                continue;
            };
            let name = &compiled.signature.outputs[held.carried.output].name;
            let at = outputs.0.iter().position(|(own, _)| Arc::ptr_eq(own, name));
            held.advance(
                compiled.next_shape(held, sizes),
                at.map(|at| outputs.0.remove(at).1),
                sizes,
            );
        }
        outcome
    }
}

impl Compiled {
    pub(super) fn new_state(&self) -> Vec<Held> {
        let element = |input: usize| self.signature.inputs[input].ty.element;
        // The room ahead of all caches together is at most half of what the weights leave.
        let spare = self.budget.byte_limit.saturating_sub(self.budget.bytes_held);
        let held = |&carried: &Carried| {
            let is_on_device =
                carried.in_place().is_some() && self.backend.get().is_on_device(carried.output);
            let device = self.device.clone().filter(|_| is_on_device);
            let rows = device.map(|it| DeviceRows::new(it, spare / 2 / self.carried.len()));
            Held::new(carried, element(carried.input), rows)
        };
        self.carried.iter().map(held).collect()
    }

    /// Adds the shapes of the carried inputs to those of the others.
    pub(super) fn add_state_shapes(&self, state: &[Held], shapes: &mut [Dims]) {
        let mut unknown = Vec::new();
        for Held { carried, shape, .. } in state {
            let declared = &self.signature.inputs[carried.input].ty.shape;
            let empty = declared.iter().map(|len| len.fixed().unwrap_or(0));
            shapes[carried.input] = shape.unwrap_or_else(|| empty.collect());
            let is_open = |&axis: &usize| {
                shape.is_none() && declared[axis].fixed().is_none() && Some(axis) != carried.axis()
            };
            unknown.extend((0..declared.len()).filter(is_open).map(|axis| (carried.input, axis)));
        }
        if !unknown.is_empty() {
            self.signature.settle_axes(shapes, &unknown);
        }
    }

    /// Fills the slots of the carried values, and returns the bytes that the state then takes.
    pub(super) fn lend_state<'a>(
        &self,
        state: &'a mut [Held],
        workspace: &mut Workspace,
        inputs: &mut [Option<TensorView<'a>>],
        outputs: &mut [Option<TensorViewMut<'a>>],
    ) -> Result<usize> {
        let mut bytes = 0;
        if !state.is_empty() {
            self.evaluate_sizes(&workspace.shapes, &mut workspace.sizes)?;
        }
        for held in state {
            let (carried, output) = (held.carried, self.next_shape(held, &workspace.sizes));
            let input = &workspace.shapes[carried.input];
            let needed = output.filter(|_| carried.in_place().is_some()).unwrap_or(*input);
            bytes += held.memory_bytes_for(&needed)?;
            if bytes > self.budget.byte_limit {
                return Err(Error::over_limit(bytes, self.budget.byte_limit, " for its state"));
            }
            let lent = held.lend(input, output, &mut workspace.keeps)?;
            (inputs[carried.input], outputs[carried.output]) = (Some(lent.0), lent.1);
        }
        Ok(bytes)
    }

    /// Puts back the rows that a failed run has replaced in caches on a GPU. It cannot wait until the
    /// state is settled, since a second try would overwrite their undo logs.
    pub(super) fn undo_on_device(&self, workspace: &Workspace) -> Result<()> {
        let Workspace { keeps, runner, sizes, .. } = workspace;
        for carried in self.carried.iter().filter(|it| keeps.has(it.output)) {
            let Some((_, InPlace { append, logged_tokens: Some(tokens) })) = carried.in_place()
            else {
                continue;
            };
            let ty = &self.signature.outputs[carried.output].ty;
            let shape = sizes.dims(&ty.shape);
            let undo = |all: &mut [u8]| append.undo(all, &shape, sizes.get(tokens) as usize, sizes);
            keeps.change_if_written(
                runner,
                (carried.output, byte_len(ty.element, &shape)?),
                undo,
            )?;
        }
        Ok(())
    }

    fn next_shape(&self, held: &Held, sizes: &SizeValues) -> Option<Dims> {
        let port = &self.signature.outputs[held.carried.output];
        (!port.is_late).then(|| sizes.dims(&port.ty.shape))
    }
}
