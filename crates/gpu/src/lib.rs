//! GPUs through wgpu, as a back end and as devices of the queue.
//!
//! This crate is internal to bayplan, and its API may change in any release.

mod adapter;
mod backend;
mod commands;
mod computation;
mod device;
mod error;
mod formats;
mod kept_pipeline;
mod kernel;
mod limits;
mod packing;
mod parts;
mod queue;
mod readback;
mod settings;
mod shader;
mod tensor;
mod tensor_cores;
mod timing;
mod trial;
mod tuning;
mod visible_devices;
mod weights;

pub use adapter::{Abilities, Adapter, AdapterKind};
pub use backend::{GpuBackend, GpuDevice, compile};
pub use device::Gpu;
pub use error::GpuError;
pub use kernel::Tile;
pub use settings::Settings;
pub use tensor::GpuTensor;
pub use tensor_cores::{TensorCores, has_half_products};
pub use tuning::{Layers, Race, TunedLayer, Tuning, Winners, tune};
