//! A graph as a list of steps, with a place for every value. None of it depends on the inputs'
//! sizes.

mod halves;
mod lowering;
mod partition;
mod size_reads;

use std::ops::Range;

use bayplan_memory::{BufferId, Schedule};

pub(crate) use self::lowering::Compiler;
use crate::control::ControlSignature;
use crate::step::{Action, Place, Step};

#[derive(Default)]
pub(crate) struct Program {
    /// Its number among the programs at its depth of nesting, which share their working memory.
    pub number: usize,
    pub steps: Vec<Step>,
    /// How the steps use the host's arena, and a last entry that keeps the late outputs alive.
    pub host_schedule: Schedule,
    /// How the steps use the device's arena, and a last entry that is empty.
    pub device_schedule: Schedule,
    /// The ranges of steps that go to the device together: uploads, then launches, then downloads.
    pub submissions: Vec<Range<usize>>,
    /// The first step of each stage after stage 0.
    later_stages: Vec<usize>,
    pub controls: Vec<Control>,
    /// For each output whose shape depends on data, its buffer in the host's arena.
    pub late_outputs: Vec<Option<BufferId>>,
    /// The outputs that the device appends to in place.
    pub device_caches: Vec<usize>,
    /// For each input, whether the host reads it, other than to upload it.
    pub inputs_on_host: Vec<bool>,
    /// For each output, whether the host reads or writes it, other than to download it.
    pub outputs_on_host: Vec<bool>,
}

/// A branch or a loop.
pub(crate) struct Control {
    pub signature: ControlSignature,
    pub bodies: Vec<Program>,
}

impl Program {
    pub fn stage_count(&self) -> usize {
        self.later_stages.len() + 1
    }

    /// The entries of the schedules that belong to `stage`.
    pub fn stage(&self, stage: usize) -> Range<usize> {
        let start = stage.checked_sub(1).map_or(0, |index| self.later_stages[index]);
        start..self.later_stages.get(stage).copied().unwrap_or(self.steps.len() + 1)
    }

    /// Adds a step whose result may take the place of any of `may_overwrite`.
    fn push(&mut self, step: Step, may_overwrite: Vec<BufferId>) {
        let (indices, device_scratch) = match &step.action {
            Action::Launch(call) => (call.indices.as_ref().map(|it| &it.0), Some(call.scratch)),
            _ => (None, None),
        };
        let reads = || step.operands.iter().chain(indices);
        self.host_schedule.push(bayplan_memory::Step {
            reads: reads().filter_map(|it| it.host_buffer()).collect(),
            writes: step.result.host_buffer(),
            scratch: Some(step.scratch),
            may_overwrite,
        });
        self.device_schedule.push(bayplan_memory::Step {
            reads: reads().filter_map(|it| it.device_buffer()).collect(),
            writes: step.result.device_buffer(),
            scratch: device_scratch,
            may_overwrite: Vec::new(),
        });
        if !step.is_submitted() || indices.is_some() {
            for tensor in reads().chain([&step.result]) {
                match tensor.place {
                    Place::Input(position) => self.inputs_on_host[position] = true,
                    Place::Output(position) => self.outputs_on_host[position] = true,
                    _ => {}
                }
            }
        }
        if let Action::ReadSizes(_) = step.action {
            self.later_stages.push(self.steps.len() + 1);
        }
        self.steps.push(step);
    }

    fn finish(&mut self, late_outputs: Vec<Option<BufferId>>) {
        let reads = late_outputs.iter().flatten().copied().collect();
        self.host_schedule.push(bayplan_memory::Step { reads, ..Default::default() });
        self.device_schedule.push(bayplan_memory::Step::default());
        self.late_outputs = late_outputs;
    }
}
