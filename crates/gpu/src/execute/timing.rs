//! Puts the GPU's steps in the trace, with the times that the device takes of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use bayplan_graph::size::SizeValues;
use bayplan_graph::trace::{self, StepCall};
use wgpu::BufferUsages;

use super::bound::Bound;
use crate::backend::Resources;
use crate::program::Action;
use crate::readback::Readback;
use crate::tensor::copy;
use crate::{Gpu, GpuError};

const STEPS_PER_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;
/// A time for the beginning and one for the end.
const STEP_BYTES: usize = 2 * size_of::<u64>();

pub(super) struct Stopwatch {
    steps: Range<usize>,
    start: Instant,
    resolved: wgpu::Buffer,
    readback: Readback,
}

impl Stopwatch {
    /// `None` unless the trace is on and the device has a clock.
    pub fn start(gpu: &Gpu, steps: Range<usize>) -> Result<Option<Self>, GpuError> {
        if !trace::is_on() || !gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        let bytes = steps.len() * STEP_BYTES;
        let resolved = gpu.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        Ok(Some(Self {
            steps,
            resolved,
            readback: Readback::new(gpu, bytes)?,
            start: Instant::now(),
        }))
    }

    /// The turn's kernels, each in a pass of its own.
    pub fn encode(
        &self,
        resources: &Resources,
        bound: &Bound,
    ) -> Result<wgpu::CommandBuffer, GpuError> {
        resources.gpu.encode(|encoder| {
            for first in self.steps.clone().step_by(STEPS_PER_SET) {
                let steps = first..self.steps.end.min(first + STEPS_PER_SET);
                let (ty, count) = (wgpu::QueryType::Timestamp, 2 * steps.len() as u32);
                let query_set = &resources
                    .gpu
                    .device()
                    .create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count });
                for (step, query) in steps.zip((0..).step_by(2)) {
                    let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: Some(query),
                        end_of_pass_write_index: Some(query + 1),
                    });
                    let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                    bound.dispatch(
                        resources,
                        step..step + 1,
                        &mut encoder.begin_compute_pass(&descriptor),
                    );
                }
                let offset = (first - self.steps.start) * STEP_BYTES;
                encoder.resolve_query_set(query_set, 0..count, &self.resolved, offset as u64);
            }
            copy(
                encoder,
                (&self.resolved, 0),
                (self.readback.buffer(), 0),
                self.steps.len() * STEP_BYTES,
            );
        })
    }

    /// The device's clock is not the host's, so the last step is taken to end when the wait does.
    pub fn note(
        self,
        Resources { gpu, program, .. }: &Resources,
        submission: wgpu::SubmissionIndex,
        sizes: &SizeValues,
    ) -> Result<(), GpuError> {
        let ticks: Vec<[u64; 2]> =
            self.readback.read(gpu, submission, bytemuck::pod_collect_to_vec)?;
        let (now, last) = (Instant::now(), ticks.iter().flatten().copied().max().unwrap_or(0));
        let period = f64::from(gpu.queue().get_timestamp_period());
        let instant = |tick: u64| {
            now - Duration::from_nanos(((last - tick) as f64 * period) as u64).min(now - self.start)
        };
        for (index, [begin, end]) in self.steps.clone().zip(ticks) {
            let step = &program.steps[index];
            let Action::Compute(computation) = &step.action else { continue };
            let call = StepCall {
                kernel: computation.description.clone(),
                result: step.label.describe(sizes),
                flops: computation.multiply_adds.flops(sizes),
            };
            let identity = (&step.label.origin, std::ptr::from_ref(step).addr());
            trace::note_step(identity, instant(begin)..instant(end.max(begin)), call);
        }
        Ok(())
    }
}
