//! Bytes on their way from a GPU, with the reports of the kernels that ran before.

use std::sync::Arc;

use bayplan_queue::ErrorKind;
use bayplan_queue::device::Ticket;
use parking_lot::{Condvar, Mutex};

use super::kind_of;
use super::stream::{LOOP_FAULT, REPORT_WORDS, STATUS_BYTES};
use crate::readback::Readback;
use crate::{Gpu, GpuError};

/// What the downloads of one stream share.
#[derive(Debug, Default)]
pub(super) struct Downloads {
    pub idle: Mutex<Vec<Readback>>,
    /// How many have ended. They do so in order, since each may hold the report that fails the
    /// kernel whose results the next one carries.
    ended: Mutex<u64>,
    has_ended: Condvar,
}

#[must_use = "later downloads wait for this one"]
pub(super) struct Download {
    pub gpu: Gpu,
    pub shared: Arc<Downloads>,
    pub number: u64,
    pub tickets: Vec<Ticket>,
    pub bytes: usize,
    pub submitted: Option<Result<(Readback, wgpu::SubmissionIndex), GpuError>>,
}

impl Downloads {
    /// Waits until so many have ended.
    pub fn await_count(&self, count: u64) {
        self.has_ended.wait_while(&mut self.ended.lock(), |ended| *ended < count);
    }
}

impl Download {
    /// Fails the tasks that went wrong, and then lends the bytes to `read`.
    pub fn wait(mut self, read: impl FnOnce(&[u8])) -> Result<(), GpuError> {
        self.shared.await_count(self.number);
        let submitted = self.submitted.take().expect("it is waited for once");
        let outcome = submitted.and_then(|(readback, submission)| {
            readback.read(&self.gpu, submission, |all| {
                let reports = all[..STATUS_BYTES].chunks_exact(REPORT_WORDS * 4);
                self.tickets
                    .iter()
                    .zip(reports)
                    .for_each(|(ticket, report)| settle(ticket, report));
                read(&all[STATUS_BYTES..][..self.bytes]);
            })?;
            self.shared.idle.lock().push(readback);
            Ok(())
        });
        // Nothing that these launches wrote can be trusted.
        outcome.inspect_err(|cause| {
            self.tickets.iter().for_each(|it| it.fail(kind_of(cause), &format!("failed: {cause}")));
        })
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        *self.shared.ended.lock() += 1;
        self.shared.has_ended.notify_all();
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
