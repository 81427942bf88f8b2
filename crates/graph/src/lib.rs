//! The IR: symbolic sizes, primitives with their references, passes, a verifier and a text form.
//!
//! A [`Graph`] is a list of nodes in running order. Each node defines one value, whose type is
//! known in terms of symbolic sizes. Graphs are made only through a [`Builder`], which types
//! and folds each node as it is added.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod assumptions;
mod bodies;
mod builder;
mod constant;
mod control_flow;
pub mod cutting;
mod data_sizes;
mod error;
mod graph;
pub mod ops;
pub mod passes;
mod shape_folding;
pub mod size;
pub mod text;
mod types;
mod verifier;

pub use builder::{Builder, InputAxis};
pub use constant::{
    Constant, Encoded, Encoding, Facts, PerBlock, Place, Storage, WeightFormat, ZeroPoints,
};
pub use control_flow::Iteration;
pub use error::Invalid;
pub use graph::{Definition, Graph, Node, Origin, ValueId};
pub use ops::Op;
pub use size::Size;
pub use types::TensorType;
pub use verifier::verify;
