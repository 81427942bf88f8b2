//! An output that runs leave on a GPU, and that is fetched only if it turns out to be needed.

use bayplan_tensor::shape::byte_len;

use super::Compiled;
use super::context::Workspace;
use crate::{Result, TensorViewMut};

#[cfg(feature = "text")]
impl super::Context {
    /// Has the next runs leave the output at this position on the GPU, if only that touches it. They
    /// then do not return it. The function must carry state.
    pub(crate) fn keep_output(&mut self, position: Option<usize>) {
        self.kept_output = position;
    }

    /// The output that the last run has left on the GPU.
    pub(crate) fn fetch_kept_output(&self) -> Result<crate::Tensor> {
        let tensor = self.workspaces.last().and_then(|it| it.kept_tensor.as_ref());
        tensor.expect("the run did not return the output").download()
    }
}

impl Compiled {
    /// Fills the slot of the output that is kept, if there is one, and returns its bytes. The run's
    /// sizes must be evaluated.
    pub(super) fn lend_kept_output(
        &self,
        Workspace { kept_output, kept_tensor, keeps, sizes, .. }: &mut Workspace,
        outputs: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<usize> {
        let position = kept_output.filter(|&it| self.backend.get().is_on_device(it));
        let Some((position, device)) = position.zip(self.device.as_ref()) else { return Ok(0) };
        let ty = &self.signature.outputs[position].ty;
        let shape = sizes.dims(&ty.shape);
        let bytes = byte_len(ty.element, &shape)?;
        let tensor = match kept_tensor.take().filter(|it| *it.shape() == *shape) {
            Some(tensor) => tensor,
            None => device.allocate(ty.element, shape)?,
        };
        keeps.insert(position, kept_tensor.insert(tensor));
        outputs[position] = Some(TensorViewMut::from_bytes(ty.element, &[0], &mut [])?);
        Ok(bytes)
    }
}
