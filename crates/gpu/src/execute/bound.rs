//! A layout that is bound to one context's arena, and so ready to be encoded.

use std::num::NonZeroU64;
use std::ops::Range;

use wgpu::BufferUsages;

use crate::GpuError;
use crate::backend::Resources;
use crate::device::BINDING_ALIGNMENT;
use crate::layout::Layout;
use crate::program::{Action, Place};
use crate::shader::GROUPS_ACROSS;

pub(super) struct Bound {
    pub symbols: Vec<i64>,
    pub layout: Layout,
    /// For each step.
    dispatches: Vec<Vec<BoundDispatch>>,
    pub has_run: bool,
}

struct BoundDispatch {
    pipeline: usize,
    bindings: wgpu::BindGroup,
    groups: usize,
}

impl Bound {
    pub fn new(
        resources: &Resources,
        arena: &wgpu::Buffer,
        layout: Layout,
        symbols: &[i64],
    ) -> Result<Self, GpuError> {
        let Resources { gpu, program, pipelines, .. } = resources;
        let (mut words, mut wanted) = (Vec::new(), Vec::new());
        for (index, (step, own)) in program.steps.iter().zip(&layout.steps).enumerate() {
            let Action::Compute(computation) = &step.action else { continue };
            for dispatch in own.launch.dispatches.iter().filter(|dispatch| dispatch.groups > 0) {
                let (pipeline, places) = &computation.shaders[dispatch.shader];
                let (fields, first) = (&pipelines[*pipeline].fields, words.len());
                words.resize(first + fields.bytes().next_multiple_of(BINDING_ALIGNMENT) / 4, 0);
                fields.fill(&dispatch.given, &mut words[first..]);
                wanted.push((
                    index,
                    *pipeline,
                    places,
                    dispatch.groups,
                    first * 4..first * 4 + fields.bytes(),
                ));
            }
        }

        let given =
            gpu.buffer(size_of_val(&words[..]), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let mut dispatches = Vec::from_iter(program.steps.iter().map(|_| Vec::new()));
        gpu.checked(|| {
            gpu.write(&given, 0, bytemuck::cast_slice(&words));
            for (step, pipeline, places, groups, own) in wanted {
                let stored = places.iter().map(|place| match *place {
                    Place::Weights(position) => resources.weights[position].as_entire_binding(),
                    Place::Arena(buffer) => part_of(arena, layout.range(buffer)),
                });
                let entries = [part_of(&given, own)].into_iter().chain(stored).zip(0..);
                let entries =
                    entries.map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource });
                let bindings = gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
                    label: None,
                    layout: &pipelines[pipeline].layout,
                    entries: &entries.collect::<Vec<_>>(),
                });
                dispatches[step].push(BoundDispatch { pipeline, bindings, groups });
            }
        })?;
        Ok(Self { symbols: symbols.to_vec(), layout, dispatches, has_run: false })
    }

    /// wgpu puts a barrier between any two, since all write to the arena.
    pub fn dispatch(
        &self,
        resources: &Resources,
        steps: Range<usize>,
        pass: &mut wgpu::ComputePass<'_>,
    ) {
        for BoundDispatch { pipeline, bindings, groups } in self.dispatches[steps].iter().flatten()
        {
            pass.set_pipeline(&resources.pipelines[*pipeline].raw);
            pass.set_bind_group(0, bindings, &[]);
            pass.dispatch_workgroups(
                GROUPS_ACROSS.min(*groups) as u32,
                groups.div_ceil(GROUPS_ACROSS) as u32,
                1,
            );
        }
    }
}

fn part_of(buffer: &wgpu::Buffer, bytes: Range<usize>) -> wgpu::BindingResource<'_> {
    let (offset, size) = (bytes.start as u64, NonZeroU64::new(bytes.len() as u64));
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size })
}
