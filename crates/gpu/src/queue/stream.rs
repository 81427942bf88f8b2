//! The work that a device has submitted, and what became of it.

use bayplan_queue::ErrorKind;
use bayplan_queue::device::{MAX_AXES, Ticket};
use wgpu::BufferUsages;

use super::arguments::UNIFORM_BYTES;
use super::binding::Binding;
use super::kind_of;
use crate::readback::Readback;
use crate::{Gpu, GpuError};

/// After so many submissions, or bytes on their way up, the device waits for them.
const MOST_SUBMISSIONS: usize = 512;
const MOST_UPLOADED_BYTES: usize = 64 << 20;

/// Each launch has so many words in the status buffer: a lock that the first fault takes, that
/// fault's code, and the index of the range at which it came.
pub(super) const REPORT_WORDS: usize = 2 + MAX_AXES;
/// A loop was cut short. Any other code but 0 is one more than the position of an access.
pub(super) const LOOP_FAULT: u32 = u32::MAX;
const STATUS_BYTES: usize = MOST_SUBMISSIONS * REPORT_WORDS * 4;

#[derive(Debug)]
pub(super) struct Stream {
    gpu: Gpu,
    /// One serves all dispatches, since a write comes after the submissions before it.
    uniforms: wgpu::Buffer,
    status: wgpu::Buffer,
    /// Holds a box without gaps, on its way to or from the host.
    staging: wgpu::Buffer,
    readback: Readback,
    /// These three count from the last wait.
    tickets: Vec<Ticket>,
    submissions: usize,
    uploaded_bytes: usize,
}

impl Stream {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        // A lost device still hands out buffers, but it takes no work.
        gpu.submit(|_| ())?;
        Ok(Self {
            gpu: gpu.clone(),
            uniforms: gpu.buffer(UNIFORM_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?,
            status: gpu.storage(STATUS_BYTES)?,
            staging: gpu.storage(0)?,
            readback: Readback::new(gpu, STATUS_BYTES)?,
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
        if self.submissions == 0 { Ok(()) } else { self.read_staged(0, |_| ()) }
    }

    /// The same, and lends the first `bytes` of the staging buffer to `read`.
    pub fn read_staged(&mut self, bytes: usize, read: impl FnOnce(&[u8])) -> Result<(), GpuError> {
        let tickets = std::mem::take(&mut self.tickets);
        (self.submissions, self.uploaded_bytes) = (0, 0);
        let outcome = self.read_back(bytes, |status, staged| {
            let reports = status.chunks_exact(REPORT_WORDS * 4);
            tickets.iter().zip(reports).for_each(|(ticket, report)| settle(ticket, report));
            read(staged);
        });
        // Nothing that these launches wrote can be trusted.
        outcome.inspect_err(|cause| {
            tickets.iter().for_each(|it| it.fail(kind_of(cause), &format!("failed: {cause}")));
        })
    }

    fn read_back(&mut self, bytes: usize, read: impl FnOnce(&[u8], &[u8])) -> Result<(), GpuError> {
        if self.readback.len() < STATUS_BYTES + bytes {
            self.readback = Readback::new(&self.gpu, STATUS_BYTES + bytes.next_power_of_two())?;
        }
        let submission = self.gpu.submit(|encoder| {
            let (target, status_bytes) = (self.readback.buffer(), STATUS_BYTES as u64);
            encoder.copy_buffer_to_buffer(&self.status, 0, target, 0, status_bytes);
            encoder.clear_buffer(&self.status, 0, None);
            if bytes > 0 {
                encoder.copy_buffer_to_buffer(&self.staging, 0, target, status_bytes, bytes as u64);
            }
        })?;
        self.readback.read(&self.gpu, submission, |all| {
            read(&all[..STATUS_BYTES], &all[STATUS_BYTES..][..bytes]);
        })
    }

    /// One that failed counts too, since it may have left a ticket.
    fn count_submission(&mut self) -> Result<(), GpuError> {
        self.submissions += 1;
        let is_full =
            self.submissions >= MOST_SUBMISSIONS || self.uploaded_bytes >= MOST_UPLOADED_BYTES;
        if is_full { self.finish() } else { Ok(()) }
    }
}

fn settle(ticket: &Ticket, report: &[u8]) {
    let [_, code, index @ ..]: [u32; REPORT_WORDS] = bytemuck::pod_read_unaligned(report);
    match code {
        0 => {}
        LOOP_FAULT => ticket.fail(
            ErrorKind::Device,
            "loops more often for one index than this software adapter allows, which is about \
             65,535 times\nhelp: spread the work over more indices or tasks, or use a real GPU",
        ),
        _ => ticket.fail_outside(code as usize - 1, index),
    }
}
