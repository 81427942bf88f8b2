//! Element types, tensors, views and tensor files.
//!
//! This crate is internal to bayplan. Only what the `bayplan` crate re-exports is stable.

mod digest;
mod element;
mod error;
pub mod files;
pub mod scalar;
pub mod shape;
pub mod small;
mod spares;
pub mod strings;
mod tensor;
mod value;
mod view;

pub use digest::Digest;
pub use element::{Element, ElementType, Number};
pub use error::TensorError;
pub use small::SmallType;
pub use spares::Spares;
pub use strings::Strings;
pub use tensor::Tensor;
pub use value::{Value, ValueType};
pub use view::{TensorView, TensorViewMut};

#[cfg(target_endian = "big")]
compile_error!("bayplan uses little-endian files in place, so it needs a little-endian target");
