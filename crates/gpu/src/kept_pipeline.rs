//! What a driver has compiled for one shader, kept in the cache. Only Vulkan hands that out.

use bayplan_cache::Cache;

use crate::{Gpu, GpuError};

/// Each shader has an entry of its own, so models share entries, and those out of use are evicted.
pub(crate) struct KeptPipeline {
    entry: Cache,
    /// What the entry held.
    found: Option<Vec<u8>>,
    driver_cache: wgpu::PipelineCache,
}

impl KeptPipeline {
    /// `None` if the driver hands out nothing.
    #[allow(unsafe_code)]
    pub fn open(gpu: &Gpu, cache: &Cache, source: &str) -> Result<Option<Self>, GpuError> {
        if !gpu.device().features().contains(wgpu::Features::PIPELINE_CACHE) {
            return Ok(None);
        }
        let entry = cache.within(&("gpu pipeline", gpu.adapter().identity(), source));
        let found = entry.read(&());
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: None, data: found.as_deref(), fallback: true };
        // SAFETY: the data came from `get_data`, in `save`. Only this user can have written the file,
        // and the cache has checked its key and its checksum.
        let driver_cache =
            gpu.checked(|| unsafe { gpu.device().create_pipeline_cache(&descriptor) })?;
        Ok(Some(Self { entry, found, driver_cache }))
    }

    pub fn driver_cache(&self) -> &wgpu::PipelineCache {
        &self.driver_cache
    }

    pub fn save(self) {
        if let Some(data) =
            self.driver_cache.get_data().filter(|it| Some(it) != self.found.as_ref())
        {
            self.entry.write(&(), &data);
        }
    }
}
