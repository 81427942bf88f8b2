//! Runs a program's steps.
//!
//! Each of the host's steps borrows its result and scratch from the arena, and reads its operands
//! from what is left. There is no `unsafe` here: a plan that let a step read what it writes would
//! panic.

mod memory;
mod split;
mod submission;

use std::sync::Arc;

use bayplan_memory::Block;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

pub(crate) use self::memory::WorkingMemory;
use self::split::split;
pub(crate) use self::submission::Residents;
use crate::backend::{Call, Runner, recycle};
use crate::bands::{Group, LineBuffers};
use crate::footprint::Band;
use crate::host::Operands;
use crate::layout::{Layout, LayoutCache};
use crate::machine::Machine;
use crate::program::Program;
use crate::step::{Action, Place};
use crate::trace::{self, StepTimer};
use crate::{Device, RunError, Shapes, counts};

/// One program, at work in one caller's memory.
pub(crate) struct Executor<'a, D: Device> {
    machine: &'a Machine<D>,
    /// The host's blocks of constants.
    constants: &'a [Arc<Block>],
    program: &'a Program,
    memory: &'a mut WorkingMemory<D>,
    /// The inputs and outputs that are on the device, in a run that has any.
    residents: Option<Residents<'a, D>>,
    /// For each output, the tensor on the device that it goes to in place of the host. It may be empty.
    keeps: &'a [Option<D::Tensor>],
}

impl<D: Device> Runner for Executor<'_, D> {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.memory.device.written_caches.clear();
        if !self.program.device_caches.iter().all(|&output| self.kept(output).is_some()) {
            return Err(RunError::Device("the run has no tensors for its caches".to_owned()));
        }
        let layouts = &mut self.memory.layouts;
        layouts.resize_with(layouts.len().max(self.program.number + 1), LayoutCache::new);
        self.begin_stage(0, call)
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let (mut index, mut next_group, mut next_submission) = (0, 0, 0);
        while let Some(step) = self.program.steps.get(index) {
            call.budget.go_on()?;
            if step.is_submitted() {
                self.submit(next_submission, call)?;
                index = self.program.submissions[next_submission].end;
                next_submission += 1;
                continue;
            }
            let group = self.layout().groups.all().get(next_group);
            if let Some(group) = group.filter(|group| group.steps.start == index).cloned() {
                self.run_group(&group, call)?;
                self.count_steps(group.steps.len());
                (index, next_group) = (group.steps.end, next_group + 1);
                continue;
            }
            self.run_traced(index, None, call)?;
            self.count_steps(1);
            if let Action::ReadSizes(read) = &step.action {
                self.begin_stage(read.stage, call)?;
            }
            index += 1;
        }
        Ok(())
    }

    /// The outputs were written where the caller wants them, so there is nothing to bring back.
    fn after_run(&mut self, _: &mut Call<'_, '_, '_>, _: bool) -> Result<(), RunError> {
        Ok(())
    }

    fn late_output(&self, position: usize) -> &[u8] {
        self.memory.late_output(self.program, position)
    }
}

impl<'a, D: Device> Executor<'a, D> {
    pub fn new(
        machine: &'a Machine<D>,
        program: &'a Program,
        memory: &'a mut WorkingMemory<D>,
        residents: Option<Residents<'a, D>>,
    ) -> Self {
        let constants = machine.host.constants();
        Self { machine, constants, program, memory, residents, keeps: &[] }
    }

    pub fn keeping(self, keeps: &'a [Option<D::Tensor>]) -> Self {
        Self { keeps, ..self }
    }

    fn kept(&self, output: usize) -> Option<&'a D::Tensor> {
        self.keeps.get(output)?.as_ref()
    }

    #[inline]
    fn count_steps(&self, steps: usize) {
        if self.machine.device.is_some() {
            counts::note(|it| it.cpu_steps += steps as u64);
        }
    }

    #[inline]
    fn layout(&self) -> &Layout<D> {
        self.memory.layouts[self.program.number].selected()
    }

    /// Lays a stage out, and makes the arenas large enough for it.
    fn begin_stage(&mut self, stage: usize, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let layouts = &mut self.memory.layouts[self.program.number];
        let needs = layouts.lay_out(stage, self.program, self.machine, call.sizes)?;
        self.memory.grow(stage, needs, self.machine.device.as_ref(), call.budget)
    }

    fn run_group(&mut self, group: &Group, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        for image in 0..group.images {
            let mut line_buffers = LineBuffers::new(group.steps.start);
            for at in 0..self.layout().groups.order(group).len() {
                let layout = self.memory.layouts[self.program.number].selected();
                let next = layout.groups.order(group)[at].clone();
                let (step, band) =
                    (&self.program.steps[next.step], Band { image, rows: next.rows });
                if let (Some(kept), Some(buffer)) = (next.kept, step.result.host_buffer()) {
                    let end = Shapes::of(step, call.sizes).in_band(band).result_part().bytes.end;
                    let buffer = &mut self.memory.host_arena[layout.host.bytes(buffer)];
                    line_buffers.advance(next.step, buffer, kept, end);
                }
                call.budget.go_on()?;
                self.run_traced(next.step, Some((band, &line_buffers)), call)?;
            }
        }
        Ok(())
    }

    fn run_traced(
        &mut self,
        index: usize,
        band: Option<(Band, &LineBuffers)>,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        if !trace::is_on() {
            return self.run_step(index, band, call);
        }
        let (machine, step) = (self.machine, &self.program.steps[index]);
        let (timer, mut outcome) = (StepTimer::start(), Ok(()));
        let helpers =
            machine.host.watch_helpers(&mut || outcome = self.run_step(index, band, call));
        timer.stop(step.identity(), &helpers, || {
            let share = band.map_or(1.0, |(Band { rows: [start, end], .. }, _)| {
                let frame = Shapes::of(step, call.sizes).frame();
                (end - start) as f64 / (frame[0] * frame[1]) as f64
            });
            machine.step_call(step, call.sizes, share)
        });
        outcome
    }

    /// Runs one of the host's steps, or one band of it.
    fn run_step(
        &mut self,
        index: usize,
        band: Option<(Band, &LineBuffers)>,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let WorkingMemory { host_arena, layouts, control, bodies, views: spare_views, .. } =
            self.memory;
        let (step, layout) =
            (&self.program.steps[index], &layouts[self.program.number].selected().host);
        let whole = Shapes::of(step, call.sizes);
        let shapes = band.map_or(whole, |(band, _)| whole.in_band(band));
        let result_shape = shapes.result();
        if result_shape.contains(&0) && step.host_kernel().is_some() {
            return Ok(());
        }
        let result_bytes = step.result.host_buffer().map_or(0..0, |buffer| layout.bytes(buffer));
        let (arena, [in_arena, scratch]) =
            split(host_arena, [result_bytes, layout.bytes(step.scratch)]);
        let written = if let Place::Output(position) = step.result.place {
            position..position + 1
        } else {
            0..0
        };
        let (outputs, [written, _]) = split(call.outputs, [written, 0..0]);
        let mut result = written.first_mut().map_or(in_arena, TensorViewMut::as_mut_bytes);
        if let Some((band, line_buffers)) = band {
            result = &mut result[line_buffers.locate(&step.result, &shapes.result_part(), band)];
        }

        let blame = |cause| RunError::node(&step.origin, cause);
        let mut views: Vec<TensorView<'_>> = recycle(std::mem::take(spare_views));
        let (overwritten, mut in_output) = (layout.plan.overwrites[index], None);
        for (position, operand) in step.operands.iter().enumerate() {
            let bytes = match &operand.place {
                Place::Input(position) => call.inputs[*position].as_bytes(),
                Place::Output(position) => {
                    outputs.get(*position..position + 1)[0].view().as_bytes()
                }
                Place::Constant(block, bytes) => &self.constants[*block][bytes.clone()],
                Place::HostArena(buffer) if Some(*buffer) != overwritten => {
                    arena.get(layout.bytes(*buffer))
                }
                Place::HostArena(_) => {
                    in_output = Some(position);
                    views.push(TensorView::from_bytes(ElementType::F32, &[0], &[]).map_err(blame)?);
                    continue;
                }
                Place::DeviceArena(_) | Place::DeviceCache(_) => {
                    unreachable!("the host reads what a download wrote")
                }
            };
            let (shape, bytes) = match band {
                Some((band, line_buffers)) => {
                    let part = shapes.part(position);
                    (part.shape, &bytes[line_buffers.locate(operand, &part, band)])
                }
                None => (shapes.operand(position), bytes),
            };
            views.push(TensorView::from_bytes(operand.ty.element, &shape, bytes).map_err(blame)?);
        }

        let mut result = TensorViewMut::from_bytes(step.result.ty.element, &result_shape, result)
            .map_err(blame)?;
        let outcome = match &step.action {
            Action::Kernel(kernel) => {
                let operands = Operands { shapes, views: &views, in_output };
                (self.machine.host.run(*kernel, operands, scratch, result))
                    .map_err(|cause| RunError::node(&step.origin, cause))
            }
            Action::ReadSizes(read) => {
                call.signature.read(read, views[0], &step.origin, call.sizes)
            }
            Action::Control(position) => {
                let node = &self.program.controls[*position];
                let body = &mut Executor {
                    machine: self.machine,
                    constants: self.constants,
                    program: &node.bodies[node.signature.body_for(&views)],
                    memory: bodies.get_or_insert_with(|| Box::new(WorkingMemory::new())),
                    residents: None,
                    keeps: &[],
                };
                control.run(&node.signature, body, &views, result, call.sizes, call.budget)
            }
            Action::ResultOf(index) => {
                result.as_mut_bytes().copy_from_slice(control.result(*index));
                Ok(())
            }
            Action::Upload | Action::Launch(_) | Action::Download => {
                unreachable!("the device's steps are submitted together")
            }
        };
        *spare_views = recycle(views);
        outcome
    }
}
