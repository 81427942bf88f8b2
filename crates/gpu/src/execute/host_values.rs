//! The values that one context holds on the host between turns.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Budget, RunError};
use bayplan_tensor::{Tensor, TensorView};

use crate::program::{HostSource, Program};

/// For each of the program's, its tensor, unless it is a constant or in the caller's memory.
#[derive(Default)]
pub(super) struct HostValues(Vec<Option<Tensor>>);

impl HostValues {
    pub fn view<'a>(
        &'a self,
        program: &'a Program,
        value: usize,
        inputs: &[TensorView<'a>],
    ) -> TensorView<'a> {
        match (self.0.get(value).and_then(Option::as_ref), &program.host_values[value].source) {
            (Some(tensor), _) => tensor.view(),
            (None, HostSource::Input(position)) => inputs[*position],
            (None, HostSource::Constant(constant)) => {
                constant.view().expect("it was copied to align it")
            }
            (None, _) => unreachable!("an earlier turn computes it"),
        }
    }

    /// Lends out a tensor of the value's type, which must be [put](Self::put) back.
    pub fn take(
        &mut self,
        program: &Program,
        value: usize,
        sizes: &SizeValues,
        budget: &mut Budget,
    ) -> Result<Tensor, RunError> {
        let own = &program.host_values[value];
        let is_late = matches!(own.source, HostSource::Late);
        let (shape, bytes) = match is_late {
            true => ([0].into_iter().collect(), 0),
            false => (sizes.dims(&own.label.ty.shape), own.label.bytes(sizes)?),
        };
        if let Some(tensor) =
            self.0.get_mut(value).and_then(|it| it.take_if(|it| *it.shape() == *shape))
        {
            return Ok(tensor);
        }
        self.free(value, budget);
        budget.spend(bytes, || {
            Tensor::zeros(own.label.ty.element, &shape).map_err(RunError::resources)
        })
    }

    pub fn put(&mut self, value: usize, tensor: Tensor) {
        self.0.resize_with(self.0.len().max(value + 1), || None);
        self.0[value] = Some(tensor);
    }

    /// Fetches the inputs that are on the device but that the host reads.
    pub fn fetch_inputs(
        &mut self,
        program: &Program,
        residents: &super::Residents,
        sizes: &SizeValues,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        for (value, own) in program.host_values.iter().enumerate() {
            let HostSource::Input(position) = own.source else { continue };
            self.free(value, budget);
            if let Some(tensor) = residents.input(position).filter(|_| own.is_read) {
                let fetched = budget.spend(own.label.bytes(sizes)?, || tensor.download())?;
                self.put(value, fetched);
            }
        }
        Ok(())
    }

    fn free(&mut self, value: usize, budget: &mut Budget) {
        let tensor = self.0.get_mut(value).and_then(Option::take);
        budget.give_back(tensor.map_or(0, |tensor| tensor.view().as_bytes().len()));
    }
}
