//! GPUs through wgpu, as a back end and as devices of the queue.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod adapter;
mod device;
mod error;
mod queue;
mod readback;

pub use adapter::{Abilities, Adapter, AdapterKind};
pub use device::Gpu;
pub use error::GpuError;
