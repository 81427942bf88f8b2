//! ONNX files to graphs. This is the only crate that knows opsets.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod decode;
mod error;
mod external;
mod functions;
mod import;
mod item;
mod lower;
mod mapping;
mod metadata;
mod model;
mod nibbles;
mod node;
mod order;
pub mod proto;
mod scope;
mod tensors;

pub use error::{LoadError, Obstacle};
pub use lower::supported_operators;
pub use metadata::Metadata;
pub use model::{Declared, Model};
pub use tensors::read_tensor;

/// The versions of ONNX's default operator set whose meanings are known here.
pub const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;
