//! The task graph, which decides where horizons go.

use std::sync::Arc;

use super::Task;
use crate::buffer::Handle;
use crate::order::Order;
use crate::{Error, ErrorKind, Options, Result, TaskKind};

#[derive(Debug)]
pub(crate) struct TaskGraph {
    order: Order,
    horizon_step: usize,
    horizon_parallelism: usize,
    /// The longest path just before the last horizon, or at the last epoch.
    settled_path: usize,
}

impl TaskGraph {
    pub fn new(options: &Options) -> Self {
        Self {
            order: Order::new(),
            horizon_step: options.horizon_step,
            horizon_parallelism: options.horizon_parallelism,
            settled_path: 0,
        }
    }

    /// Gives `task` its number and its dependencies. `handles` are those of its buffers.
    pub fn add(&mut self, task: &mut Task, handles: &[Arc<Handle>]) -> Result<()> {
        check_reads(task, handles)?;
        for (buffer, handle) in task.buffers.iter().zip(handles) {
            let (contents, writes) = (&mut *handle.contents.lock(), &buffer.total.writes);
            contents.history.read(&buffer.total.reads, &self.order, &mut task.dependencies);
            contents.history.write(writes, &self.order, &mut task.dependencies);
            match task.kind {
                TaskKind::Discard => contents.initialised.remove(writes),
                _ => contents.initialised.set(writes, ()),
            }
        }
        for effect in &task.effects {
            self.order.side_effect(effect.object, &mut task.dependencies);
        }
        task.id = self.order.add(&mut task.dependencies);
        Ok(())
    }

    pub fn add_horizon_if_due(&mut self) -> Option<Task> {
        let is_due = self.order.longest_path() - self.settled_path >= self.horizon_step
            || self.order.front() >= self.horizon_parallelism;
        is_due.then(|| {
            self.settled_path = self.order.longest_path();
            let (id, dependencies) = self.order.add_horizon();
            Task { id, dependencies, ..Task::bare(TaskKind::Horizon, String::new()) }
        })
    }

    pub fn add_epoch(&mut self) -> Task {
        let (id, dependencies) = self.order.add_epoch();
        self.settled_path = self.order.longest_path();
        Task { id, dependencies, ..Task::bare(TaskKind::Epoch, String::new()) }
    }
}

fn check_reads(task: &Task, handles: &[Arc<Handle>]) -> Result<()> {
    for (buffer, handle) in task.buffers.iter().zip(handles) {
        let missing = handle.contents.lock().initialised.missing(buffer.total.reads.boxes());
        if !missing.is_empty() {
            let help = if buffer.total.writes.overlaps(&missing) {
                "\nhelp: if the old values do not matter, use `discard_write` or `discard_reduce`"
            } else {
                ""
            };
            let (name, missing) = (&task.name, buffer.info.describe(&missing));
            let message = format!("task `{name}` reads {missing}, which holds no value{help}");
            return Err(Error::new(ErrorKind::UninitializedRead, message));
        }
    }
    Ok(())
}
