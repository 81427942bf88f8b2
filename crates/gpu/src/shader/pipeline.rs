//! Compiles shaders, each once for a device.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Recipe;
use super::given::Fields;
use crate::kept_pipeline::KeptPipeline;
use crate::{Gpu, GpuError};

/// Every adapter can dispatch so many groups along an axis. The rest go along the next.
pub(crate) const GROUPS_ACROSS: usize = 1 << 15;

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub fields: Fields,
}

/// A device keeps its pipelines, since most of the next model's are the same.
#[derive(Debug, Default)]
pub(crate) struct PipelineCache(Mutex<HashMap<Recipe, Arc<Pipeline>>>);

impl PipelineCache {
    /// In the order of `recipes`. A driver takes tens of milliseconds for each, so threads share them.
    pub fn get(&self, gpu: &Gpu, recipes: &[Recipe]) -> Result<Vec<Arc<Pipeline>>, GpuError> {
        let mut known = self.0.lock();
        let missing: HashSet<_> = recipes.iter().filter(|it| !known.contains_key(*it)).collect();
        let build = |recipe: &Recipe| Ok((recipe.clone(), Arc::new(Pipeline::build(gpu, recipe)?)));
        let pool = rayon::ThreadPoolBuilder::new().build();
        let pool =
            pool.map_err(|it| GpuError::Resources(format!("could not start a thread: {it}")))?;
        let built: Result<Vec<_>, GpuError> =
            pool.install(|| missing.into_par_iter().map(build).collect());
        known.extend(built?);
        Ok(recipes.iter().map(|recipe| known[recipe].clone()).collect())
    }
}

impl Pipeline {
    fn build(gpu: &Gpu, recipe: &Recipe) -> Result<Self, GpuError> {
        let (device, (source, fields)) = (gpu.device(), recipe.expand());
        let storage = recipe
            .read_only
            .iter()
            .map(|&read_only| wgpu::BufferBindingType::Storage { read_only });
        let types = [wgpu::BufferBindingType::Uniform].into_iter().chain(storage);
        let entries = types.zip(0..).map(|(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        });
        let entries = &entries.collect::<Vec<_>>();
        let kept =
            gpu.cache().map(|cache| KeptPipeline::open(gpu, cache, &source)).transpose()?.flatten();
        let module = module(gpu, source)?;
        let pipeline = gpu.checked(|| {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries,
            });
            let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                    bind_group_layouts: &[Some(&layout)],
                    ..Default::default()
                })),
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: kept.as_ref().map(KeptPipeline::driver_cache),
            });
            Self { raw, layout, fields }
        })?;
        kept.into_iter().for_each(KeptPipeline::save);
        Ok(pipeline)
    }
}

/// Without the checks that wgpu adds for shaders from strangers, which hinder a product's inner loop.
#[allow(unsafe_code)]
fn module(gpu: &Gpu, source: String) -> Result<wgpu::ShaderModule, GpuError> {
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
    let (checks, mut faults) = (wgpu::ShaderRuntimeChecks::unchecked(), String::new());
    let module = gpu.checked(|| {
        // SAFETY: only this crate's kernels get here. Their loops are counted, and their indices and
        // divisors come from the shapes that size their bindings, or were checked on the host.
        let module = unsafe { gpu.device().create_shader_module_trusted(descriptor, checks) };
        let info = pollster::block_on(module.get_compilation_info());
        faults.extend(info.messages.into_iter().map(|it| it.message));
        module
    });
    // wgpu's error says only that there is a fault in the text.
    module.map_err(|error| match error {
        GpuError::Refused(refusal) => GpuError::Refused(refusal + &faults),
        other => other,
    })
}
