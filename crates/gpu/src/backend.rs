//! The kernels, storage and copies that a GPU supplies to a plan.

use std::fmt;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Origin, ValueId};
use bayplan_plan::device::{
    CopySource, CopyTarget, DeviceKernel, DevicePlace, PlacedLaunch, Submission,
};
use bayplan_plan::views::DeviceGraph;
use bayplan_plan::{Device, Host, KernelId, Planned, RunError, counts, trace};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{ElementType, Tensor, TensorView};

use crate::commands::{Binder, Commands};
use crate::computation::Computations;
use crate::device::BINDING_ALIGNMENT;
use crate::kernel::{Launch, Selector, halves};
use crate::limits::{self, MAX_ELEMENTS};
use crate::parts::{self, Misfit};
use crate::readback::Readback;
use crate::shader::Pipeline;
use crate::tensor::copy;
use crate::timing::Stopwatch;
use crate::{Gpu, GpuError, GpuTensor, Settings};

const SIZE_HELP: &str = "help: use smaller inputs, or fix their lengths when compiling, so that the CPU takes such nodes";

pub type GpuBackend = Planned<GpuDevice>;

/// Compiles a graph for `gpu`. What that cannot run goes to `host`.
pub fn compile(
    graph: Graph,
    gpu: &Gpu,
    settings: &Settings,
    host: impl Host + 'static,
) -> GpuBackend {
    let device = GpuDevice {
        gpu: gpu.clone(),
        settings: settings.clone(),
        computations: Computations::default(),
        weights: Vec::new(),
        pipelines: Vec::new(),
    };
    Planned::compile(&graph, Box::new(host), Some(device))
}

/// A GPU, with one function's kernels and weights.
pub struct GpuDevice {
    gpu: Gpu,
    settings: Settings,
    computations: Computations,
    // Empty until the device is set up.
    weights: Vec<wgpu::Buffer>,
    pipelines: Vec<Arc<Pipeline>>,
}

impl Device for GpuDevice {
    type Launch = Launch;
    type Commands = Commands;
    type Arena = wgpu::Buffer;
    type Readback = Readback;
    type Tensor = GpuTensor;
    type Fence = wgpu::SubmissionIndex;

    fn can_run(&self, graph: &Graph, value: ValueId) -> bool {
        limits::can_run(graph, &self.settings, value)
    }

    fn can_store_halves(&self, graph: &Graph, value: ValueId) -> bool {
        self.settings.half_values && halves::can_store(graph, value)
    }

    fn binding_bytes(&self) -> usize {
        self.settings.abilities.binding_bytes
    }

    fn select(&mut self, sides: DeviceGraph<'_>, value: ValueId) -> DeviceKernel {
        let selector =
            Selector { graph: sides.graph, settings: &self.settings, sides, node: value };
        self.computations.add(sides.graph, selector.select().expect("`can_run` found a kernel"))
    }

    fn constants_bytes(&self) -> usize {
        self.computations.weights.total_bytes()
    }

    fn describe(&self, kernel: KernelId, launch: Option<&Launch>) -> String {
        let description = &self.computations.all[kernel.0].description;
        match launch.filter(|launch| !launch.detail.is_empty()) {
            Some(launch) => format!("{description}, {}", launch.detail),
            None => description.clone(),
        }
    }

    /// A binding cannot be empty, and sizes like these make every offset one at which it can begin.
    fn padded(&self, bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(BINDING_ALIGNMENT)
    }

    fn check_tensor(&self, elements: usize, subject: &dyn Fn() -> String) -> Result<(), RunError> {
        if elements <= MAX_ELEMENTS {
            return Ok(());
        }
        Err(RunError::resources(format!(
            "{} has {elements} elements, and a shader counts only up to {MAX_ELEMENTS}\n{SIZE_HELP}",
            subject()
        )))
    }

    fn check_arena(&self, bytes: usize) -> Result<(), RunError> {
        let limit = self.settings.abilities.buffer_bytes;
        if bytes <= limit {
            return Ok(());
        }
        Err(self.gpu.over_limit("the arena", bytes, "buffer", limit).into())
    }

    fn prepare(
        &self,
        kernel: KernelId,
        origin: &Origin,
        sizes: &SizeValues,
    ) -> Result<(Launch, usize), RunError> {
        let (computation, limit) = (&self.computations.all[kernel.0], self.binding_bytes());
        let launch =
            (computation.launcher)(sizes).map_err(|cause| RunError::node(origin, cause))?;
        let launch = parts::fit(launch, |shader| &computation.coverages[shader], sizes, limit)
            .map_err(|Misfit { subject, bytes }| {
                let excess = self.gpu.over_limit(&subject, bytes, "binding", limit);
                RunError::resources(format!(
                    "{origin}: {excess}. This step cannot take it in parts\n{SIZE_HELP}"
                ))
            })?;
        let (iterations, limit) = (limits::iterations(&launch), self.settings.abilities.iterations);
        if iterations > limit {
            let name = &self.gpu.adapter().name;
            return Err(RunError::resources(format!(
                "{origin}: a thread would loop about {iterations} times, and `{name}` stops it \
                 after {limit}"
            )));
        }
        let scratch_bytes = launch.scratch_bytes;
        Ok((launch, scratch_bytes))
    }

    fn set_up(&mut self) -> Result<(), RunError> {
        let (gpu, recipes) = (&self.gpu, take(&mut self.computations.recipes));
        self.computations.pipelines.clear();
        self.pipelines = trace::phase("build pipelines", || gpu.pipelines().get(gpu, &recipes))?;
        let weights = take(&mut self.computations.weights);
        self.weights = trace::phase("upload weights", || weights.upload(gpu))?;
        Ok(())
    }

    fn new_arena(
        &self,
        bytes: usize,
        old: Option<(&wgpu::Buffer, usize)>,
    ) -> Result<wgpu::Buffer, RunError> {
        // Work in flight would keep an arena alive that has been dropped.
        self.gpu.finish()?;
        let arena = self.gpu.storage(bytes)?;
        if let Some((old, kept)) = old {
            self.gpu.submit(|encoder| copy(encoder, (old, 0), (&arena, 0), kept))?;
            counts::note(|it| it.submissions += 1);
        }
        Ok(arena)
    }

    fn new_readback(&self, bytes: usize) -> Result<Readback, RunError> {
        Ok(Readback::new(&self.gpu, bytes)?)
    }

    fn new_tensor(&self, element: ElementType, shape: Dims) -> Result<GpuTensor, RunError> {
        Ok(GpuTensor::unfilled(&self.gpu, element, shape)?)
    }

    fn upload(&self, view: TensorView<'_>) -> Result<GpuTensor, RunError> {
        Ok(GpuTensor::upload(&self.gpu, view)?)
    }

    fn download(&self, tensor: &GpuTensor) -> Result<Tensor, RunError> {
        tensor.download()
    }

    fn bind(
        &self,
        arena: &wgpu::Buffer,
        launches: &[PlacedLaunch<'_, Self>],
        old: Option<Commands>,
    ) -> Result<Commands, RunError> {
        let Self { gpu, computations, weights, pipelines, .. } = self;
        let (computations, limit) = (&computations.all[..], self.binding_bytes());
        let binder = Binder { gpu, computations, pipelines, weights, arena, limit };
        Ok(binder.bind(launches, old)?)
    }

    fn submit(
        &self,
        Submission { arena, uploads, commands, downloads }: Submission<'_, Self>,
    ) -> Result<(wgpu::SubmissionIndex, Vec<Range<Instant>>), RunError> {
        let gpu = &self.gpu;
        let uploads = trace::phase("upload", || encode_uploads(gpu, arena, uploads))?;
        let stopwatch = Stopwatch::start(gpu, commands.launch_count())?;
        let launches = match &stopwatch {
            Some(stopwatch) => stopwatch.encode(gpu, commands)?,
            None => commands.take_encoded(gpu)?,
        };
        let downloads = encode_downloads(gpu, arena, downloads)?;
        let fence = gpu.submit_all(uploads.into_iter().chain([launches, downloads]))?;
        counts::note(|it| {
            it.submissions += 1;
            it.dispatches += commands.dispatch_count() as u64;
        });
        commands.encode_ahead(gpu)?;
        let times = stopwatch.map(|stopwatch| stopwatch.read(gpu, fence.clone())).transpose()?;
        Ok((fence, times.unwrap_or_default()))
    }

    fn wait(&self, fence: wgpu::SubmissionIndex) -> Result<(), RunError> {
        Ok(self.gpu.wait_for(Some(fence))?)
    }

    fn read_back(
        &self,
        readback: &Readback,
        fence: wgpu::SubmissionIndex,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<(), RunError> {
        Ok(readback.read(&self.gpu, fence, read)?)
    }

    fn tear_down(&mut self) {
        (self.weights, self.pipelines) = Default::default();
        // wgpu frees memory only when it next looks at the device. A lost one holds none.
        let _ = self.gpu.finish();
    }
}

/// Queues the writes from the host, and returns the commands for the copies on the device, if any.
fn encode_uploads(
    gpu: &Gpu,
    arena: &wgpu::Buffer,
    uploads: Vec<(CopySource<'_, GpuDevice>, Range<usize>)>,
) -> Result<Option<wgpu::CommandBuffer>, GpuError> {
    gpu.checked(|| {
        let mut encoder = None;
        for (source, to) in uploads {
            match source {
                CopySource::Host(bytes) => {
                    gpu.write(arena, to.start, bytes);
                    counts::note(|it| it.uploaded_bytes += bytes.len() as u64);
                }
                CopySource::Tensor(tensor) => {
                    let encoder = encoder.get_or_insert_with(|| gpu.encoder());
                    copy(encoder, (&tensor.buffer, 0), (arena, to.start), to.len());
                }
            }
        }
        encoder.map(wgpu::CommandEncoder::finish)
    })
}

fn encode_downloads(
    gpu: &Gpu,
    arena: &wgpu::Buffer,
    downloads: Vec<(DevicePlace<'_, GpuDevice>, usize, CopyTarget<'_, GpuDevice>)>,
) -> Result<wgpu::CommandBuffer, GpuError> {
    gpu.encode(|encoder| {
        for (source, bytes, target) in downloads {
            let from = match source {
                DevicePlace::Arena(range) => (arena, range.start),
                DevicePlace::Cache(tensor) => (&tensor.buffer, 0),
            };
            let to = match target {
                CopyTarget::Readback(readback, offset) => {
                    counts::note(|it| it.downloaded_bytes += bytes as u64);
                    (readback.buffer(), offset)
                }
                CopyTarget::Tensor(tensor) => (&tensor.buffer, 0),
            };
            copy(encoder, from, to, bytes);
        }
    })
}

impl fmt::Debug for GpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuDevice({})", self.gpu.adapter())
    }
}
