//! An ONNX compiler and runtime that decides where every byte lives before the work runs.
//!
//! A [`Model`] is compiled once into a [`Function`], which any number of threads can share. Each
//! thread brings its own [`Context`], and lends its inputs for one run.
//!
//! ```
//! use bayplan::{Model, Options, TensorView};
//!
//! # std::env::set_current_dir("../..")?;
//! let function = Model::load("examples/digits/digits.onnx")?.compile(&Options::new())?;
//! let mut context = function.context();
//!
//! // A dark upright stroke on white.
//! let pixels = [1.0_f32, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0].repeat(8);
//! let image = TensorView::new(&[1, 1, 8, 8], &pixels)?;
//! let outputs = function.run(&mut context, [("image", image)])?;
//!
//! let probabilities: &[f32] = outputs["probabilities"].as_slice()?;
//! assert!(probabilities[1] > 0.9);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Function::run_into`] writes the outputs into your memory too, and then a warm run allocates
//! nothing. [`Function::run_values`] takes and gives strings, sequences and maps. [`queue`] runs your own kernels over buffers that are allocated once.
//!
//! For data that outgrows one call, [`Function::tiled`] streams files through a model,
//! [`Function::task`] spreads a run over a queue's devices and nodes, and [`Options::carry_cache`]
//! keeps a decoder's cache in its context.
//!
//! # Features
//!
//! - `queue`, on by default: the module `queue`, and runs in parts: `Function::split`,
//!   `Function::tiled` and `Function::task`.
//! - `tcu`, on by default: the module `tcu`, and `Target::Tcu`.
//! - `formats`: TIFF and Zarr for `Function::tiled`. It turns on `queue`.
//! - `gpu`: the module `gpu`, which runs models and the queue's kernels on GPUs. It turns on `queue`.
//! - `mpi`: queues and tiled runs that span the ranks of an MPI job. It turns on `queue`.
//! - `text`: the module `text`, which generates text and chats with language models.
//! - `hub`: `download`, which fetches models from the Hugging Face Hub.

#![warn(missing_docs)]

mod backends;
mod binding;
mod cache;
mod compile;
mod error;
pub mod files;
mod function;
#[cfg(feature = "gpu")]
pub mod gpu;
#[cfg(feature = "hub")]
mod hub;
mod info;
mod life_cycle;
mod memory_limit;
mod model;
mod options;
mod outputs;
#[cfg(feature = "queue")]
mod parts;
mod plan;
mod precision;
#[cfg(feature = "queue")]
pub mod queue;
mod source;
mod strategy;
#[cfg(feature = "tcu")]
pub mod tcu;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "queue")]
mod tile;
mod trace;

pub use bayplan_onnx::Metadata;
pub use bayplan_tensor::{
    Element, ElementType, Number, SmallType, Strings, Tensor, TensorError, TensorView,
    TensorViewMut, Value, ValueType,
};
pub use error::{Error, ErrorKind, Result};
pub use function::{Context, Function};
pub use half::{bf16, f16};
#[cfg(feature = "hub")]
pub use hub::{download, download_interruptible};
pub use info::{Declaration, Dim, TensorInfo};
pub use model::Model;
pub use options::{Options, Target};
pub use outputs::Outputs;
#[cfg(feature = "queue")]
pub use parts::{FunctionTask, Split};
pub use plan::{BufferRole, MemoryPlan, PlannedBuffer, PlannedStep, Site, StrategyPlan};
pub use precision::Precision;
pub use strategy::Strategy;
#[cfg(feature = "queue")]
pub use tile::{
    Array, Blend, Compression, Encoding, Padding, PixelOptions, TileProgress, TiledRun, Windows,
};
pub use trace::{Profile, ProfiledCost, ProfiledKernel, ProfiledStep, Trace};
