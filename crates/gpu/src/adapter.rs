//! The adapters of this machine, and what each can do.

use std::fmt;
use std::sync::LazyLock;

use crate::{GpuError, TensorCores, visible_devices};

/// Some drivers take an offset into a binding for a signed number of 32 bits.
const MOST_BOUND_BYTES: u64 = 1 << 31;

/// What an adapter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A virtual machine's GPU, or one whose driver does not say.
    Other,
    /// No GPU at all: the driver runs shaders on the CPU. It is for testing, and is slow.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Other => "other",
            Self::Software => "software",
        })
    }
}

/// What kernels may count on. Tests lower it, to take the paths of smaller GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub kind: AdapterKind,
    /// What the driver offers. [`Gpu::tensor_cores`](crate::Gpu::tensor_cores) checks that it works.
    pub tensor_cores: Option<TensorCores>,
    pub has_subgroups: bool,
    pub has_f16: bool,
    pub has_f64: bool,
    /// Whether long shaders cost more to compile than they can gain.
    pub is_software: bool,
    /// The most bytes that a shader can see through one binding.
    pub binding_bytes: usize,
    pub buffer_bytes: usize,
    pub storage_bindings: usize,
    pub workgroup_bytes: usize,
    pub workgroup_threads: usize,
    /// How many loop iterations one invocation may take in all.
    pub iterations: usize,
}

#[cfg(test)]
impl Abilities {
    pub(crate) fn of_a_large_card() -> Self {
        Self {
            kind: AdapterKind::Discrete,
            tensor_cores: Some(TensorCores { side: 16, threads: 32 }),
            has_subgroups: true,
            has_f16: true,
            has_f64: true,
            is_software: false,
            binding_bytes: 1 << 31,
            buffer_bytes: 1 << 31,
            storage_bindings: 64,
            workgroup_bytes: 48 << 10,
            workgroup_threads: 1024,
            iterations: usize::MAX,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
    pub name: String,
    pub vendor_id: u32,
    pub kind: AdapterKind,
    /// `Vulkan`, `Metal` or `DirectX 12`.
    pub api: &'static str,
    pub driver: String,
    pub abilities: Abilities,
    /// The process that loaded the driver.
    process: u32,
}

impl Adapter {
    /// The best comes first. Drivers are slow to load, so they are asked once.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
            let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
            descriptor.flags = wgpu::InstanceFlags::empty();
            let instance = wgpu::Instance::new(descriptor.with_env());
            let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
            let mut all: Vec<_> =
                visible_devices::retain(found).into_iter().map(Adapter::new).collect();
            // The kinds are declared from the best to the worst.
            all.sort_by_key(|adapter| adapter.kind as u8);
            all
        });
        &ALL
    }

    pub fn best() -> Result<&'static Self, GpuError> {
        Self::all().first().ok_or_else(|| {
            GpuError::Unavailable(
                "no GPU adapter was found\n\
                 help: install a Vulkan, Metal or DirectX 12 driver; to test without a GPU, Debian \
                 and Ubuntu have a software one in `mesa-vulkan-drivers` and `libvulkan1`"
                    .to_owned(),
            )
        })
    }

    /// By its position in [`all`](Self::all), or else the best whose name contains `wanted`, in any
    /// letter case.
    pub fn find(wanted: &str) -> Result<&'static Self, GpuError> {
        Self::best()?;
        let (all, part) = (Self::all(), wanted.trim().to_lowercase());
        let named = || all.iter().find(|adapter| adapter.name.to_lowercase().contains(&part));
        // A number of one or two digits is no card's name, though it is a part of many.
        let found = match part.parse::<usize>() {
            Ok(position @ ..100) => all.get(position),
            _ => named(),
        };
        found.ok_or_else(|| {
            let lines = all.iter().enumerate().map(|(at, adapter)| format!("\n  {at}: {adapter}"));
            let lines: String = lines.collect();
            GpuError::Unavailable(format!("there is no GPU adapter `{wanted}`; there are:{lines}"))
        })
    }

    /// The model of GPU and its driver's version, for the keys of what is kept on disk.
    pub(crate) fn identity(&self) -> String {
        let (Self { name, api, driver, vendor_id, .. }, device) =
            (self, self.raw.get_info().device);
        format!("{name} ({vendor_id:x}:{device:x}), {api}, {driver}")
    }

    /// A driver's threads and its link to the card stay behind in a fork, and calls would hang.
    pub(crate) fn check_process(&self) -> Result<(), GpuError> {
        if self.process == std::process::id() {
            return Ok(());
        }
        Err(GpuError::Unavailable(
            "the GPU's driver was loaded before this process was forked\n\
             help: spawn the process, or use the GPU only after the fork"
                .to_owned(),
        ))
    }

    fn new(raw: wgpu::Adapter) -> Self {
        let (info, limits, features) = (raw.get_info(), raw.limits(), raw.features());
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
        };
        let tensor_cores = TensorCores::of(&raw);
        Self {
            raw,
            vendor_id: info.vendor,
            kind,
            api: match info.backend {
                wgpu::Backend::Metal => "Metal",
                wgpu::Backend::Dx12 => "DirectX 12",
                _ => "Vulkan",
            },
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            abilities: Abilities {
                kind,
                tensor_cores,
                has_subgroups: features.contains(wgpu::Features::SUBGROUP),
                has_f16: features.contains(wgpu::Features::SHADER_F16),
                has_f64: features.contains(wgpu::Features::SHADER_F64),
                is_software: info.device_type == wgpu::DeviceType::Cpu,
                binding_bytes: binding_bytes.min(MOST_BOUND_BYTES) as usize / 16 * 16,
                buffer_bytes: limits.max_buffer_size.try_into().unwrap_or(usize::MAX),
                storage_bindings: limits.max_storage_buffers_per_shader_stage as usize,
                workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
                workgroup_threads: (limits.max_compute_invocations_per_workgroup)
                    .min(limits.max_compute_workgroup_size_x)
                    as usize,
                // Lavapipe leaves its loops after so many, and says nothing.
                iterations: if info.driver == "llvmpipe" { 65_535 } else { usize::MAX },
            },
            name: info.name,
            process: std::process::id(),
        }
    }
}

/// The name, and whether it is no real GPU.
impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            AdapterKind::Software => write!(f, "{}, a software adapter", self.name),
            _ => f.write_str(&self.name),
        }
    }
}
