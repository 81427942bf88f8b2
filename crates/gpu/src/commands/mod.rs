//! The launches of one submission, bound to one context's memory and ready to be encoded.

mod uniforms;

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use bayplan_plan::device::{DevicePlace, PlacedLaunch};
use bayplan_plan::{KernelId, counts};

use self::uniforms::{Blocks, Uniforms};
use crate::computation::{Computation, Resource};
use crate::kernel::{Dispatch, Launch};
use crate::shader::{GROUPS_ACROSS, Pipeline};
use crate::{Gpu, GpuDevice, GpuError};

#[derive(Debug)]
pub struct Commands {
    launches: Vec<BoundLaunch>,
    uniforms: Uniforms,
    /// All the dispatches, encoded for the next run.
    encoded: Option<wgpu::CommandBuffer>,
    has_run: bool,
}

#[derive(Debug)]
struct BoundLaunch {
    kernel: KernelId,
    /// The operands, and then the result.
    places: Vec<Place>,
    scratch: Range<usize>,
    /// Also those without groups, which later lengths may give some.
    dispatches: Vec<BoundDispatch>,
}

#[derive(Debug)]
enum Place {
    Arena(Range<usize>),
    Cache(wgpu::Buffer),
}

#[derive(Debug)]
struct BoundDispatch {
    shader: usize,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    /// Its words among the uniforms.
    given: Range<usize>,
    groups: usize,
    starts: Vec<(usize, usize)>,
}

/// What launches are bound with.
#[derive(Clone, Copy)]
pub(crate) struct Binder<'a> {
    pub gpu: &'a Gpu,
    pub computations: &'a [Computation],
    pub pipelines: &'a [Arc<Pipeline>],
    pub weights: &'a [wgpu::Buffer],
    pub arena: &'a wgpu::Buffer,
    /// The most bytes of a binding.
    pub limit: usize,
}

type Placed<'a> = PlacedLaunch<'a, GpuDevice>;

impl Binder<'_> {
    /// Keeps the bind groups of `old` if the launches differ only in what they are given.
    pub fn bind(
        self,
        launches: &[Placed<'_>],
        old: Option<Commands>,
    ) -> Result<Commands, GpuError> {
        match old.and_then(|old| Some((self.new_words(&old, launches)?, old))) {
            Some((words, old)) => old.updated(self.gpu, launches, words),
            None => self.bind_anew(launches),
        }
    }

    fn new_words(self, old: &Commands, launches: &[Placed<'_>]) -> Option<Vec<u32>> {
        let pairs = || old.launches.iter().zip(launches);
        if old.launches.len() != launches.len() || !pairs().all(|(old, new)| old.serves(new)) {
            return None;
        }
        old.uniforms.with_blocks(pairs().flat_map(|(old, new)| {
            old.dispatches.iter().zip(&new.launch.dispatches).map(move |(bound, dispatch)| {
                (bound.given.clone(), new.is_new.then(|| self.block(new, dispatch).1))
            })
        }))
    }

    fn bind_anew(self, launches: &[Placed<'_>]) -> Result<Commands, GpuError> {
        let (mut blocks, mut places) = (Blocks::default(), Vec::new());
        for placed in launches {
            for dispatch in &placed.launch.dispatches {
                let (pipeline, block) = self.block(placed, dispatch);
                places.push(blocks.place(pipeline, block));
            }
        }
        let (uniforms, mut places) = (blocks.upload(self.gpu)?, places.into_iter());
        let bind = |placed: &Placed<'_>| BoundLaunch {
            kernel: placed.kernel,
            places: placed.operands.iter().chain([&placed.result]).map(Place::of).collect(),
            scratch: placed.scratch.clone(),
            dispatches: (placed.launch.dispatches.iter().zip(&mut places))
                .map(|(dispatch, given)| self.bind_dispatch(placed, dispatch, &uniforms, given))
                .collect(),
        };
        let launches = self.gpu.checked(|| launches.iter().map(bind).collect())?;
        Ok(Commands { launches, uniforms, encoded: None, has_run: false })
    }

    /// The position of the dispatch's pipeline, and the words that it is given.
    fn block(self, placed: &Placed<'_>, dispatch: &Dispatch) -> (usize, Vec<u32>) {
        let (pipeline, _) = self.computations[placed.kernel.0].shaders[dispatch.shader];
        let fields = &self.pipelines[pipeline].fields;
        let mut words = vec![0; fields.bytes() / size_of::<u32>()];
        fields.fill(&dispatch.given, &mut words);
        (pipeline, words)
    }

    fn bind_dispatch(
        self,
        placed: &Placed<'_>,
        &Dispatch { shader, groups, ref starts, .. }: &Dispatch,
        uniforms: &Uniforms,
        given: Range<usize>,
    ) -> BoundDispatch {
        let (pipeline, resources) = &self.computations[placed.kernel.0].shaders[shader];
        let pipeline = &self.pipelines[*pipeline];
        let stored = resources.iter().enumerate().map(|(position, resource)| {
            let (buffer, bytes) = match *resource {
                Resource::Weights(position) => all_of(&self.weights[position]),
                Resource::Operand(position) => memory(self.arena, &placed.operands[position]),
                Resource::Result => memory(self.arena, &placed.result),
                Resource::Scratch => (self.arena, placed.scratch.clone()),
            };
            let skipped = starts.iter().find(|(own, _)| *own == position).map_or(0, |it| it.1);
            // The room that a cache has ahead may pass the limit too.
            let start = bytes.start + skipped;
            part_of(buffer, &(start..bytes.end.min(start + self.limit)))
        });
        let own = given.start * size_of::<u32>()..given.end * size_of::<u32>();
        let entries = [part_of(&uniforms.buffer, &own)].into_iter().chain(stored).zip(0..);
        let entries = entries.map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource });
        let bindings = self.gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries: &entries.collect::<Vec<_>>(),
        });
        counts::note(|it| it.bind_groups += 1);
        let (pipeline, starts) = (pipeline.raw.clone(), starts.clone());
        BoundDispatch { shader, pipeline, bindings, given, groups, starts }
    }
}

impl BoundLaunch {
    /// Whether `new` has the same shaders on the same memory.
    fn serves(&self, new: &Placed<'_>) -> bool {
        let Launch { dispatches, .. } = new.launch;
        let places = new.operands.iter().chain([&new.result]);
        (self.kernel, &self.scratch) == (new.kernel, &new.scratch)
            && self.places.iter().zip(places).all(|(own, other)| own.is(other))
            && (self.dispatches.iter().map(|it| (it.shader, &it.starts)))
                .eq(dispatches.iter().map(|it| (it.shader, &it.starts)))
    }
}

impl Place {
    fn of(place: &DevicePlace<'_, GpuDevice>) -> Self {
        match place {
            DevicePlace::Arena(bytes) => Self::Arena(bytes.clone()),
            DevicePlace::Cache(tensor) => Self::Cache(tensor.buffer.clone()),
        }
    }

    fn is(&self, other: &DevicePlace<'_, GpuDevice>) -> bool {
        match (self, other) {
            (Self::Arena(own), DevicePlace::Arena(other)) => own == other,
            (Self::Cache(own), DevicePlace::Cache(other)) => *own == other.buffer,
            _ => false,
        }
    }
}

impl Commands {
    fn updated(
        mut self,
        gpu: &Gpu,
        launches: &[Placed<'_>],
        words: Vec<u32>,
    ) -> Result<Self, GpuError> {
        let own = self.launches.iter_mut().flat_map(|launch| &mut launch.dispatches);
        for (bound, new) in own.zip(launches.iter().flat_map(|it| &it.launch.dispatches)) {
            if std::mem::replace(&mut bound.groups, new.groups) != new.groups {
                self.encoded = None;
            }
        }
        self.uniforms.write(gpu, words).map(|()| self)
    }

    pub(crate) fn launch_count(&self) -> usize {
        self.launches.len()
    }

    pub(crate) fn dispatch_count(&self) -> usize {
        self.dispatches(0..self.launch_count()).count()
    }

    /// All the dispatches, ready to be submitted.
    pub(crate) fn take_encoded(&mut self, gpu: &Gpu) -> Result<wgpu::CommandBuffer, GpuError> {
        self.encoded.take().map_or_else(|| self.encode(gpu), Ok)
    }

    /// wgpu cannot submit commands twice, so this encodes the next run's while the GPU is busy. It
    /// does so from the second run on, since many shapes come only once.
    pub(crate) fn encode_ahead(&mut self, gpu: &Gpu) -> Result<(), GpuError> {
        if std::mem::replace(&mut self.has_run, true) && self.encoded.is_none() {
            self.encoded = Some(self.encode(gpu)?);
        }
        Ok(())
    }

    fn encode(&self, gpu: &Gpu) -> Result<wgpu::CommandBuffer, GpuError> {
        gpu.encode(|encoder| {
            let pass = &mut encoder.begin_compute_pass(&Default::default());
            self.dispatch(0..self.launch_count(), pass);
        })
    }

    /// wgpu puts a barrier between any two dispatches, since all write to the arena.
    pub(crate) fn dispatch(&self, launches: Range<usize>, pass: &mut wgpu::ComputePass<'_>) {
        for BoundDispatch { pipeline, bindings, groups, .. } in self.dispatches(launches) {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bindings, &[]);
            pass.dispatch_workgroups(
                GROUPS_ACROSS.min(*groups) as u32,
                groups.div_ceil(GROUPS_ACROSS) as u32,
                1,
            );
        }
    }

    fn dispatches(&self, launches: Range<usize>) -> impl Iterator<Item = &BoundDispatch> {
        self.launches[launches].iter().flat_map(|it| &it.dispatches).filter(|it| it.groups > 0)
    }
}

fn memory<'a>(
    arena: &'a wgpu::Buffer,
    place: &DevicePlace<'a, GpuDevice>,
) -> (&'a wgpu::Buffer, Range<usize>) {
    match place {
        DevicePlace::Arena(bytes) => (arena, bytes.clone()),
        DevicePlace::Cache(tensor) => all_of(&tensor.buffer),
    }
}

fn all_of(buffer: &wgpu::Buffer) -> (&wgpu::Buffer, Range<usize>) {
    (buffer, 0..buffer.size() as usize)
}

fn part_of<'a>(buffer: &'a wgpu::Buffer, bytes: &Range<usize>) -> wgpu::BindingResource<'a> {
    let (offset, size) = (bytes.start as u64, NonZeroU64::new(bytes.len() as u64));
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size })
}
