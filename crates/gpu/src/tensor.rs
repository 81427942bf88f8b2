//! Tensors that stay on a GPU between runs.

use bayplan_plan::{RunError, counts};
use bayplan_tensor::shape::{Dims, element_bytes};
use bayplan_tensor::{ElementType, Tensor, TensorView};

use crate::readback::Readback;
use crate::{Gpu, GpuError};

/// Clones share the memory. Only a tensor that a context keeps for its runs changes once it is filled.
#[derive(Clone, Debug)]
pub struct GpuTensor {
    pub gpu: Gpu,
    pub element: ElementType,
    pub shape: Dims,
    pub(crate) buffer: wgpu::Buffer,
}

impl GpuTensor {
    /// It holds zeros.
    pub fn unfilled(gpu: &Gpu, element: ElementType, shape: Dims) -> Result<Self, GpuError> {
        let buffer = gpu.storage(shape.iter().product::<usize>() * element_bytes(element))?;
        Ok(Self { gpu: gpu.clone(), element, shape, buffer })
    }

    pub fn upload(gpu: &Gpu, view: TensorView<'_>) -> Result<Self, GpuError> {
        let tensor =
            Self::unfilled(gpu, view.element_type(), view.shape().iter().copied().collect())?;
        tensor.write(view.as_bytes()).map(|()| tensor)
    }

    pub fn download(&self) -> Result<Tensor, RunError> {
        let tensor =
            self.read(self.byte_len(), |all| Tensor::from_bytes(self.element, &self.shape, all));
        tensor?.map_err(RunError::resources)
    }

    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * element_bytes(self.element)
    }

    /// Replaces its first bytes.
    pub fn write(&self, bytes: &[u8]) -> Result<(), GpuError> {
        self.gpu.checked(|| self.gpu.write(&self.buffer, 0, bytes))?;
        counts::note(|it| it.uploaded_bytes += bytes.len() as u64);
        // Until it is submitted, wgpu holds a copy on the host.
        self.submit(|_| ()).map(drop)
    }

    /// Waits for the work that fills it, and lends its first `bytes` to `read`.
    pub fn read<T>(&self, bytes: usize, read: impl FnOnce(&[u8]) -> T) -> Result<T, GpuError> {
        let readback = Readback::new(&self.gpu, bytes)?;
        let submission =
            self.submit(|encoder| copy(encoder, (&self.buffer, 0), (readback.buffer(), 0), bytes))?;
        counts::note(|it| it.downloaded_bytes += bytes as u64);
        readback.read(&self.gpu, submission, |all| read(&all[..bytes]))
    }

    /// Replaces its first `bytes` by those of `other`.
    pub fn copy_from(&self, other: &Self, bytes: usize) -> Result<(), GpuError> {
        self.submit(|encoder| copy(encoder, (&other.buffer, 0), (&self.buffer, 0), bytes)).map(drop)
    }

    /// Frees its memory once the work in flight has ended, though clones or bind groups refer to it.
    pub fn free(&self) {
        // After a fork or a loss there is nothing to free.
        let _ = self.gpu.checked(|| self.buffer.destroy());
    }

    fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex, GpuError> {
        counts::note(|it| it.submissions += 1);
        self.gpu.submit(record)
    }
}

/// Copies whole words, for which every buffer has room.
pub(crate) fn copy(
    encoder: &mut wgpu::CommandEncoder,
    (from, read): (&wgpu::Buffer, usize),
    (to, write): (&wgpu::Buffer, usize),
    bytes: usize,
) {
    let size = (bytes as u64).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
    encoder.copy_buffer_to_buffer(from, read as u64, to, write as u64, size);
}
