//! Runs branches and loops, the same way for every back end.
//!
//! A body is compiled and run as a whole graph is, with a plan of its own. Its values and outputs
//! go to a [`Room`](crate::Room) that is kept between runs, so a warm run allocates nothing.

use std::mem::take;
use std::sync::Arc;

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{TensorView, TensorViewMut};

use crate::backend::{Call, Runner, recycle, run};
use crate::held::Held;
use crate::ops::{Control, mix};
use crate::size::{SizeValues, Source};
use crate::{BodyRoom, Budget, Origin, Room, RunError, Signature, Size, invalid};

/// What a [`Control`] node needs at run time, besides its compiled bodies.
#[derive(Debug)]
pub struct ControlSignature {
    origin: Origin,
    carried: usize,
    result_count: usize,
    bodies: Vec<(Signature, Vec<Size>)>,
}

impl ControlSignature {
    pub fn of(control: &Control, origin: &Origin) -> Arc<Self> {
        let bodies = control.bodies.iter();
        Arc::new(Self {
            origin: origin.clone(),
            carried: control.carried,
            result_count: control.results().len(),
            bodies: bodies
                .map(|body| (Signature::of(&body.graph), body.outer_sizes.clone()))
                .collect(),
        })
    }
}

/// One caller's state for one [`Control`] node.
pub struct ControlRunner {
    signature: Arc<ControlSignature>,
    bodies: Vec<BodyRunner>,
    /// Always empty. It is kept for its allocation.
    inputs: Vec<TensorView<'static>>,
}

struct BodyRunner {
    runner: Box<dyn Runner>,
    sizes: SizeValues,
    /// Always empty. It is kept for its allocation.
    views: Vec<TensorViewMut<'static>>,
}

/// What is around a node while it runs.
struct Outside<'a> {
    origin: &'a Origin,
    sizes: &'a SizeValues,
    budget: &'a mut Budget,
    /// Where a body's outputs go.
    outputs: &'a mut Vec<Held>,
    room: &'a mut Room,
}

impl ControlRunner {
    /// `runners` are those of the bodies, in order.
    pub fn new(
        signature: Arc<ControlSignature>,
        runners: impl IntoIterator<Item = Box<dyn Runner>>,
    ) -> Self {
        let body = |runner| BodyRunner { runner, sizes: SizeValues::default(), views: Vec::new() };
        Self { signature, bodies: runners.into_iter().map(body).collect(), inputs: Vec::new() }
    }

    /// Runs the node, leaves its results in `room`, and writes its value: their lengths.
    pub fn run(
        &mut self,
        operands: &[TensorView<'_>],
        mut lengths: TensorViewMut<'_>,
        sizes: &SizeValues,
        budget: &mut Budget,
        room: &mut BodyRoom,
    ) -> Result<(), RunError> {
        let (Self { signature, bodies, inputs }, BodyRoom { outputs, results, inner }) =
            (self, room);
        for list in [&mut *outputs, &mut *results] {
            list.resize_with(list.len().max(signature.result_count + 1), Held::default);
        }
        let (origin, room) = (&signature.origin, &mut **inner.get_or_insert_default());
        let mut outside = Outside { origin, sizes, budget, outputs, room };
        if let [body] = &mut bodies[..] {
            let results = &mut results[..signature.result_count];
            Loop { signature, body, results, inputs }.run(operands, &mut outside)?;
        } else {
            let taken = usize::from(!operands[0].get(0).is_true());
            let (yes, no) = operands[1..].split_at(signature.bodies[0].0.inputs.len());
            // The outputs are the results, so they are written there at once.
            outside.outputs = results;
            bodies[taken].run(&signature.bodies[taken], [yes, no][taken], 0, &mut outside)?;
        }
        let shapes = results[..signature.result_count].iter().flat_map(Held::shape);
        lengths.fill(shapes.map(|&len| (len as i64).into()));
        Ok(())
    }
}

impl std::fmt::Debug for ControlRunner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ControlRunner({})", self.signature.origin)
    }
}

/// The value of a body's symbol at stage 0.
fn read_symbol(source: Source, inputs: &[TensorView<'_>], outer: (&[Size], &SizeValues)) -> i64 {
    match source {
        Source::Axis { input, axis } => inputs[input].shape()[axis] as i64,
        Source::Outer(index) => outer.1.get(outer.0[index]),
        Source::Data { .. } => unreachable!("data is read in later stages"),
    }
}

impl BodyRunner {
    fn run(
        &mut self,
        (signature, outer_sizes): &(Signature, Vec<Size>),
        inputs: &[TensorView<'_>],
        iteration: i64,
        Outside { origin, sizes: outer, budget, outputs: held, room }: &mut Outside<'_>,
    ) -> Result<(), RunError> {
        self.sizes.entropy = outer.entropy;
        self.sizes.entropy.turn = mix(outer.entropy.turn, iteration as u64);
        let read = |source| read_symbol(source, inputs, (outer_sizes, outer));
        signature.settle(0, origin, &mut self.sizes, read)?;
        let held = &mut held[..signature.outputs.len()];
        for (output, port) in held.iter_mut().zip(&signature.outputs) {
            output.resize(port.ty.element, &port.shape_before_run(&self.sizes), budget, origin)?;
        }

        let mut outputs: Vec<TensorViewMut<'_>> = recycle(take(&mut self.views));
        outputs.extend(held.iter_mut().map(Held::view_mut));
        let sizes = &mut self.sizes;
        let mut call = Call { signature, sizes, room, budget, inputs, outputs: &mut outputs };
        let outcome = run(&mut *self.runner, &mut call);
        self.views = recycle(outputs);
        outcome?;

        for (position, port) in signature.outputs.iter().enumerate().filter(|(_, it)| it.is_late) {
            let output = &mut held[position];
            output.resize(port.ty.element, &self.sizes.dims(&port.ty.shape), budget, origin)?;
            output.bytes_mut().copy_from_slice(self.runner.late_output(position, room));
        }
        Ok(())
    }
}

/// One run of a loop.
struct Loop<'a> {
    signature: &'a ControlSignature,
    body: &'a mut BodyRunner,
    results: &'a mut [Held],
    inputs: &'a mut Vec<TensorView<'static>>,
}

impl Loop<'_> {
    fn run(
        &mut self,
        operands: &[TensorView<'_>],
        outside: &mut Outside<'_>,
    ) -> Result<(), RunError> {
        let (origin, carried) = (outside.origin, self.signature.carried);
        for (result, first) in self.results.iter_mut().zip(&operands[2..2 + carried]) {
            result.resize(first.element_type(), first.shape(), outside.budget, origin)?;
            result.bytes_mut().copy_from_slice(first.as_bytes());
        }
        self.begin_stacks(operands, outside)?;

        let (count, mut go_on) = (operands[0].get(0).to_int() as i64, operands[1].get(0).is_true());
        for iteration in 0..count {
            if !go_on {
                break;
            }
            outside.budget.iterations += 1;
            if outside.budget.iterations > outside.budget.iteration_limit {
                let limit = outside.budget.iteration_limit;
                return Err(RunError::resources(format!(
                    "{origin}: the run's loops pass the limit of {limit} iterations"
                )));
            }
            self.iterate(iteration, operands, outside)?;
            go_on = outside.outputs[0].view().get(0).is_true();
        }
        Ok(())
    }

    /// Empties each stack, and gives it the lengths of the first row, or 0 where data decides them.
    fn begin_stacks(
        &mut self,
        operands: &[TensorView<'_>],
        outside: &mut Outside<'_>,
    ) -> Result<(), RunError> {
        let ((body, outer_sizes), carried) = (&self.signature.bodies[0], self.signature.carried);
        let (sizes, outer) = (&mut self.body.sizes, outside.sizes);
        // What is undefined fails the first iteration, if there is one.
        let _ =
            sizes.evaluate(&body.sizes, 0, |it| read_symbol(it, operands, (outer_sizes, outer)));
        for (stack, port) in self.results[carried..].iter_mut().zip(&body.outputs[1 + carried..]) {
            let row = port.ty.shape.iter().map(|&len| match body.sizes.stage_of(&[len]) {
                0 => sizes.get(len).max(0) as usize,
                _ => 0,
            });
            let shape: Dims = [0].into_iter().chain(row).collect();
            stack.resize(port.ty.element, &shape, outside.budget, outside.origin)?;
        }
        Ok(())
    }

    fn iterate(
        &mut self,
        iteration: i64,
        operands: &[TensorView<'_>],
        outside: &mut Outside<'_>,
    ) -> Result<(), RunError> {
        let (carried, stacks) = self.results.split_at_mut(self.signature.carried);
        let index = [iteration];
        let mut inputs: Vec<TensorView<'_>> = recycle(take(self.inputs));
        inputs.extend([TensorView::new(&[], &index).expect("it is one number"), operands[1]]);
        inputs.extend(carried.iter().map(Held::view));
        inputs.extend(&operands[2 + carried.len()..]);
        let outcome = self.body.run(&self.signature.bodies[0], &inputs, iteration, outside);
        *self.inputs = recycle(inputs);
        outcome?;

        let (next, rows) = outside.outputs[1..].split_at_mut(carried.len());
        carried.swap_with_slice(next);
        for (stack, row) in stacks.iter_mut().zip(rows) {
            if iteration > 0 && stack.shape()[1..] != *row.shape() {
                let (first, now) = (&stack.shape()[1..], row.shape());
                let cause = invalid!("a stacked value changes shape from {first:?} to {now:?}");
                return Err(RunError::node(outside.origin, cause));
            }
            let (start, rows) = (stack.bytes().len(), [iteration as usize + 1]);
            let shape: Dims = rows.iter().chain(row.shape()).copied().collect();
            stack.resize(row.view().element_type(), &shape, outside.budget, outside.origin)?;
            stack.bytes_mut()[start..].copy_from_slice(row.bytes());
        }
        Ok(())
    }
}
