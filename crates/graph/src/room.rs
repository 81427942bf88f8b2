//! The memory that one caller keeps between runs.
//!
//! Of the bodies at one depth, only one runs at a time, so they all take turns in one room.

use std::any::Any;
use std::fmt;

use crate::held::Held;

/// For the graphs at one depth.
#[derive(Debug, Default)]
pub struct Room {
    pub memory: BackendMemory,
    pub bodies: BodyRoom,
}

/// Whatever a back end keeps its values in.
#[derive(Debug, Default)]
pub struct BackendMemory(Option<Box<dyn Any + Send + Sync>>);

/// For the branches and loops of those graphs.
#[derive(Default)]
pub struct BodyRoom {
    /// What the body that ran last gave. There may be more than it has outputs.
    pub(crate) outputs: Vec<Held>,
    /// The same for the whole node.
    pub(crate) results: Vec<Held>,
    pub(crate) inner: Option<Box<Room>>,
}

impl BackendMemory {
    /// A back end must always ask for the same type.
    pub fn get<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        let memory = self.0.get_or_insert_with(|| Box::new(T::default()));
        memory.downcast_mut().expect("a room serves one back end")
    }
}

impl BodyRoom {
    /// The bytes of a result of the node that ran last.
    pub fn result(&self, index: usize) -> &[u8] {
        self.results[index].bytes()
    }
}

impl fmt::Debug for BodyRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyRoom").field("inner", &self.inner).finish_non_exhaustive()
    }
}
