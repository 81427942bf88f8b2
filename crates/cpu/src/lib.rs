//! The CPU as a host for the crate `plan`: a kernel for each node, and its packed constants.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod backend;
mod constants;
mod host;
mod kernel;
mod matrix_stack;
mod packing;

pub use backend::CpuBackend;
pub use bayplan_kernels::Isa;
pub use constants::{BlockStore, Reuse, SharedConstants};
pub use host::CpuHost;
