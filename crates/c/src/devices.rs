//! Execution providers and their devices. There is one of each: the CPU.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{from_ref, null};
use std::sync::LazyLock;

use crate::allocator::Allocator;
use crate::boundary::{Array, ArrayMut, Count, Handle, Object, Out, Tagged};
use crate::environment::Environment;
use crate::key_values::KeyValues;
use crate::memory_info::{CPU, MemoryInfo};
use crate::session_options::SessionOptions;
use crate::status::{Result, Status};

const PROVIDER: &CStr = c"CPUExecutionProvider";

pub struct ProviderDevice;

pub struct HardwareDevice;

impl Object for ProviderDevice {
    const NAME: &str = "OrtEpDevice";
}

impl Object for HardwareDevice {
    const NAME: &str = "OrtHardwareDevice";
}

pub static DEVICE: Tagged<ProviderDevice> = Tagged::new(ProviderDevice);
static DEVICES: [&Tagged<ProviderDevice>; 1] = [&DEVICE];
static HARDWARE: Tagged<HardwareDevice> = Tagged::new(HardwareDevice);
static NO_PAIRS: LazyLock<Tagged<KeyValues>> = LazyLock::new(|| Tagged::new(KeyValues::default()));

pub fn providers(names: Out<*mut c_void>, count: Out<i32>) -> Result {
    names.put(Allocator::default().array([PROVIDER.as_ptr()].into_iter())?.leak());
    count.set(1)
}

pub fn release_providers(names: *mut c_void) -> Result {
    crate::allocator::free(Allocator::default(), names)
}

pub fn append_by_name(_: &SessionOptions, name: &CStr) -> Result {
    if name == PROVIDER || name == c"CPU" {
        return Ok(());
    }
    Err(Status::argument(format!("there is no provider {name:?}: expected {PROVIDER:?}")))
}

pub fn append_by_device(
    _: &SessionOptions,
    _: &Environment,
    devices: Array<Handle<ProviderDevice>>,
    count: Count,
) -> Result {
    if count.get() == 0 {
        return Err(Status::argument("no device is given"));
    }
    devices.of(count)?.iter().try_for_each(|device| device.get().map(drop))
}

pub fn list(
    _: &Environment,
    devices: Out<*const &Tagged<ProviderDevice>>,
    count: Out<usize>,
) -> Result {
    devices.put(DEVICES.as_ptr());
    count.set(DEVICES.len())
}

pub fn provider_name(_: &ProviderDevice) -> *const c_char {
    PROVIDER.as_ptr()
}

pub fn provider_vendor(_: &ProviderDevice) -> *const c_char {
    c"bayplan".as_ptr()
}

pub fn no_pairs<T: Object>(_: &T) -> *const Tagged<KeyValues> {
    NO_PAIRS.lend()
}

pub fn hardware(_: &ProviderDevice) -> *const Tagged<HardwareDevice> {
    from_ref(&HARDWARE)
}

/// Only a device that is not the host has memory of a type other than 0, the default.
pub fn memory_info(_: &ProviderDevice, memory_type: i32) -> *const Tagged<MemoryInfo> {
    if memory_type == 0 { CPU.lend() } else { null() }
}

pub fn hardware_count(_: &Environment, out: Out<usize>) -> Result {
    out.set(1)
}

pub fn list_hardware(
    _: &Environment,
    devices: ArrayMut<*const Tagged<HardwareDevice>>,
    room: Count,
) -> Result {
    if room.get() == 0 {
        return Err(Status::argument("there is one device, and no room for it"));
    }
    devices.fill(room, [HARDWARE.lend()])
}

/// `OrtHardwareDeviceType_CPU`.
pub fn hardware_type(_: &HardwareDevice) -> i32 {
    0
}

/// The processor's maker and model are not looked up, and 0 stands for unknown.
pub fn hardware_id(_: &HardwareDevice) -> u32 {
    0
}

pub fn hardware_vendor(_: &HardwareDevice) -> *const c_char {
    c"".as_ptr()
}
