//! Values that host tasks take turns to change.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Accesses, Call, Declarations};

/// A value on one node, such as an open file. Host tasks that use it run in submission order.
///
/// This is a handle. The value is dropped after the last handle and the last task that uses it.
#[derive(Debug)]
pub struct HostObject<T> {
    effect: Effect,
    value: Arc<Mutex<T>>,
}

/// A host object or a collective group, whose tasks form a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Effect {
    pub queue: u64,
    pub object: u64,
}

impl<T> HostObject<T> {
    /// Lets a host task read and change the value.
    pub fn side_effect(&self) -> SideEffect<T> {
        SideEffect(self.clone())
    }

    pub(crate) fn new(effect: Effect, value: T) -> Self {
        Self { effect, value: Arc::new(Mutex::new(value)) }
    }
}

impl<T> Clone for HostObject<T> {
    fn clone(&self) -> Self {
        Self { effect: self.effect, value: self.value.clone() }
    }
}

/// An access that gives a host task an [`ObjectGuard`].
#[derive(Debug)]
#[must_use]
pub struct SideEffect<T>(HostObject<T>);

impl<T: Send + 'static, const K: usize> Accesses<K> for SideEffect<T> {
    type Views<'a> = ObjectGuard<'a, T>;
    type Kept = HostObject<T>;

    fn declare(self, declarations: &mut Declarations) -> HostObject<T> {
        declarations.effects.push(self.0.effect);
        self.0
    }

    fn bind<'a>(object: &'a HostObject<T>, _: &mut Call<'a>) -> ObjectGuard<'a, T> {
        ObjectGuard(object.value.lock())
    }
}

/// The value of a [`HostObject`], for the length of one task.
#[derive(Debug)]
pub struct ObjectGuard<'a, T>(MutexGuard<'a, T>);

impl<T> Deref for ObjectGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for ObjectGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
