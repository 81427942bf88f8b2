//! GPUs, through Vulkan, Metal or DirectX 12. `docs/gpu.md` is the manual.

mod device;

pub use bayplan_gpu::AdapterKind;
pub use device::{Adapter, Gpu};
