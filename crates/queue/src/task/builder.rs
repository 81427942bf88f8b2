//! Describing a task over a range.

use super::{Body, Outline, Wgsl};
use crate::access::{Accesses, Declarations};
use crate::geometry::Chunk;
use crate::options::check_count;
use crate::{Error, Queue, Result, TaskError};

const MAX_OVERSUBSCRIPTION: usize = 1024;

/// A kernel or a host task over a range with `K` axes, which [`run`](Self::run) submits.
///
/// The range is cut among the nodes, and a kernel's then among a node's devices and their threads.
#[derive(Debug)]
#[must_use = "nothing is submitted before `run`"]
pub struct RangeTask<'q, const K: usize> {
    queue: &'q mut Queue,
    outline: Outline,
    is_1d: bool,
}

impl<'q, const K: usize> RangeTask<'q, K> {
    pub(crate) fn new(queue: &'q mut Queue, outline: Outline) -> Self {
        Self { queue, outline, is_1d: false }
    }

    /// Cuts only the first axis, into nearly equal chunks. This is the default.
    pub fn split_1d(mut self) -> Self {
        self.is_1d = true;
        self
    }

    /// Cuts the first two axes, into a grid that is as square as it can be.
    pub fn split_2d(mut self) -> Self {
        self.outline.split.is_2d = true;
        self
    }

    /// Cuts each device's chunk again into `count`, up to 1,024, so that some can run while others
    /// wait for data. With a reduction or a side effect it is ignored, with a warning.
    pub fn oversubscribe(mut self, count: usize) -> Self {
        self.outline.oversubscription = count;
        self
    }

    /// Gives each device's chunk to one call, for a closure that brings its own threads.
    pub fn undivided(mut self) -> Self {
        self.outline.split.is_undivided = true;
        self
    }

    /// Makes each chunk's shape a multiple of `granularity`, which must divide the range. The
    /// range's own shape keeps the task whole.
    pub fn constrain_split(mut self, granularity: [usize; K]) -> Self {
        self.outline.split.granularity[..K].copy_from_slice(&granularity);
        self
    }

    /// Submits the task. `body` will be called once for each chunk, on any thread.
    ///
    /// # Errors
    ///
    /// The task is refused if its writes overlap, it reads what holds no value, or it is a kernel and
    /// the devices are GPUs. The queue is then as it was. A failure of `body` is reported by
    /// [`Queue::wait`] or a fence.
    pub fn run<A: Accesses<K>>(
        self,
        accesses: A,
        body: impl for<'a> Fn(Chunk<K>, A::Views<'a>) + Send + Sync + 'static,
    ) -> Result<()> {
        self.try_run(accesses, move |chunk, views| {
            body(chunk, views);
            Ok(())
        })
    }

    /// The same, for a `body` that may return an error.
    pub fn try_run<A: Accesses<K>>(
        mut self,
        accesses: A,
        body: impl for<'a> Fn(Chunk<K>, A::Views<'a>) -> Result<(), TaskError> + Send + Sync + 'static,
    ) -> Result<()> {
        self.check_hints()?;
        let mut declarations = Declarations::default();
        let kept = accesses.declare(&mut declarations);
        let is_ordered = !declarations.reductions.is_empty() || !declarations.effects.is_empty();
        if is_ordered && std::mem::replace(&mut self.outline.oversubscription, 1) > 1 {
            self.queue.warn(&format!(
                "task `{}` has a reduction or a side effect, so `oversubscribe` is ignored",
                self.outline.name
            ));
        }
        let body = Body::new::<K, A>(kept, move |task, chunk, views| {
            body(Chunk::of(chunk, &task.range), views)
        });
        self.queue.submit(self.outline, declarations, body).map(drop)
    }

    /// Submits a kernel to a queue whose devices are [GPUs](crate::Options::gpus). The accesses read,
    /// write or reduce into buffers of `f32`, `i32` or `u32`, or of `f64` where the GPUs have it.
    ///
    /// # Errors
    ///
    /// Besides what [`run`](Self::run) refuses: WGSL that does not compile, other element types,
    /// host tasks, and CPU devices. The queue is then as it was.
    pub fn run_wgsl<A: Accesses<K>>(self, accesses: A, kernel: Wgsl) -> Result<()> {
        self.check_hints()?;
        let mut declarations = Declarations::default();
        accesses.declare(&mut declarations);
        let shader = kernel.into_shader(&self.outline, &declarations)?;
        self.queue.executor.check_shader(&self.outline.name, &shader.interface)?;
        self.queue.submit(self.outline, declarations, Body::Wgsl(Box::new(shader))).map(drop)
    }

    fn check_hints(&self) -> Result<()> {
        let Outline { name, range, split, oversubscription, .. } = &self.outline;
        let refuse = |reason: &str| Err(Error::argument(format!("task `{name}` {reason}")));
        if split.is_2d && self.is_1d {
            return refuse("asks for both `split_1d` and `split_2d`");
        } else if split.is_2d && K < 2 {
            return refuse("asks for `split_2d`, and has fewer than two axes");
        } else if !(1..=MAX_OVERSUBSCRIPTION).contains(oversubscription) {
            let what = format!("the oversubscription of task `{name}`");
            return check_count(&what, *oversubscription, MAX_OVERSUBSCRIPTION);
        }
        match (0..K).find(|&axis| !range.len(axis).is_multiple_of(split.granularity[axis])) {
            Some(axis) => refuse(&format!(
                "has {} indices on axis {axis}, which its granularity of {} does not divide",
                range.len(axis),
                split.granularity[axis]
            )),
            None => Ok(()),
        }
    }
}
