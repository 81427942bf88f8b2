//! GPUs, through Vulkan, Metal or DirectX 12. `docs/gpu.md` is the manual.
//!
//! A function for [`Target::Gpu`](crate::Target::Gpu) is called like any other.
//! [`Function::run_resident`](crate::Function::run_resident) leaves its outputs on the device.
//!
//! ```no_run
//! use bayplan::gpu::Gpu;
//! use bayplan::{Model, Options, Target, TensorView};
//!
//! let gpu = Gpu::new()?;
//! let options = Options::new().target(Target::Gpu(gpu.clone()));
//! let function = Model::load("examples/digits/digits.onnx")?.compile(&options)?;
//!
//! let image = gpu.upload(TensorView::new(&[1, 1, 8, 8], &[1.0_f32; 64])?)?;
//! let outputs = function.run_resident(&mut function.context(), [("image", &image)])?;
//! let probabilities = outputs["probabilities"].download()?;
//! # Ok::<(), bayplan::Error>(())
//! ```

mod device;
mod queue;
mod tensor;
mod tuner;

pub use bayplan_gpu::{AdapterKind, TunedLayer};
pub use device::{Adapter, Gpu};
pub use tensor::{Input, Tensor};
pub use tuner::Tuner;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/gpu.md")]
struct Manual;
