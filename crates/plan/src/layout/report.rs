//! The report of a program's first stage.

use bayplan_graph::size::SizeValues;

use super::{Layout, Planners};
use crate::machine::Machine;
use crate::program::Program;
use crate::report::{BufferReport, BufferRole, MemoryReport, Site, StepReport};
use crate::{Device, RunError};

impl<D: Device> Layout<D> {
    /// Lays stage 0 out for `sizes`, and describes it. Where there is a device, the places in the
    /// report are those in its arena.
    pub fn report(
        program: &Program,
        machine: &Machine<D>,
        sizes: &SizeValues,
        constants_bytes: usize,
    ) -> Result<MemoryReport, RunError> {
        let mut layout = Self::new();
        let needs = layout.lay_out(0, program, machine, sizes, &mut Planners::default())?;
        let (arena, schedule, host_bytes) = match machine.device {
            Some(_) => {
                (&layout.device.arena, &program.device_schedule, needs.host_arena + needs.readback)
            }
            None => (&layout.host, &program.host_schedule, 0),
        };
        let buffers = arena.plan.tenancies(schedule, &arena.buffer_bytes).into_iter();
        let buffers = buffers.map(|it| BufferReport {
            origin: program.steps[it.step].origin.clone(),
            role: if it.is_scratch { BufferRole::Scratch } else { BufferRole::Value },
            step: Some(it.step),
            live: it.live,
            bytes: it.bytes,
            is_local: false,
        });
        let steps = program.stage(0).take(program.steps.len());
        Ok(MemoryReport {
            constants_bytes,
            arena_bytes: arena.plan.arena_bytes,
            live_peak_bytes: arena.plan.live_peak_bytes(),
            host_bytes,
            steps: steps.map(|index| layout.report_step(program, machine, index, sizes)).collect(),
            buffers: buffers.collect(),
            is_complete: program.stage_count() == 1 && program.controls.is_empty(),
        })
    }

    fn report_step(
        &self,
        program: &Program,
        machine: &Machine<D>,
        index: usize,
        sizes: &SizeValues,
    ) -> StepReport {
        let (step, on_device) = (&program.steps[index], self.device.steps.get(index));
        let mut report = StepReport {
            site: machine.site(step),
            copied_bytes: 0,
            flops: step.multiply_adds.flops(sizes),
            origin: step.origin.clone(),
            kernel: machine.describe(step, on_device.and_then(|it| it.launch.as_ref())),
            result: step.result.describe(sizes),
            offset: None,
            in_place: false,
            held_bytes: 0,
            group: None,
            scratch_bytes: 0,
            live_bytes: 0,
        };
        let (arena, buffer) = match on_device {
            _ if report.site == Site::Host => return report,
            Some(own) => {
                report.copied_bytes = if report.site == Site::Target { 0 } else { own.bytes };
                report.scratch_bytes = own.scratch_bytes;
                (&self.device.arena, step.result.device_buffer())
            }
            None => {
                report.group = self.groups.position(index);
                report.scratch_bytes = self.host.bytes(step.scratch).len();
                (&self.host, step.result.host_buffer())
            }
        };
        let bytes = buffer.map(|buffer| arena.bytes(buffer));
        StepReport {
            offset: bytes.as_ref().map(|bytes| bytes.start),
            in_place: arena.plan.overwrites[index].is_some(),
            held_bytes: bytes.map_or(0, |bytes| bytes.len()),
            live_bytes: arena.plan.live_bytes[index],
            ..report
        }
    }
}
