//! An open device. wgpu reports errors on the side, or panics, and this turns them into results.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use bayplan_cache::Cache;
use bayplan_plan::Host;
use wgpu::{BufferUsages, ErrorFilter, Features};

use crate::error::describe_bytes;
use crate::shader::PipelineCache;
use crate::{Abilities, Adapter, GpuError, TensorCores, tensor_cores};

/// No adapter needs a binding's offset to be a multiple of more.
pub(crate) const BINDING_ALIGNMENT: usize = 256;

/// A device with its own memory and its one queue, which runs submissions in order.
#[derive(Clone)]
pub struct Gpu {
    opened: Arc<Opened>,
    /// Where the pipelines that are built through this handle are kept.
    cache: Option<Arc<Cache>>,
}

struct Opened {
    adapter: Adapter,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Why the device cannot be trusted any more.
    loss: Arc<OnceLock<String>>,
    pipelines: PipelineCache,
    /// What the check of the tensor cores found, once they were wanted.
    tensor_cores: OnceLock<Result<TensorCores, GpuError>>,
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self, GpuError> {
        adapter.check_process()?;
        let mut wanted = Features::SUBGROUP
            | Features::SHADER_F16
            | Features::SHADER_F64
            | Features::TIMESTAMP_QUERY
            | Features::PIPELINE_CACHE;
        let has_tensor_cores = adapter.abilities.tensor_cores.is_some();
        wanted.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, has_tensor_cores);
        let request = adapter.raw.request_device(&wgpu::DeviceDescriptor {
            required_features: wanted & adapter.raw.features(),
            required_limits: adapter.raw.limits(),
            experimental_features: experimental_features(has_tensor_cores),
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request).map_err(|cause| {
            GpuError::Unavailable(format!("the GPU `{}` cannot be opened: {cause}", adapter.name))
        })?;
        let loss = Arc::new(OnceLock::new());
        let (lost, failed) = (loss.clone(), loss.clone());
        device.set_device_lost_callback(move |_, cause| drop(lost.set(cause)));
        device.on_uncaptured_error(Arc::new(move |cause| drop(failed.set(cause.to_string()))));
        let (adapter, pipelines) = (adapter.clone(), PipelineCache::default());
        let opened =
            Opened { adapter, device, queue, loss, pipelines, tensor_cores: OnceLock::new() };
        Ok(Self { opened: Arc::new(opened), cache: None })
    }

    /// Another handle to the device, which keeps compiled pipelines in `cache`.
    pub fn with_cache(&self, cache: Option<Cache>) -> Self {
        Self { opened: self.opened.clone(), cache: cache.map(Arc::new) }
    }

    pub fn adapter(&self) -> &Adapter {
        &self.opened.adapter
    }

    /// The tensor cores, or why there are none to use. The first call compares their shaders with
    /// the plain ones on a small case, for which `host` gives the CPU's side.
    pub fn tensor_cores<H: Host + 'static>(
        &self,
        host: impl Fn() -> H,
    ) -> Result<TensorCores, GpuError> {
        if let Some(known) = self.opened.tensor_cores.get() {
            return known.clone();
        }
        match tensor_cores::check(self, host) {
            // A lack of memory may pass, and says nothing about the tensor cores.
            Err(lack @ GpuError::Resources(_)) => Err(lack),
            outcome => self.opened.tensor_cores.get_or_init(|| outcome).clone(),
        }
    }

    /// Whether both are handles to one device.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.opened, &other.opened)
    }

    /// Waits for all that has been submitted.
    pub fn finish(&self) -> Result<(), GpuError> {
        self.wait_for(None)
    }

    /// Loses the device, as a reset of the driver would. It is for tests.
    pub fn lose(&self) {
        self.opened.device.destroy();
    }

    pub(crate) fn abilities(&self) -> &Abilities {
        &self.opened.adapter.abilities
    }

    pub(crate) fn device(&self) -> &wgpu::Device {
        &self.opened.device
    }

    pub(crate) fn queue(&self) -> &wgpu::Queue {
        &self.opened.queue
    }

    pub(crate) fn cache(&self) -> Option<&Cache> {
        self.cache.as_deref()
    }

    pub(crate) fn pipelines(&self) -> &PipelineCache {
        &self.opened.pipelines
    }

    /// Gives the first error of what `work` asks of wgpu on this thread.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T, GpuError> {
        self.check_alive()?;
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let [internal, validation, memory] = filters.map(|it| self.device().push_error_scope(it));
        let outcome = work();
        // A lack of memory comes first, since it makes what follows invalid.
        let errors = [memory, validation, internal].map(|scope| pollster::block_on(scope.pop()));
        self.check_alive()?;
        let name = &self.adapter().name;
        match errors.into_iter().flatten().next() {
            None => Ok(outcome),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(GpuError::Resources(format!("the GPU `{name}` is out of memory")))
            }
            Some(cause) => Err(GpuError::Refused(format!("on the GPU `{name}`: {cause}"))),
        }
    }

    /// A buffer that shaders and copies can use, filled with zeros.
    pub(crate) fn storage(&self, bytes: usize) -> Result<wgpu::Buffer, GpuError> {
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// Its length is rounded up to whole vectors, and is never 0.
    pub(crate) fn buffer(
        &self,
        bytes: usize,
        usage: BufferUsages,
    ) -> Result<wgpu::Buffer, GpuError> {
        let (limit, size) = (self.abilities().buffer_bytes, bytes.max(1).next_multiple_of(16));
        if size > limit {
            return Err(self.over_limit("a buffer", bytes, "buffer", limit));
        }
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: size as u64,
            usage,
            mapped_at_creation: false,
        };
        self.checked(|| self.device().create_buffer(&descriptor)).map_err(|error| match error {
            GpuError::Resources(lack) => {
                GpuError::Resources(format!("{lack}: it has no room for {}", describe_bytes(bytes)))
            }
            other => other,
        })
    }

    /// Says that `subject` has more bytes than the adapter's limit of that `kind`.
    pub(crate) fn over_limit(
        &self,
        subject: &str,
        bytes: usize,
        kind: &str,
        limit: usize,
    ) -> GpuError {
        let (name, bytes, limit) =
            (&self.adapter().name, describe_bytes(bytes), describe_bytes(limit));
        GpuError::Resources(format!(
            "{subject} takes {bytes}, and the {kind} limit of the GPU `{name}` is {limit}"
        ))
    }

    /// Queues a write before the next submission. It may fill up the last word with zeros.
    pub(crate) fn write(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) {
        let (words, rest) = bytes.split_at(bytes.len() - bytes.len() % 4);
        if !words.is_empty() {
            self.queue().write_buffer(buffer, offset as u64, words);
        }
        if !rest.is_empty() {
            let mut last = [0; 4];
            last[..rest.len()].copy_from_slice(rest);
            self.queue().write_buffer(buffer, (offset + words.len()) as u64, &last);
        }
    }

    pub(crate) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device().create_command_encoder(&Default::default())
    }

    /// Submits what `record` encodes, and does not wait for it.
    pub(crate) fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex, GpuError> {
        self.submit_all([self.encode(record)?])
    }

    pub(crate) fn encode(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::CommandBuffer, GpuError> {
        self.checked(|| {
            let mut encoder = self.encoder();
            record(&mut encoder);
            encoder.finish()
        })
    }

    pub(crate) fn submit_all(
        &self,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
    ) -> Result<wgpu::SubmissionIndex, GpuError> {
        self.checked(|| self.queue().submit(commands))?.ok_or_else(|| self.lost())
    }

    /// Waits for one submission, or for all so far.
    pub(crate) fn wait_for(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
    ) -> Result<(), GpuError> {
        self.adapter().check_process()?;
        let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
        // wgpu panics if the driver reports the loss here.
        match catch_unwind(AssertUnwindSafe(|| self.device().poll(wait))) {
            Ok(Ok(_)) => self.check_alive(),
            _ => Err(self.lost()),
        }
    }

    fn check_alive(&self) -> Result<(), GpuError> {
        self.adapter().check_process()?;
        if self.opened.loss.get().is_some() { Err(self.lost()) } else { Ok(()) }
    }

    pub(crate) fn lost(&self) -> GpuError {
        let cause = self.opened.loss.get().filter(|cause| !cause.is_empty());
        GpuError::Lost(format!(
            "the GPU `{}` was lost{}\nhelp: open it again, and make anew what was on it",
            self.adapter().name,
            cause.map_or(String::new(), |cause| format!(": {cause}")),
        ))
    }
}

#[allow(unsafe_code)]
fn experimental_features(are_wanted: bool) -> wgpu::ExperimentalFeatures {
    if !are_wanted {
        return wgpu::ExperimentalFeatures::disabled();
    }
    // SAFETY: the only such feature asked for is cooperative matrices. This crate's shaders use them
    // in the shapes that the adapter lists, and load and store them only within workgroup arrays.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({})", self.adapter())
    }
}
