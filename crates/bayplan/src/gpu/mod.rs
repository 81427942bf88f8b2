//! GPUs, through Vulkan, Metal or DirectX 12. `docs/gpu.md` is the manual.

mod device;
mod queue;

pub use bayplan_gpu::AdapterKind;
pub use device::{Adapter, Gpu};
