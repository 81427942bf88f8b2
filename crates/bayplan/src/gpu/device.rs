//! Finding and opening GPUs.

use std::fmt;
use std::num::NonZeroUsize;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use bayplan_cpu::{CpuHost, Isa};
use bayplan_gpu::{GpuBackend, GpuTensor, Layers, Settings, Tuning, Winners};
use bayplan_graph::Graph;
use bayplan_onnx::Obstacle;

use super::{AdapterKind, Tensor};
use crate::{Error, Options, Precision, Result, TensorView};

/// A GPU as one driver offers it. It prints as its name, and says so if it is only software.
#[derive(Clone)]
pub struct Adapter(bayplan_gpu::Adapter);

impl Adapter {
    /// Those of this machine, the best first. If `CUDA_VISIBLE_DEVICES` is set, NVIDIA's are only
    /// those that it lists, in its order.
    pub fn all() -> Vec<Self> {
        bayplan_gpu::Adapter::all().iter().cloned().map(Self).collect()
    }

    /// The first of [`all`](Self::all), which may be a software adapter.
    pub fn best() -> Result<Self> {
        bayplan_gpu::Adapter::best().cloned().map(Self).map_err(Error::gpu)
    }

    /// The one at a position in [`all`](Self::all), such as `1`, or the best whose name contains a
    /// text, such as `radeon`.
    pub fn find(position_or_name: &str) -> Result<Self> {
        bayplan_gpu::Adapter::find(position_or_name).cloned().map(Self).map_err(Error::gpu)
    }

    /// Opens a device with memory of its own. An adapter can open several.
    pub fn open(&self) -> Result<Gpu> {
        bayplan_gpu::Gpu::open(&self.0).map(|gpu| Gpu(gpu, None)).map_err(Error::gpu)
    }

    /// The name that the driver gives.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The maker's PCI id, such as `0x10DE` for NVIDIA.
    pub fn vendor_id(&self) -> u32 {
        self.0.vendor_id
    }

    /// Whether it is a card, a part of the processor, or software.
    pub fn kind(&self) -> AdapterKind {
        self.0.kind
    }

    /// `Vulkan`, `Metal` or `DirectX 12`.
    pub fn api(&self) -> &str {
        self.0.api
    }

    /// The driver's name and version. It may be empty.
    pub fn driver(&self) -> &str {
        &self.0.driver
    }

    /// The most bytes that a shader sees of one tensor at a time, or that one chunk of a kernel
    /// touches in one buffer.
    pub fn binding_limit(&self) -> usize {
        self.0.abilities.binding_bytes
    }

    /// The most bytes of one context's arena, or of one of the queue's allocations.
    pub fn buffer_limit(&self) -> usize {
        self.0.abilities.buffer_bytes
    }

    /// Whether shaders can use subgroups.
    pub fn has_subgroups(&self) -> bool {
        self.0.abilities.has_subgroups
    }

    /// Whether shaders can use `f16`.
    pub fn has_f16(&self) -> bool {
        self.0.abilities.has_f16
    }

    /// Whether the driver offers tensor cores in a shape that bayplan can use.
    pub fn has_tensor_cores(&self) -> bool {
        self.0.abilities.tensor_cores.is_some()
    }

    /// Whether a queue's kernels can compute with 64-bit floats on it.
    pub fn has_f64(&self) -> bool {
        self.0.abilities.has_f64
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adapter({self})")
    }
}

/// An open device. Clones are handles to the same one, and any thread can use them.
#[derive(Clone)]
pub struct Gpu(
    pub(crate) bayplan_gpu::Gpu,
    /// Where products are noted, if this is a [`Tuner`](super::Tuner)'s handle.
    pub(super) Option<Arc<Layers>>,
);

// `Options` and `Target` are these without the feature `gpu`, and must stay so with it.
impl UnwindSafe for Gpu {}
impl RefUnwindSafe for Gpu {}

impl Gpu {
    /// Opens the [best](Adapter::best) adapter.
    pub fn new() -> Result<Self> {
        Adapter::best()?.open()
    }

    /// What it was opened from.
    pub fn adapter(&self) -> Adapter {
        Adapter(self.0.adapter().clone())
    }

    /// Copies a tensor to the device.
    pub fn upload(&self, tensor: TensorView<'_>) -> Result<Tensor> {
        GpuTensor::upload(&self.0, tensor).map(Tensor).map_err(Error::gpu)
    }

    /// Waits for all the work that has been sent to it.
    pub fn wait(&self) -> Result<()> {
        self.0.finish().map_err(Error::gpu)
    }

    /// Says why the tensor cores go unused, if they do: there are none, or their result for a small
    /// case differs from the plain shaders'. Compiling makes the same check, once for each device.
    pub fn check_tensor_cores(&self) -> Result<()> {
        self.0.tensor_cores(trial_host()?).map(drop).map_err(Error::gpu)
    }

    /// `has_half_products` is what that function said of the graph as it was imported.
    pub(crate) fn compile(
        &self,
        graph: Graph,
        options: &Options,
        has_half_products: bool,
    ) -> Result<GpuBackend> {
        options.strategy.check_for_gpu()?;
        let isa = Isa::from_environment().map_err(Error::argument)?;
        let host = CpuHost::new(isa, options.thread_count()?);
        let (mut settings, cache) = (self.plain_settings(options), options.open_cache()?);
        settings.tuning = match (&self.1, &cache) {
            (Some(layers), _) => Tuning::Recording(layers.clone()),
            (None, Some(cache)) => Tuning::Tuned(Arc::new(Winners::load(cache, self.0.adapter()))),
            (None, None) => Tuning::Off,
        };
        let gpu = self.0.with_cache(cache);
        if (has_half_products || options.precision == Precision::Half)
            && let Ok(cores) = gpu.tensor_cores(trial_host()?)
        {
            settings = settings.with_tensor_cores(cores);
        }
        let backend = bayplan_gpu::compile(graph, &gpu, &settings, host);
        if options.forbids_cpu_fallback && !backend.fallbacks().is_empty() {
            let places = backend.fallbacks().to_vec();
            let cause = "it would run on the CPU, and falling back to that is disabled".to_owned();
            return Err(Error::compile(vec![Obstacle { cause, places }]));
        }
        Ok(backend)
    }

    pub(super) fn plain_settings(&self, options: &Options) -> Settings {
        Settings {
            half_weights: options.rounds_weights(),
            // A token's values are few beside the weights, and rounding them would change near ties.
            half_values: !options.carries_cache
                && options.carried.is_empty()
                && std::env::var_os("BAYPLAN_HALF_VALUES").is_none_or(|it| it != "0"),
            ..Settings::new(self.0.adapter().abilities)
        }
    }
}

/// Makes the CPU's side for the small graphs that check and time shaders.
pub(super) fn trial_host() -> Result<impl Fn() -> CpuHost> {
    let isa = Isa::from_environment().map_err(Error::argument)?;
    Ok(move || CpuHost::new(isa, NonZeroUsize::MIN))
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
