//! Accesses to a buffer's elements.

use super::mapper::Rule;
use super::{Accesses, Call, Declarations, Mapper, View, ViewMut};
use crate::buffer::{Buffer, Data};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Writes, and needs the old contents.
    Update,
    /// Writes, and does not.
    Discard,
}

impl Mode {
    pub fn reads(self) -> bool {
        self != Self::Discard
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

#[derive(Debug)]
pub(crate) struct Access {
    /// The position among the task's buffers.
    pub slot: usize,
    pub mode: Mode,
    pub mapper: Rule,
}

/// An access that gives a task with `K` axes a [`View`].
#[derive(Debug)]
#[must_use]
pub struct ReadAccess<T, const K: usize, const N: usize>(Buffer<T, N>, Mapper<K, N>);

/// An access that gives a task with `K` axes a [`ViewMut`].
#[derive(Debug)]
#[must_use]
pub struct WriteAccess<T, const K: usize, const N: usize>(Buffer<T, N>, Mapper<K, N>, Mode);

impl<T: Data, const N: usize> Buffer<T, N> {
    /// Reads the elements as they were before the task, even if it also writes them.
    pub fn read<const K: usize>(&self, mapper: Mapper<K, N>) -> ReadAccess<T, K, N> {
        ReadAccess(self.clone(), mapper)
    }

    /// Writes some of the elements, and keeps the others. So all must have been written before.
    pub fn write<const K: usize>(&self, mapper: Mapper<K, N>) -> WriteAccess<T, K, N> {
        WriteAccess(self.clone(), mapper, Mode::Update)
    }

    /// Reads and writes the elements.
    pub fn read_write<const K: usize>(&self, mapper: Mapper<K, N>) -> WriteAccess<T, K, N> {
        self.write(mapper)
    }

    /// Writes all of the elements, and needs none of their old values. One that the task leaves out
    /// has an unspecified value, unless another of its accesses reads it.
    pub fn discard_write<const K: usize>(&self, mapper: Mapper<K, N>) -> WriteAccess<T, K, N> {
        WriteAccess(self.clone(), mapper, Mode::Discard)
    }

    /// The same, for a task that reads back what it has written.
    pub fn discard_read_write<const K: usize>(&self, mapper: Mapper<K, N>) -> WriteAccess<T, K, N> {
        self.discard_write(mapper)
    }
}

impl<T: Data, const K: usize, const N: usize> Accesses<K> for ReadAccess<T, K, N> {
    type Views<'a> = View<'a, T, N>;
    type Kept = ();

    fn declare(self, declarations: &mut Declarations) {
        let slot = declarations.slot(self.0.handle);
        declarations.accesses.push(Access { slot, mode: Mode::Read, mapper: self.1.0 });
    }

    #[inline(always)]
    fn bind<'a>((): &'a (), call: &mut Call<'a>) -> View<'a, T, N> {
        View::new(call.next_grant(), call.has_only_boxes)
    }
}

impl<T: Data, const K: usize, const N: usize> Accesses<K> for WriteAccess<T, K, N> {
    type Views<'a> = ViewMut<'a, T, N>;
    type Kept = ();

    fn declare(self, declarations: &mut Declarations) {
        let slot = declarations.slot(self.0.handle);
        declarations.accesses.push(Access { slot, mode: self.2, mapper: self.1.0 });
    }

    #[inline(always)]
    fn bind<'a>((): &'a (), call: &mut Call<'a>) -> ViewMut<'a, T, N> {
        ViewMut::new(call.next_grant(), call.has_only_boxes)
    }
}
