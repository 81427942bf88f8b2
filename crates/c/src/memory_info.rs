//! `OrtMemoryInfo`, which says where memory is.
//!
//! A GPU's can be described, since programs do that before they know what they have.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use crate::boundary::{New, Object, Out, Tagged};
use crate::status::{Result, Status};

const DEVICE_CPU: i32 = 0;
const DEVICE_GPU: i32 = 1;
const DEVICE_NPU: i32 = 3;
const DEVICE_MEMORY_DEFAULT: i32 = 0;
const HOST_ACCESSIBLE: i32 = 5;
const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const MICROSOFT: u32 = 0x1414;

#[derive(Clone, PartialEq)]
pub struct MemoryInfo {
    name: Cow<'static, CStr>,
    allocator_type: i32,
    memory_type: i32,
    device_type: i32,
    device_memory_type: i32,
    device_id: i32,
    vendor_id: u32,
}

impl Object for MemoryInfo {
    const NAME: &str = "OrtMemoryInfo";
}

pub static CPU: Tagged<MemoryInfo> = Tagged::new(MemoryInfo::cpu(0, 0));

impl MemoryInfo {
    const fn cpu(allocator_type: i32, memory_type: i32) -> Self {
        Self {
            name: Cow::Borrowed(c"Cpu"),
            allocator_type,
            memory_type,
            device_type: DEVICE_CPU,
            device_memory_type: DEVICE_MEMORY_DEFAULT,
            device_id: 0,
            vendor_id: 0,
        }
    }

    /// Whether the CPU can address it.
    pub fn is_cpu(&self) -> bool {
        self.device_type == DEVICE_CPU || self.device_memory_type == HOST_ACCESSIBLE
    }

    pub fn require_cpu(&self) -> Result {
        let refusal = || Status::argument(format!("the memory {:?} is not the CPU's", self.name));
        self.is_cpu().then_some(()).ok_or_else(refusal)
    }
}

pub fn create(
    name: &CStr,
    allocator_type: i32,
    device_id: i32,
    memory_type: i32,
    out: New<MemoryInfo>,
) -> Result {
    let (device_type, device_memory_type, vendor_id) = match name.to_bytes() {
        b"Cpu" => return create_for_cpu(allocator_type, memory_type, out),
        b"Cuda" => (DEVICE_GPU, DEVICE_MEMORY_DEFAULT, NVIDIA),
        b"CudaPinned" => (DEVICE_GPU, HOST_ACCESSIBLE, NVIDIA),
        b"Hip" => (DEVICE_GPU, DEVICE_MEMORY_DEFAULT, AMD),
        b"HipPinned" => (DEVICE_GPU, HOST_ACCESSIBLE, AMD),
        b"OpenVINO_GPU" => (DEVICE_GPU, DEVICE_MEMORY_DEFAULT, INTEL),
        b"OpenVINO_RT_NPU" => (DEVICE_NPU, DEVICE_MEMORY_DEFAULT, INTEL),
        b"DML" => (DEVICE_GPU, DEVICE_MEMORY_DEFAULT, MICROSOFT),
        b"WebGPU_Buf" | b"WebGPU_Buffer" | b"WebNN_Ten" | b"WebNN_Tensor" => {
            (DEVICE_GPU, DEVICE_MEMORY_DEFAULT, 0)
        }
        _ => return Err(Status::argument(format!("there is no kind of memory {name:?}"))),
    };
    out.give(MemoryInfo {
        name: name.to_owned().into(),
        allocator_type,
        memory_type,
        device_type,
        device_memory_type,
        device_id,
        vendor_id,
    })
}

#[expect(clippy::too_many_arguments, reason = "the header has them")]
pub fn create_for_device(
    name: &CStr,
    device_type: i32,
    vendor_id: u32,
    device_id: i32,
    device_memory_type: i32,
    _alignment: usize,
    allocator_type: i32,
    out: New<MemoryInfo>,
) -> Result {
    out.give(MemoryInfo {
        name: name.to_owned().into(),
        allocator_type,
        memory_type: 0,
        device_type,
        device_memory_type,
        device_id,
        vendor_id,
    })
}

pub fn create_for_cpu(allocator_type: i32, memory_type: i32, out: New<MemoryInfo>) -> Result {
    out.give(MemoryInfo::cpu(allocator_type, memory_type))
}

pub fn compare(first: &MemoryInfo, second: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(if first == second { 0 } else { -1 })
}

pub fn name(info: &MemoryInfo, out: Out<*const c_char>) -> Result {
    out.set(info.name.as_ptr())
}

pub fn device_id(info: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(info.device_id)
}

pub fn memory_type(info: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(info.memory_type)
}

pub fn allocator_type(info: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(info.allocator_type)
}

pub fn device_type(info: &MemoryInfo, out: Out<i32>) {
    out.put(info.device_type);
}

pub fn device_memory_type(info: &MemoryInfo) -> i32 {
    info.device_memory_type
}

pub fn vendor_id(info: &MemoryInfo) -> u32 {
    info.vendor_id
}
