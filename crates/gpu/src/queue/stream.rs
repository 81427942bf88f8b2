//! The work that a device has submitted, and what became of it.

use std::sync::Arc;

use bayplan_queue::device::{MAX_AXES, Ticket};
use wgpu::BufferUsages;

use super::arguments::UNIFORM_BYTES;
use super::binding::Binding;
use super::download::{Download, Downloads};
use crate::readback::Readback;
use crate::{Gpu, GpuError};

/// After so many submissions, or pieces on their way up, the device waits for them.
const MOST_SUBMISSIONS: usize = 512;
pub(super) const UPLOADED_PIECES: usize = 4;

/// Each launch has so many words in the status buffer: a lock that the first fault takes, that
/// fault's code, and the index of the range at which it came.
pub(super) const REPORT_WORDS: usize = 2 + MAX_AXES;
/// A loop was cut short. Any other code but 0 is one more than the position of an access.
pub(super) const LOOP_FAULT: u32 = u32::MAX;
pub(super) const STATUS_BYTES: usize = MOST_SUBMISSIONS * REPORT_WORDS * 4;

#[derive(Debug)]
pub(super) struct Stream {
    gpu: Gpu,
    /// One serves all dispatches, since a write comes after the submissions before it.
    uniforms: wgpu::Buffer,
    status: wgpu::Buffer,
    /// Holds a box without gaps, on its way to or from the host.
    staging: wgpu::Buffer,
    downloads: Arc<Downloads>,
    download_count: u64,
    piece_bytes: usize,
    /// These three count from the last wait.
    tickets: Vec<Ticket>,
    submissions: usize,
    uploaded_bytes: usize,
}

impl Stream {
    pub fn new(gpu: &Gpu, piece_bytes: usize) -> Result<Self, GpuError> {
        // A lost device still hands out buffers, but it takes no work.
        gpu.submit(|_| ())?;
        Ok(Self {
            gpu: gpu.clone(),
            uniforms: gpu.buffer(UNIFORM_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?,
            status: gpu.storage(STATUS_BYTES)?,
            staging: gpu.storage(0)?,
            downloads: Arc::default(),
            download_count: 0,
            piece_bytes,
            tickets: Vec::new(),
            submissions: 0,
            uploaded_bytes: 0,
        })
    }

    /// Keeps `ticket` for the next submission, and returns where in the status buffer that reports.
    pub fn expect_report(&mut self, ticket: Ticket) -> (Binding, usize) {
        self.tickets.push(ticket);
        (Binding::whole(self.status.clone()), (self.tickets.len() - 1) * REPORT_WORDS)
    }

    /// The staging buffer, with room for `bytes`.
    pub fn staging(&mut self, bytes: usize) -> Result<wgpu::Buffer, GpuError> {
        if self.staging.size() < bytes as u64 {
            self.staging = self.gpu.storage(bytes.next_power_of_two())?;
        }
        Ok(self.staging.clone())
    }

    /// Writes `bytes` to the staging buffer before the next submission, and returns that buffer.
    pub fn stage(&mut self, bytes: &[u8]) -> Result<wgpu::Buffer, GpuError> {
        let staging = self.staging(bytes.len())?;
        self.uploaded_bytes += bytes.len();
        self.gpu.checked(|| self.gpu.write(&staging, 0, bytes)).map(|()| staging)
    }

    /// Runs `pipeline`, whose first binding gets `words` and whose others are `bindings`.
    pub fn dispatch(
        &mut self,
        pipeline: &wgpu::ComputePipeline,
        words: &[u32],
        bindings: &[&Binding],
        [x, y]: [u32; 2],
    ) -> Result<(), GpuError> {
        let submission = self.gpu.submit(|encoder| {
            self.gpu.write(&self.uniforms, 0, bytemuck::cast_slice(words));
            let resources = bindings.iter().map(|binding| binding.resource());
            let resources = [self.uniforms.as_entire_binding()].into_iter().chain(resources);
            let entries = (0..).zip(resources);
            let entries =
                entries.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
            let group = self.gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &Vec::from_iter(entries),
            });
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(x, y, 1);
        });
        self.count_submission().and(submission.map(drop))
    }

    pub fn submit(
        &mut self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<(), GpuError> {
        let submission = self.gpu.submit(record);
        self.count_submission().and(submission.map(drop))
    }

    /// Waits for all that has been submitted, and fails the tasks that went wrong.
    pub fn finish(&mut self) -> Result<(), GpuError> {
        if self.submissions > 0 {
            return self.download(0).wait(|_| ());
        }
        self.downloads.await_count(self.download_count);
        Ok(())
    }

    /// Begins to fetch the first `bytes` of the staging buffer, and the reports of all launches so far.
    pub fn download(&mut self, bytes: usize) -> Download {
        (self.submissions, self.uploaded_bytes) = (0, 0);
        self.download_count += 1;
        Download {
            submitted: Some(self.submit_download(bytes)),
            gpu: self.gpu.clone(),
            shared: self.downloads.clone(),
            number: self.download_count - 1,
            tickets: std::mem::take(&mut self.tickets),
            bytes,
        }
    }

    fn submit_download(&self, bytes: usize) -> Result<(Readback, wgpu::SubmissionIndex), GpuError> {
        let idle = self.downloads.idle.lock().pop().filter(|it| it.len() >= STATUS_BYTES + bytes);
        let readback = idle.map_or_else(
            || Readback::new(&self.gpu, STATUS_BYTES + bytes.next_power_of_two()),
            Ok,
        )?;
        let submission = self.gpu.submit(|encoder| {
            let (target, status_bytes) = (readback.buffer(), STATUS_BYTES as u64);
            encoder.copy_buffer_to_buffer(&self.status, 0, target, 0, status_bytes);
            encoder.clear_buffer(&self.status, 0, None);
            if bytes > 0 {
                encoder.copy_buffer_to_buffer(&self.staging, 0, target, status_bytes, bytes as u64);
            }
        })?;
        Ok((readback, submission))
    }

    /// One that failed counts too, since it may have left a ticket.
    fn count_submission(&mut self) -> Result<(), GpuError> {
        self.submissions += 1;
        let is_full = self.submissions >= MOST_SUBMISSIONS
            || self.uploaded_bytes >= UPLOADED_PIECES * self.piece_bytes;
        if is_full { self.finish() } else { Ok(()) }
    }
}
