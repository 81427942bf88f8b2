//! Runs a program's steps.
//!
//! Each step borrows its result and scratch from the arena, and reads its operands from what is
//! left. There is no `unsafe` here: a plan that let a step read what it writes would panic.

use std::ops::Range;
use std::sync::Arc;

use bayplan_graph::backend::{Call, Runner, recycle};
use bayplan_graph::{ControlRunner, Room, RunError, trace};
use bayplan_memory::Block;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use crate::backend::Resources;
use crate::bands::{Band, Group, Windows};
use crate::kernel::{Inputs, Shapes};
use crate::layout::LayoutCache;
use crate::program::{Action, Place, Program};
use crate::timing::TimedStep;

/// One caller's state for one program.
pub(crate) struct Executor {
    program: Arc<Program>,
    resources: Arc<Resources>,
    layouts: LayoutCache,
    controls: Vec<ControlRunner>,
    /// Always empty. It is kept for its allocation.
    views: Vec<TensorView<'static>>,
}

impl Runner for Executor {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.reach(0, call)
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let (mut index, mut next_group) = (0, 0);
        while index < self.program.steps.len() {
            let group = self.layouts.selected().groups.all().get(next_group);
            if let Some(group) = group.filter(|group| group.steps.start == index).cloned() {
                self.run_group(&group, call)?;
                (index, next_group) = (group.steps.end, next_group + 1);
                continue;
            }
            self.run_traced(index, None, call)?;
            if let Action::ReadSizes(read) = &self.program.steps[index].action {
                self.reach(read.stage, call)?;
            }
            index += 1;
        }
        Ok(())
    }

    /// The outputs were written where the caller wants them, so there is nothing to bring back.
    fn after_run(&mut self, _: &mut Call<'_, '_, '_>, _: bool) -> Result<(), RunError> {
        Ok(())
    }

    fn late_output<'a>(&'a self, position: usize, room: &'a mut Room) -> &'a [u8] {
        let buffer = self.program.late_outputs[position].expect("the output is late");
        &room.memory.get::<Block>()[self.layouts.selected().bytes(buffer)]
    }
}

impl Executor {
    pub fn boxed(program: &Arc<Program>, resources: &Arc<Resources>) -> Box<dyn Runner> {
        let controls = program.controls.iter().map(|control| {
            let bodies = control.bodies.iter().map(|body| Self::boxed(body, resources));
            ControlRunner::new(control.signature.clone(), bodies)
        });
        Box::new(Self {
            program: program.clone(),
            resources: resources.clone(),
            layouts: LayoutCache::default(),
            controls: controls.collect(),
            views: Vec::new(),
        })
    }

    /// Lays a stage out, and makes the arena large enough for it.
    fn reach(&mut self, stage: usize, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        let machine = (&*self.resources.cpu, self.resources.banding);
        let bytes = self.layouts.reach(stage, &self.program, machine, call.sizes)?;
        let arena: &mut Block = call.room.memory.get();
        if bytes <= arena.len() {
            return Ok(());
        }
        if stage == 0 {
            // Nothing is live yet, so the old arena and the new need not be held together.
            call.budget.give_back(std::mem::take(arena).len());
        }
        let extra = bytes - arena.len();
        call.budget.spend(extra, || arena.grow(bytes).map_err(RunError::resources))
    }

    fn run_group(&mut self, group: &Group, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        for image in 0..group.images {
            let mut windows = Windows::new(group);
            for at in 0..self.layouts.selected().groups.turns(group).len() {
                let layout = self.layouts.selected();
                let turn = layout.groups.turns(group)[at].clone();
                let (step, band) =
                    (&self.program.steps[turn.step], Band { image, rows: turn.rows });
                if let (Some(kept), Some(buffer)) = (turn.kept, step.result.buffer()) {
                    let end = Shapes::of(step, call.sizes).in_band(band).result_part().bytes.end;
                    let room = &mut call.room.memory.get::<Block>()[layout.bytes(buffer)];
                    windows.make_room(turn.step, room, kept, end);
                }
                self.run_traced(turn.step, Some((band, &windows)), call)?;
            }
        }
        Ok(())
    }

    fn run_traced(
        &mut self,
        index: usize,
        turn: Option<(Band, &Windows)>,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        if !trace::is_on() {
            return self.run_step(index, turn, call);
        }
        let (outcome, timed) = TimedStep::run(|| self.run_step(index, turn, call));
        let step = &self.program.steps[index];
        let share = turn.map_or(1.0, |(Band { rows: [start, end], .. }, _)| {
            let frame = Shapes::of(step, call.sizes).frame();
            (end - start) as f64 / (frame[0] * frame[1]) as f64
        });
        timed.note(step, call.sizes, share);
        outcome
    }

    fn run_step(
        &mut self,
        index: usize,
        turn: Option<(Band, &Windows)>,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        let (step, layout) = (&self.program.steps[index], self.layouts.selected());
        let (resources, overwritten) = (&*self.resources, layout.plan.overwrites[index]);
        let shapes = Shapes { step, sizes: call.sizes, band: turn.map(|(band, _)| band) };
        let result_shape = shapes.result();
        if result_shape.contains(&0) && step.action.kernel().is_some() {
            return Ok(());
        }
        let result_bytes = step.result.buffer().map_or(0..0, |buffer| layout.bytes(buffer));
        let (arena, [in_arena, scratch]) =
            split(call.room.memory.get::<Block>(), [result_bytes, layout.bytes(step.scratch)]);
        let written = if let Place::Output(position) = step.result.place {
            position..position + 1
        } else {
            0..0
        };
        let (outputs, [written, _]) = split(call.outputs, [written, 0..0]);
        let mut result = written.first_mut().map_or(in_arena, TensorViewMut::as_mut_bytes);
        if let Some((band, windows)) = turn {
            result = &mut result[windows.locate(&step.result, &shapes.result_part(), band)];
        }

        let blame = |cause| RunError::node(&step.origin, cause);
        let mut views: Vec<TensorView<'_>> = recycle(std::mem::take(&mut self.views));
        let mut in_output = None;
        for (position, operand) in step.operands.iter().enumerate() {
            let bytes = match &operand.place {
                Place::Input(position) => call.inputs[*position].as_bytes(),
                Place::Output(position) => {
                    outputs.get(*position..position + 1)[0].view().as_bytes()
                }
                Place::Constant(bytes) => &resources.constants[bytes.clone()],
                Place::Arena(buffer) if Some(*buffer) != overwritten => {
                    arena.get(layout.bytes(*buffer))
                }
                Place::Arena(_) => {
                    in_output = Some(position);
                    views.push(TensorView::from_bytes(ElementType::F32, &[0], &[]).map_err(blame)?);
                    continue;
                }
            };
            let (shape, bytes) = match turn {
                Some((band, windows)) => {
                    let part = shapes.part(position);
                    (part.shape, &bytes[windows.locate(operand, &part, band)])
                }
                None => (shapes.operand(position), bytes),
            };
            views.push(TensorView::from_bytes(operand.ty.element, &shape, bytes).map_err(blame)?);
        }

        let mut result = TensorViewMut::from_bytes(step.result.ty.element, &result_shape, result)
            .map_err(blame)?;
        let outcome = match &step.action {
            Action::Kernel(kernel) => {
                let inputs = Inputs { cpu: &resources.cpu, shapes, views: &views, in_output };
                kernel.run(&inputs, scratch, result).map_err(|it| RunError::node(&step.origin, it))
            }
            Action::ReadSizes(read) => {
                call.signature.read(read, views[0], &step.origin, call.sizes)
            }
            Action::Control(at) => self.controls[*at].run(
                &views,
                result,
                call.sizes,
                call.budget,
                &mut call.room.bodies,
            ),
            Action::ResultOf(index) => {
                result.as_mut_bytes().copy_from_slice(call.room.bodies.result(*index));
                Ok(())
            }
        };
        self.views = recycle(views);
        outcome
    }
}

/// What is left of a slice once two ranges are taken out, as pieces with their starts.
struct Remainder<'a, T>([(usize, &'a [T]); 3]);

impl<'a, T> Remainder<'a, T> {
    fn get(&self, range: Range<usize>) -> &'a [T] {
        if range.is_empty() {
            return &[];
        }
        let (start, piece) =
            self.0.iter().rfind(|(start, _)| *start <= range.start).expect("one starts at 0");
        &piece[range.start - start..range.end - start]
    }
}

/// Lends two ranges that do not overlap for writing, and the rest for reading.
fn split<T>(all: &mut [T], [a, b]: [Range<usize>; 2]) -> (Remainder<'_, T>, [&mut [T]; 2]) {
    let in_order = a.end <= b.start;
    let (low, high) = if in_order { (a, b) } else { (b, a) };
    let ranges =
        [0..low.start, low.clone(), low.end..high.start, high.clone(), high.end..all.len()];
    let [before, first, between, second, after] =
        all.get_disjoint_mut(ranges).expect("the plan keeps them apart");
    let remainder = Remainder([(0, &*before), (low.end, &*between), (high.end, &*after)]);
    (remainder, if in_order { [first, second] } else { [second, first] })
}
