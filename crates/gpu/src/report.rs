//! A run's plan for people: the host's steps, the GPU's, and what crosses between them.

use bayplan_graph::RunError;
use bayplan_graph::backend::{Backend, BufferReport, BufferRole, MemoryReport, Site, StepReport};
use bayplan_graph::size::SizeValues;

use crate::layout::Layout;
use crate::program::{Action, HostSource, Program, Turn};

pub(crate) fn report(
    (program, parts): (&Program, &[Box<dyn Backend>]),
    layout: &Layout,
    sizes: &SizeValues,
    constants_bytes: usize,
) -> Result<MemoryReport, RunError> {
    let (mut steps, mut host_arena_bytes, mut is_complete) = (Vec::new(), 0, true);
    // For each of the GPU's steps, its position among all.
    let mut positions = Vec::new();
    for turn in &program.turns {
        match turn {
            Turn::Gpu(range) => {
                positions.extend((steps.len()..).take(range.len()));
                steps.extend(range.clone().map(|it| gpu_step(program, layout, it, sizes)))
            }
            Turn::Host { part, .. } => {
                let Some(own) = parts[*part].plan(sizes)? else { continue };
                host_arena_bytes = host_arena_bytes.max(own.arena_bytes);
                is_complete &= own.is_complete;
                steps.extend(own.steps.into_iter().map(host_step));
            }
        }
    }
    let held = program.host_values.iter().filter(|it| matches!(it.source, HostSource::Computed));
    let held_bytes: usize = held.map(|value| value.label.bytes(sizes)).sum::<Result<_, _>>()?;
    let tenancies = layout.plan.tenancies(&program.schedule, &layout.buffer_bytes);
    let buffers = tenancies.into_iter().map(|it| BufferReport {
        origin: program.steps[it.step].label.origin.clone(),
        role: if it.is_scratch { BufferRole::Scratch } else { BufferRole::Value },
        step: Some(positions[it.step]),
        live: positions[it.live.start]..positions[it.live.end - 1] + 1,
        bytes: it.bytes,
        is_local: false,
    });
    Ok(MemoryReport {
        buffers: buffers.collect(),
        constants_bytes,
        arena_bytes: layout.plan.arena_bytes,
        live_peak_bytes: layout.plan.live_peak_bytes(),
        host_bytes: host_arena_bytes + held_bytes + layout.readback_bytes,
        steps,
        is_complete,
    })
}

/// Its places are not in the arena that the report is about.
fn host_step(step: StepReport) -> StepReport {
    let (offset, group) = (None, None);
    StepReport {
        site: Site::Host,
        offset,
        group,
        in_place: false,
        held_bytes: 0,
        scratch_bytes: 0,
        live_bytes: 0,
        ..step
    }
}

fn gpu_step(program: &Program, layout: &Layout, index: usize, sizes: &SizeValues) -> StepReport {
    let (step, own) = (&program.steps[index], &layout.steps[index]);
    let (site, kernel) = match &step.action {
        Action::Upload { .. } => (Site::Upload, "upload".to_owned()),
        Action::Download { .. } => (Site::Download, "download".to_owned()),
        Action::Compute(it) if own.launch.detail.is_empty() => {
            (Site::Target, it.description.clone())
        }
        Action::Compute(it) => (Site::Target, format!("{}, {}", it.description, own.launch.detail)),
    };
    let range = Some(layout.range(step.buffer)).filter(|_| site != Site::Download);
    StepReport {
        site,
        copied_bytes: if site == Site::Target { 0 } else { own.bytes },
        origin: step.label.origin.clone(),
        kernel,
        result: step.label.describe(sizes),
        offset: range.as_ref().map(|range| range.start),
        in_place: false,
        held_bytes: range.map_or(0, |range| range.len()),
        group: None,
        scratch_bytes: own.launch.scratch_bytes,
        live_bytes: layout.plan.live_bytes[index],
    }
}
