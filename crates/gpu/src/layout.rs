//! Where a program's buffers are in the arena, and what is dispatched, for one set of input shapes.

use std::ops::Range;

use bayplan_graph::RunError;
use bayplan_graph::size::SizeValues;
use bayplan_memory::{BufferId, Plan, Planner, check};

use crate::device::BINDING_ALIGNMENT;
use crate::kernel::Launch;
use crate::program::{Action, Label, Program, Turn};
use crate::{Abilities, Gpu, GpuError};

pub(crate) struct Layout {
    pub plan: Plan,
    pub buffer_bytes: Vec<usize>,
    /// For each step.
    pub steps: Vec<StepLayout>,
    /// The most that one turn downloads.
    pub readback_bytes: usize,
}

#[derive(Default)]
pub(crate) struct StepLayout {
    /// Those of its value.
    pub bytes: usize,
    pub launch: Launch,
    /// Where a download passes through the buffer that is read back.
    pub readback_offset: usize,
}

impl Layout {
    pub fn new(
        program: &Program,
        gpu: &Gpu,
        abilities: &Abilities,
        sizes: &SizeValues,
    ) -> Result<Self, RunError> {
        let mut buffer_bytes = vec![0; program.schedule.buffer_count()];
        let mut steps = Vec::with_capacity(program.steps.len());
        for step in &program.steps {
            let mut own = StepLayout { bytes: step.label.bytes(sizes)?, ..StepLayout::default() };
            buffer_bytes[step.buffer.0] = bindable(own.bytes);
            if own.bytes > abilities.binding_bytes {
                return Err(too_large(&step.label, own.bytes, gpu, abilities, sizes));
            }
            if let (Action::Compute(computation), 1..) = (&step.action, own.bytes) {
                own.launch = (computation.launcher)(sizes)
                    .map_err(|it| RunError::node(&step.label.origin, it))?;
                buffer_bytes[computation.scratch.0] = bindable(own.launch.scratch_bytes);
                check_iterations(&step.label, &own.launch, gpu, abilities)?;
            }
            steps.push(own);
        }

        let mut readback_bytes = 0;
        for turn in &program.turns {
            let Turn::Gpu(range) = turn else { continue };
            let mut end = 0;
            for index in range
                .clone()
                .filter(|&it| matches!(program.steps[it].action, Action::Download { .. }))
            {
                steps[index].readback_offset = end;
                end += steps[index].bytes.next_multiple_of(size_of::<f32>());
            }
            readback_bytes = readback_bytes.max(end);
        }

        let mut plan = Plan::default();
        Planner::default().plan(&program.schedule, &buffer_bytes, &mut plan);
        debug_assert_eq!(check(&program.schedule, &buffer_bytes, &plan), Ok(()));
        if plan.arena_bytes > abilities.buffer_bytes {
            return Err(gpu
                .over_limit("the arena", plan.arena_bytes, "buffer", abilities.buffer_bytes)
                .into());
        }
        Ok(Self { plan, buffer_bytes, steps, readback_bytes })
    }

    pub fn range(&self, buffer: BufferId) -> Range<usize> {
        let start = self.plan.offsets[buffer.0];
        start..start + self.buffer_bytes[buffer.0]
    }
}

/// A binding cannot be empty, and sizes like these make every offset one at which it can begin.
fn bindable(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(BINDING_ALIGNMENT)
}

fn too_large(
    label: &Label,
    bytes: usize,
    gpu: &Gpu,
    abilities: &Abilities,
    sizes: &SizeValues,
) -> RunError {
    let subject = format!("{}: {}", label.origin, label.describe(sizes));
    RunError::resources(format!(
        "{}\nhelp: use smaller inputs, or fix their lengths when compiling, so that the CPU takes \
         such nodes",
        gpu.over_limit(&subject, bytes, "binding", abilities.binding_bytes)
    ))
}

fn check_iterations(
    label: &Label,
    launch: &Launch,
    gpu: &Gpu,
    abilities: &Abilities,
) -> Result<(), GpuError> {
    /// For the loops whose counts do not grow with the sizes.
    const MARGIN: usize = 1024;
    if launch.iterations + MARGIN <= abilities.iterations {
        return Ok(());
    }
    Err(GpuError::Resources(format!(
        "{}: a thread would loop about {} times, and `{}` stops it after {}",
        label.origin,
        launch.iterations + MARGIN,
        gpu.adapter().name,
        abilities.iterations
    )))
}
