//! What a run returns.

use std::fmt::Debug;
use std::ops::Index;
use std::sync::Arc;

use crate::{Tensor, TensorView, TensorViewMut};

/// Named tensors, in the model's order. They are yours: no later run touches them.
///
/// Outputs that you lent to the run are not here, and do not count for positions. Indexing by a
/// name or a position that is not there panics. [`get`](Self::get) does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Outputs<T = Tensor>(pub(crate) Vec<(Arc<str>, T)>);

impl<T> Outputs<T> {
    /// The output of that name.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, tensor)| tensor)
    }

    /// The number of outputs.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none, because all were written into the caller's memory.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, tensor)| (&**name, tensor))
    }

    /// The outputs without their names.
    pub fn into_values(self) -> impl ExactSizeIterator<Item = T> {
        self.0.into_iter().map(|(_, tensor)| tensor)
    }

    /// Takes the outputs apart.
    pub fn into_vec(self) -> Vec<(String, T)> {
        self.0.into_iter().map(|(name, tensor)| (name.to_string(), tensor)).collect()
    }
}

impl Outputs {
    /// A view of each output, with its name.
    pub fn views(&self) -> impl ExactSizeIterator<Item = (&str, TensorView<'_>)> {
        self.0.iter().map(|(name, tensor)| (&**name, tensor.view()))
    }

    /// Each output with its name, as [`run_into`](crate::Function::run_into) takes them to refill.
    pub fn views_mut(&mut self) -> impl ExactSizeIterator<Item = (&str, TensorViewMut<'_>)> {
        self.0.iter_mut().map(|(name, tensor)| (&**name, tensor.view_mut()))
    }
}

impl<T: Debug> Index<&str> for Outputs<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        self.get(name).unwrap_or_else(|| panic!("there is no output `{name}` in {:?}", self.0))
    }
}

impl<T> Index<usize> for Outputs<T> {
    type Output = T;

    fn index(&self, position: usize) -> &T {
        &self.0[position].1
    }
}
