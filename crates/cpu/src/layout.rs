//! Where a program's buffers are in the arena, for one set of input shapes.

use std::ops::Range;

use bayplan_graph::backend::{BufferReport, BufferRole, MemoryReport, Site, StepReport};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{RunError, trace};
use bayplan_kernels::Cpu;
use bayplan_memory::{BufferId, Plan, Planner, check};
use bayplan_tensor::shape::byte_len;

use crate::bands::{Band, Banding, Groups, Setting};
use crate::kernel::Shapes;
use crate::program::{Program, Step};

/// How many sets of input shapes a context remembers.
const CACHED_LAYOUTS: usize = 16;

#[derive(Default)]
pub(crate) struct Layout {
    /// For each stage, what it was laid out for. Only the first `stages_done` count.
    stages: Vec<Stage>,
    stages_done: usize,
    buffer_bytes: Vec<usize>,
    pub groups: Groups,
    pub plan: Plan,
}

#[derive(Clone, Default)]
struct Stage {
    symbols: Vec<i64>,
    /// For this stage and those before it.
    arena_bytes: usize,
}

impl Layout {
    /// Lays out `stage`, whose sizes were evaluated last, unless it is laid out for them already.
    /// Returns the arena's size so far.
    pub fn reach(
        &mut self,
        stage: usize,
        program: &Program,
        (cpu, banding): (&Cpu, Banding),
        sizes: &SizeValues,
        planner: &mut Planner,
    ) -> Result<usize, RunError> {
        if self.is_done(stage, sizes) {
            return Ok(self.stages[stage].arena_bytes);
        }
        self.stages_done = stage;
        self.stages.resize(program.stage_count(), Stage::default());
        self.buffer_bytes.resize(program.schedule.buffer_count(), 0);
        let steps = program.stage(stage);
        let own = steps.start..steps.end.min(program.steps.len());
        for step in &program.steps[own.clone()] {
            self.measure(step, cpu, sizes)?;
        }
        self.group(Setting { program, sizes, banding, threads: cpu.threads.count() }, own, cpu);
        self.plan.arena_bytes = self.stages[..stage].last().map_or(0, |last| last.arena_bytes);
        trace::phase("place buffers", || {
            planner.plan_stage(&program.schedule, steps, &self.buffer_bytes, &mut self.plan)
        });

        sizes.symbols().clone_into(&mut self.stages[stage].symbols);
        (self.stages[stage].arena_bytes, self.stages_done) = (self.plan.arena_bytes, stage + 1);
        if self.stages_done == program.stage_count() {
            debug_assert_eq!(check(&program.schedule, &self.buffer_bytes, &self.plan), Ok(()));
        }
        Ok(self.plan.arena_bytes)
    }

    fn is_done(&self, stage: usize, sizes: &SizeValues) -> bool {
        stage < self.stages_done && self.stages[stage].symbols == sizes.symbols()
    }

    fn measure(&mut self, step: &Step, cpu: &Cpu, sizes: &SizeValues) -> Result<(), RunError> {
        let mut bytes = 0;
        // Operands too, since a view of nothing can have any other lengths.
        for slot in step.operands.iter().chain([&step.result]) {
            bytes = byte_len(slot.ty.element, &sizes.dims(&slot.ty.shape))
                .map_err(|cause| RunError::node(&step.origin, cause))?;
        }
        if let Some(buffer) = step.result.buffer() {
            self.buffer_bytes[buffer.0] = bytes;
        }
        let kernel = step.action.kernel().filter(|_| bytes > 0);
        self.buffer_bytes[step.scratch.0] =
            kernel.map_or(0, |kernel| kernel.scratch_bytes(cpu, Shapes::of(step, sizes)));
        Ok(())
    }

    /// Chooses the groups among `steps`, and gives their buffers the sizes that bands need.
    fn group(&mut self, setting: Setting<'_>, steps: Range<usize>, cpu: &Cpu) {
        self.groups.choose(setting, steps.clone(), &mut self.buffer_bytes);
        self.plan.interleaved.clear();
        self.plan.interleaved.extend(self.groups.all().iter().map(|group| group.steps.clone()));
        for group in self.groups.all().iter().filter(|group| steps.contains(&group.steps.start)) {
            let members = &setting.program.steps[group.steps.clone()];
            members.iter().for_each(|step| self.buffer_bytes[step.scratch.0] = 0);
            for turn in self.groups.turns(group) {
                let step = &setting.program.steps[turn.step];
                let shapes =
                    Shapes::of(step, setting.sizes).in_band(Band { image: 0, rows: turn.rows });
                let needed = step.action.kernel().map_or(0, |it| it.scratch_bytes(cpu, shapes));
                self.buffer_bytes[step.scratch.0] = needed.max(self.buffer_bytes[step.scratch.0]);
            }
        }
    }

    pub fn bytes(&self, buffer: BufferId) -> Range<usize> {
        let start = self.plan.offsets[buffer.0];
        start..start + self.buffer_bytes[buffer.0]
    }

    pub fn report(
        &self,
        program: &Program,
        sizes: &SizeValues,
        constants_bytes: usize,
    ) -> MemoryReport {
        let planned = program.steps.iter().take(self.plan.overwrites.len());
        let steps = planned.enumerate().map(|(index, step)| StepReport {
            site: Site::Target,
            copied_bytes: 0,
            origin: step.origin.clone(),
            kernel: step.action.describe(),
            result: step.result.describe(sizes),
            offset: step.result.buffer().map(|buffer| self.bytes(buffer).start),
            in_place: self.plan.overwrites[index].is_some(),
            scratch_bytes: self.bytes(step.scratch).len(),
            group: self.groups.position(index),
            held_bytes: step.result.buffer().map_or(0, |buffer| self.bytes(buffer).len()),
            live_bytes: self.plan.live_bytes[index],
        });
        let tenancies = self.plan.tenancies(&program.schedule, &self.buffer_bytes);
        let buffers = tenancies.into_iter().map(|it| BufferReport {
            origin: program.steps[it.step].origin.clone(),
            role: if it.is_scratch { BufferRole::Scratch } else { BufferRole::Value },
            step: Some(it.step),
            live: it.live,
            bytes: it.bytes,
            is_local: false,
        });
        MemoryReport {
            buffers: buffers.collect(),
            host_bytes: 0,
            constants_bytes,
            arena_bytes: self.plan.arena_bytes,
            live_peak_bytes: self.plan.live_peak_bytes(),
            steps: steps.collect(),
            is_complete: self.stages_done == program.stage_count() && program.controls.is_empty(),
        }
    }
}

/// The layouts that one context used last.
#[derive(Default)]
pub(crate) struct LayoutCache {
    /// The most recently used is last.
    layouts: Vec<Layout>,
    planner: Planner,
}

impl LayoutCache {
    /// As [`Layout::reach`]. Stage 0 selects the layout, which keeps the later stages of its last
    /// run.
    pub fn reach(
        &mut self,
        stage: usize,
        program: &Program,
        machine: (&Cpu, Banding),
        sizes: &SizeValues,
    ) -> Result<usize, RunError> {
        if stage == 0 {
            match self.layouts.iter().rposition(|known| known.is_done(0, sizes)) {
                Some(index) => self.layouts[index..].rotate_left(1),
                // The oldest one's lists are reused, so a stream of new shapes stops allocating
                // too.
                None if self.layouts.len() == CACHED_LAYOUTS => self.layouts.rotate_left(1),
                None => self.layouts.push(Layout::default()),
            }
        }
        let layout = self.layouts.last_mut().expect("stage 0 comes first");
        layout.reach(stage, program, machine, sizes, &mut self.planner)
    }

    pub fn selected(&self) -> &Layout {
        self.layouts.last().expect("stage 0 comes first")
    }
}
