//! ONNX files to graphs. This is the only crate that knows opsets.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod boundary;
mod decode;
mod error;
mod external;
mod functions;
mod guesses;
mod import;
mod item;
mod legacy;
mod literal;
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
mod types;
mod value_files;

pub use boundary::{Form, Part};
pub use error::{LoadError, Obstacle};
pub use guesses::{Evidence, Site};
pub use import::{Imported, Refusal, Request};
pub use lower::supported_operators;
pub use mapping::ModelFile;
pub use metadata::Metadata;
pub use model::{Files, Model};
pub use types::Declared;
pub use value_files::{read_tensor, read_value};

/// The versions of ONNX's default operator set whose meanings are known here.
pub const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;
