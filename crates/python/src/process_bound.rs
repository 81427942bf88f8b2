//! Values that only the process which made them may drop.

use std::ops::{Deref, DerefMut};

use bayplan::Target;

/// Freeing what is on a GPU calls its driver, which would hang in a forked child.
#[derive(Debug)]
pub struct ProcessBound<T> {
    value: Option<T>,
    owner: Option<u32>,
}

impl<T> ProcessBound<T> {
    /// `value` is bound only if the `target` is a GPU.
    pub fn new(target: &Target, value: T) -> Self {
        let owner = matches!(target, Target::Gpu(_)).then(std::process::id);
        Self { value: Some(value), owner }
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only dropping takes it")
    }
}

impl<T> DerefMut for ProcessBound<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only dropping takes it")
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.owner.is_some_and(|owner| owner != std::process::id()) {
            std::mem::forget(self.value.take());
        }
    }
}
