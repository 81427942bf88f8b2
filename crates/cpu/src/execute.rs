//! Runs a program's steps.
//!
//! Each step borrows its result and scratch from the arena, and reads its operands from what is
//! left. There is no `unsafe` here: a plan that let a step read what it writes would panic.

use std::ops::Range;

use bayplan_graph::backend::{Call, recycle};
use bayplan_graph::{Invalid, RunError};
use bayplan_memory::{Block, BufferId};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use crate::backend::Resources;
use crate::kernel::{Inputs, Shapes};
use crate::layout::Layout;
use crate::program::{Place, Program, Step};

#[derive(Default)]
pub(crate) struct Executor {
    pub arena: Block,
    /// Always empty. It is kept for its allocation.
    views: Vec<TensorView<'static>>,
}

impl Executor {
    pub fn run(
        &mut self,
        program: &Program,
        resources: &Resources,
        layout: &Layout,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), RunError> {
        for (step, &overwritten) in program.steps.iter().zip(&layout.plan.overwrites) {
            self.run_step(step, overwritten, resources, layout, call)
                .map_err(|cause| RunError::node(&step.origin, cause))?;
        }
        Ok(())
    }

    fn run_step(
        &mut self,
        step: &Step,
        overwritten: Option<BufferId>,
        resources: &Resources,
        layout: &Layout,
        call: &mut Call<'_, '_, '_>,
    ) -> Result<(), Invalid> {
        let shapes = Shapes::of(step, call.sizes);
        let result_shape = shapes.result();
        if result_shape.contains(&0) {
            return Ok(());
        }
        let result_bytes = step.result.buffer().map_or(0..0, |buffer| layout.bytes(buffer));
        let (arena, [in_arena, scratch]) =
            split(&mut self.arena, [result_bytes, layout.bytes(step.scratch)]);
        let written = if let Place::Output(position) = step.result.place {
            position..position + 1
        } else {
            0..0
        };
        let (outputs, [written, _]) = split(call.outputs, [written, 0..0]);
        let result = written.first_mut().map_or(in_arena, TensorViewMut::as_mut_bytes);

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
                    views.push(TensorView::from_bytes(ElementType::F32, &[0], &[])?);
                    continue;
                }
            };
            views.push(TensorView::from_bytes(
                operand.ty.element,
                &shapes.operand(position),
                bytes,
            )?);
        }

        let inputs = Inputs { cpu: &resources.cpu, shapes, views: &views, in_output };
        let result = TensorViewMut::from_bytes(step.result.ty.element, &result_shape, result)?;
        let outcome = step.kernel.run(&inputs, scratch, result);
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
