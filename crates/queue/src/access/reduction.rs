//! Reductions into a buffer of one element.

use std::fmt;
use std::sync::Arc;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::{Accesses, Call, Declarations};
use crate::buffer::{Buffer, Data};

/// An access that gives a task a [`Reducer`].
#[must_use]
pub struct ReduceAccess<T, F, const N: usize> {
    buffer: Buffer<T, N>,
    identity: T,
    operation: F,
    includes_old_value: bool,
}

impl<T: Data, const N: usize> Buffer<T, N> {
    /// Combines values from all chunks into this buffer, which must have one element. Its old value
    /// is included once.
    ///
    /// `operation` should be associative, and leave a value as it is when the other is `identity`.
    /// The order is fixed by the numbers of nodes and devices, and every node gets the same bits.
    pub fn reduce<F>(&self, identity: T, operation: F) -> ReduceAccess<T, F, N>
    where
        F: Fn(T, T) -> T + Send + Sync + 'static,
    {
        ReduceAccess { buffer: self.clone(), identity, operation, includes_old_value: true }
    }

    /// The same without the old value, so the buffer need not have been written.
    pub fn discard_reduce<F>(&self, identity: T, operation: F) -> ReduceAccess<T, F, N>
    where
        F: Fn(T, T) -> T + Send + Sync + 'static,
    {
        ReduceAccess { includes_old_value: false, ..self.reduce(identity, operation) }
    }
}

impl<T, F, const K: usize, const N: usize> Accesses<K> for ReduceAccess<T, F, N>
where
    T: Data,
    F: Fn(T, T) -> T + Send + Sync + 'static,
{
    type Views<'a> = Reducer<'a, T, F>;
    type Kept = Arc<F>;

    fn declare(self, declarations: &mut Declarations) -> Arc<F> {
        let operation = Arc::new(self.operation);
        let kept = operation.clone();
        let combine = move |total: &mut [u8], value: &[u8]| {
            let result = operation(pod_read_unaligned(total), pod_read_unaligned(value));
            total.copy_from_slice(bytes_of(&result));
        };
        let fold = Fold { identity: bytes_of(&self.identity).to_vec(), combine: Box::new(combine) };
        let slot = declarations.slot(self.buffer.handle);
        let includes_old_value = self.includes_old_value;
        declarations.reductions.push(Reduction { slot, includes_old_value, fold: Arc::new(fold) });
        kept
    }

    #[inline(always)]
    fn bind<'a>(operation: &'a Arc<F>, call: &mut Call<'a>) -> Reducer<'a, T, F> {
        let result = call.partial_results.split_off_first_mut().expect("there is one for each");
        Reducer { total: pod_read_unaligned(result), operation, result }
    }
}

/// One chunk's share of a reduction.
pub struct Reducer<'a, T: Data, F> {
    total: T,
    operation: &'a F,
    result: &'a mut [u8],
}

impl<T: Data, F: Fn(T, T) -> T> Reducer<'_, T, F> {
    /// Includes `value` in the result.
    #[inline]
    pub fn combine(&mut self, value: T) {
        self.total = (self.operation)(self.total, value);
    }
}

impl<T: Data, F> Drop for Reducer<'_, T, F> {
    fn drop(&mut self) {
        self.result.copy_from_slice(bytes_of(&self.total));
    }
}

#[derive(Debug)]
pub(crate) struct Reduction {
    /// The position among the task's buffers.
    pub slot: usize,
    pub includes_old_value: bool,
    pub fold: Arc<Fold>,
}

type Combine = dyn Fn(&mut [u8], &[u8]) + Send + Sync;

/// A reduction's operation, on bytes.
pub(crate) struct Fold {
    pub identity: Vec<u8>,
    combine: Box<Combine>,
}

impl Fold {
    pub fn over<'a>(&self, values: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut total = self.identity.clone();
        values.for_each(|value| (self.combine)(&mut total, value));
        total
    }
}

impl fmt::Debug for Fold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fold").finish_non_exhaustive()
    }
}

impl<T, F, const N: usize> fmt::Debug for ReduceAccess<T, F, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReduceAccess").field("buffer", &self.buffer).finish_non_exhaustive()
    }
}

impl<T: Data, F> fmt::Debug for Reducer<'_, T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reducer").finish_non_exhaustive()
    }
}
