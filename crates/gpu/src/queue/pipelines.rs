//! Compiling kernels, once each.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bayplan_queue::device::{Cuboid, Interface};
use parking_lot::Mutex;
use wgpu::{BufferBindingType, ComputePipeline};

use super::arguments;
use super::grid::Group;
use super::shader::{self, Reach, Variant};
use crate::{Gpu, GpuError};

/// A program that makes new sources without end must not fill the memory with them.
const MOST_KERNELS: usize = 1024;

#[derive(Debug)]
pub(super) struct Pipelines {
    gpu: Gpu,
    kernels: Mutex<HashMap<Interface, Arc<Kernel>>>,
    copy: OnceLock<ComputePipeline>,
}

/// A source that is known to be valid.
#[derive(Debug)]
pub(super) struct Kernel {
    /// A guess from its words, on which only speed depends.
    pub has_loops: bool,
    variants: Mutex<HashMap<Variant, ComputePipeline>>,
}

impl Pipelines {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, kernels: Mutex::default(), copy: OnceLock::new() }
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Parses and validates a kernel that is new. The driver's compiler, which is slow, runs at the
    /// launch. A refusal's message follows the task's name.
    pub fn kernel(&self, interface: &Interface) -> Result<Arc<Kernel>, GpuError> {
        if let Some(kernel) = self.kernels.lock().get(interface) {
            return Ok(kernel.clone());
        }
        self.check_counts(interface)?;
        let reach = |binding| Some(Reach { binding, is_one_box: true });
        let reaches = (0..interface.accessors.len()).map(reach).collect();
        let variant = Variant { group: Group::new(&Cuboid::UNIT, interface.rank, true), reaches };
        self.kernel_module(interface, &variant)?;

        let mut words = interface.source.split(|it: char| !it.is_alphanumeric() && it != '_');
        let has_loops = words.any(|word| matches!(word, "for" | "loop" | "while"));
        let kernel = Arc::new(Kernel { has_loops, variants: Mutex::default() });
        let mut kernels = self.kernels.lock();
        if kernels.len() >= MOST_KERNELS {
            kernels.clear();
        }
        Ok(kernels.entry(interface.clone()).or_insert(kernel).clone())
    }

    pub fn variant(
        &self,
        kernel: &Kernel,
        interface: &Interface,
        variant: Variant,
    ) -> Result<ComputePipeline, GpuError> {
        let mut variants = kernel.variants.lock();
        if let Some(pipeline) = variants.get(&variant) {
            return Ok(pipeline.clone());
        }
        let data = variant.bindings(interface).into_iter().map(|accessor| accessor.writes);
        let module = self.kernel_module(interface, &variant)?;
        let pipeline = self.pipeline(
            &module,
            [true].into_iter().chain(data).chain(interface.reducers.iter().map(|_| true)),
        )?;
        variants.insert(variant, pipeline.clone());
        Ok(pipeline)
    }

    /// The shader that copies a box with many gaps.
    pub fn copy(&self) -> Result<&ComputePipeline, GpuError> {
        if let Some(pipeline) = self.copy.get() {
            return Ok(pipeline);
        }
        let module = self.gpu.checked(|| self.module(include_str!("copy.wgsl")))?;
        let pipeline = self.pipeline(&module, [false, true].into_iter())?;
        Ok(self.copy.get_or_init(|| pipeline))
    }

    fn check_counts(&self, interface: &Interface) -> Result<(), GpuError> {
        let (accesses, parameters) =
            (interface.accessors.len() + interface.reducers.len(), interface.parameters.len());
        let name = &self.gpu.adapter().name;
        // The status buffer takes one.
        let most = self.gpu.abilities().storage_bindings.saturating_sub(1);
        Err(GpuError::Refused(if accesses > most {
            format!("has {accesses} accesses, and the GPU `{name}` allows {most}")
        } else if !self.gpu.abilities().has_f64 && interface.uses_f64() {
            format!("uses `f64`, which the GPU `{name}` lacks")
        } else if !arguments::have_room(interface.parameter_words(), accesses) {
            format!(
                "has {parameters} parameters and {accesses} accesses, which are too many\n\
                 help: pass long lists in buffers"
            )
        } else {
            return Ok(());
        }))
    }

    fn kernel_module(
        &self,
        interface: &Interface,
        variant: &Variant,
    ) -> Result<wgpu::ShaderModule, GpuError> {
        let source =
            shader::source(interface, variant, self.gpu.abilities().iterations < usize::MAX);
        let mut messages = Vec::new();
        let module = self.gpu.checked(|| {
            let module = self.module(&source);
            messages = pollster::block_on(module.get_compilation_info()).messages;
            module
        });
        module.map_err(|cause| match (cause, messages.first()) {
            (GpuError::Refused(_), Some(first)) => GpuError::Refused(format!(
                "has WGSL that does not compile:\n{}\n\
                 help: it must define `{}`; what comes after line {} is generated",
                first.message.trim(),
                shader::signature(interface.rank),
                interface.source.lines().count(),
            )),
            (other, _) => other,
        })
    }

    fn module(&self, source: &str) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some("kernel"), source };
        self.gpu.device().create_shader_module(descriptor)
    }

    /// Its bindings are the uniforms, and then a buffer for each of `writes`. The layout is spelled
    /// out, since wgpu would leave out those that the user's code does not use.
    fn pipeline(
        &self,
        module: &wgpu::ShaderModule,
        writes: impl Iterator<Item = bool>,
    ) -> Result<ComputePipeline, GpuError> {
        let storage = writes.map(|writes| BufferBindingType::Storage { read_only: !writes });
        let types = [BufferBindingType::Uniform].into_iter().chain(storage);
        let entries = Vec::from_iter((0..).zip(types).map(|(binding, ty)| {
            let ty =
                wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            let visibility = wgpu::ShaderStages::COMPUTE;
            wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None }
        }));
        let device = self.gpu.device();
        self.gpu.checked(|| {
            let group = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&device.create_bind_group_layout(&group))],
                ..Default::default()
            });
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module,
                entry_point: Some(shader::ENTRY_POINT),
                compilation_options: Default::default(),
                cache: None,
            })
        })
    }
}
