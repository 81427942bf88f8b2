//! Failing a task after its launch has returned.

use std::sync::{Arc, Weak};

use crate::executor::Executor;
use crate::geometry::{MAX_AXES, Region};
use crate::task::Task;
use crate::{Error, ErrorKind};

/// What a GPU keeps of a launch until it knows how that went.
///
/// It must fail the task before anything that the launch wrote leaves the device, and before
/// [`Device::finish`](super::Device::finish) returns.
#[derive(Debug)]
pub struct Ticket {
    pub(super) executor: Weak<Executor>,
    pub(super) task: Arc<Task>,
    /// For each access.
    pub(super) regions: Vec<Region>,
}

impl Ticket {
    /// Fails the task. `reason` follows its name.
    pub fn fail(&self, kind: ErrorKind, reason: &str) {
        if let Some(executor) = self.executor.upgrade() {
            let message = format!("task `{}` {reason}", self.task.name);
            executor.fail(self.task.id, Error::new(kind, message));
        }
    }

    /// Fails the task, since at `index` of its range it went outside the region of `access`.
    pub fn fail_outside(&self, access: usize, index: [u32; MAX_AXES]) {
        let touched = self.task.accesses.get(access).zip(self.regions.get(access));
        let Some((access, region)) = touched else {
            return self.fail(ErrorKind::OutsideRegion, "touched what it did not declare");
        };
        let buffer = &self.task.buffers[access.slot].info;
        let reason = format!(
            "touched, at index {:?} of its range, an element of buffer `{}` outside the {} that \
             its mapper declared for that chunk",
            &index[..self.task.rank],
            buffer.name,
            region.describe(buffer.rank),
        );
        self.fail(ErrorKind::OutsideRegion, &reason);
    }
}
