//! Values that come back from the queue.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::access::{Accesses, Declarations};
use crate::buffer::{Buffer, Data};
use crate::executor::Executor;
use crate::geometry::Bounds;
use crate::order::Id;
use crate::task::{Body, Outline};
use crate::{Error, HostObject, Mapper, Queue, Result, TaskError, TaskKind};

/// A copy of some data, as it is after the tasks that were submitted before the fence.
///
/// It waits for the tasks that write that data, and for those that are two horizons old. Every node gets a copy.
#[derive(Debug)]
#[must_use = "the value and any error come from `wait`"]
pub struct Fence<T> {
    executor: Arc<Executor>,
    task: Id,
    value: Arc<Mutex<Option<T>>>,
}

impl<T> Fence<T> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        let has_value = self.value.lock().is_some();
        has_value || self.executor.is_dry() || self.executor.cancels(self.task)
    }

    /// Waits for the value.
    ///
    /// # Errors
    ///
    /// An earlier task failed before the value was taken.
    pub fn wait(self) -> Result<T> {
        if self.executor.is_dry() {
            return Err(Error::argument("a dry run computes nothing, so a fence has no value"));
        }
        self.executor.await_fence(self.task, || self.value.lock().take())
    }
}

impl Queue {
    /// Asks for all of a buffer's elements, row-major. Like every fence, it also flushes.
    pub fn fence<T: Data, const N: usize>(
        &mut self,
        buffer: &Buffer<T, N>,
    ) -> Result<Fence<Vec<T>>> {
        self.fence_part(buffer, Bounds::from_shape(buffer.shape()))
    }

    /// Asks for a box of a buffer's elements, row-major.
    pub fn fence_part<T: Data, const N: usize>(
        &mut self,
        buffer: &Buffer<T, N>,
        bounds: impl Into<Bounds<N>>,
    ) -> Result<Fence<Vec<T>>> {
        let bounds = buffer.check_part(bounds.into())?;
        let name = format!("fence on {}", buffer.name());
        self.submit_fence(name, buffer.read(Mapper::fixed(bounds)), |view| Ok(view.to_vec()?))
    }

    /// Asks for a clone of this node's host object.
    pub fn fence_object<T: Clone + Send + 'static>(
        &mut self,
        object: &HostObject<T>,
    ) -> Result<Fence<T>> {
        let name = "fence on a host object".to_owned();
        self.submit_fence(name, object.side_effect(), |value| Ok(value.clone()))
    }

    fn submit_fence<A: Accesses<1>, T: Send + 'static>(
        &mut self,
        name: String,
        access: A,
        copy: impl for<'a> FnOnce(A::Views<'a>) -> Result<T, TaskError> + Send + 'static,
    ) -> Result<Fence<T>> {
        let (value, mut declarations) = (Arc::new(Mutex::new(None)), Declarations::default());
        let target = value.clone();
        let body = Body::once::<1, A>(access.declare(&mut declarations), move |_, view| {
            let value = copy(view)?;
            *target.lock() = Some(value);
            Ok(())
        });
        let outline = Outline::new(TaskKind::Fence, name, Bounds::from_shape([self.nodes()]));
        let task = self.submit(outline, declarations, body)?;
        Ok(Fence { executor: self.executor.clone(), task, value })
    }
}
