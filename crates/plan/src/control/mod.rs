//! Runs branches and loops, the same way for every back end.
//!
//! A body is compiled and run as a whole graph is, with a plan of its own. Its inputs and outputs
//! are in the host's memory, which is kept between runs, so a warm run allocates nothing.

mod buffer;

use std::mem::take;

use bayplan_graph::ops::Control;
use bayplan_graph::size::{SizeValues, Source};
use bayplan_graph::{Origin, Size, invalid};
use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{TensorView, TensorViewMut};

use self::buffer::TensorBuffer;
use crate::backend::{Call, Runner, recycle, run};
use crate::{Budget, RunError, Signature};

/// What a [`Control`] node needs at run time, besides its compiled bodies.
#[derive(Debug)]
pub(crate) struct ControlSignature {
    origin: Origin,
    carried: usize,
    result_count: usize,
    bodies: Vec<BodySignature>,
}

#[derive(Debug)]
struct BodySignature {
    signature: Signature,
    /// The values of its outer symbols, as sizes of the graph around it.
    outer_sizes: Vec<Size>,
}

impl ControlSignature {
    pub fn of(control: &Control, origin: &Origin) -> Self {
        let bodies = control.bodies.iter().map(|body| BodySignature {
            signature: Signature::of(&body.graph),
            outer_sizes: body.outer_sizes.clone(),
        });
        Self {
            origin: origin.clone(),
            carried: control.carried,
            result_count: control.results().len(),
            bodies: bodies.collect(),
        }
    }

    /// The position of the body that runs for these operands.
    pub fn body_for(&self, operands: &[TensorView<'_>]) -> usize {
        usize::from(!self.is_loop() && !operands[0].get(0).is_true())
    }

    fn is_loop(&self) -> bool {
        self.bodies.len() == 1
    }
}

impl BodySignature {
    /// The value of one of the body's symbols at stage 0.
    fn read_symbol(&self, source: Source, inputs: &[TensorView<'_>], outer: &SizeValues) -> i64 {
        match source {
            Source::Axis { input, axis } => inputs[input].shape()[axis] as i64,
            Source::Outer(index) => outer.get(self.outer_sizes[index]),
            Source::Data { .. } => unreachable!("data is read in later stages"),
        }
    }
}

/// One caller's memory for the branches and loops at one depth, of which only one runs at a time.
#[derive(Default)]
pub(crate) struct ControlMemory {
    /// The outputs of a loop's last iteration. There may be more buffers than outputs.
    outputs: Vec<TensorBuffer>,
    /// The results of the node that ran last. There may be more buffers than results.
    results: Vec<TensorBuffer>,
    body_sizes: SizeValues,
    // Always empty. They are kept for their allocations.
    input_views: Vec<TensorView<'static>>,
    output_views: Vec<TensorViewMut<'static>>,
}

impl ControlMemory {
    /// Runs a node, keeps its results, and writes the node's value: their lengths.
    ///
    /// `runner` is that of the body that [`ControlSignature::body_for`] gives.
    pub fn run(
        &mut self,
        control: &ControlSignature,
        runner: &mut dyn Runner,
        operands: &[TensorView<'_>],
        mut lengths: TensorViewMut<'_>,
        sizes: &SizeValues,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        let Self { outputs, results, body_sizes, input_views, output_views } = self;
        for list in [&mut *outputs, &mut *results] {
            list.resize_with(list.len().max(control.result_count + 1), TensorBuffer::default);
        }
        let (taken, results) = (control.body_for(operands), &mut results[..control.result_count]);
        let mut body = BodyRun {
            origin: &control.origin,
            body: &control.bodies[taken],
            runner,
            outer_sizes: sizes,
            sizes: body_sizes,
            budget,
            output_views,
        };
        if control.is_loop() {
            let (carried, stacks) = results.split_at_mut(control.carried);
            Loop { body, carried, stacks, outputs, input_views }.run(operands)?;
        } else {
            let (yes, no) = operands[1..].split_at(control.bodies[0].signature.inputs.len());
            body.run([yes, no][taken], 0, results)?;
        }
        lengths.fill(results.iter().flat_map(TensorBuffer::shape).map(|&len| (len as i64).into()));
        Ok(())
    }

    /// The bytes of a result of the node that ran last.
    pub fn result(&self, index: usize) -> &[u8] {
        self.results[index].bytes()
    }
}

/// A body, with all that it needs to run.
struct BodyRun<'a> {
    origin: &'a Origin,
    body: &'a BodySignature,
    runner: &'a mut dyn Runner,
    outer_sizes: &'a SizeValues,
    sizes: &'a mut SizeValues,
    budget: &'a mut Budget,
    output_views: &'a mut Vec<TensorViewMut<'static>>,
}

impl BodyRun<'_> {
    fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        iteration: i64,
        buffers: &mut [TensorBuffer],
    ) -> Result<(), RunError> {
        let Self { origin, body, runner, outer_sizes, sizes, budget, output_views } = self;
        let signature = &body.signature;
        sizes.entropy = outer_sizes.entropy.for_iteration(iteration as u64);
        signature.settle(0, origin, sizes, |it| body.read_symbol(it, inputs, outer_sizes))?;
        let buffers = &mut buffers[..signature.outputs.len()];
        for (buffer, port) in buffers.iter_mut().zip(&signature.outputs) {
            buffer.resize(port.ty.element, &port.shape_before_run(sizes), budget, origin)?;
        }

        let mut outputs: Vec<TensorViewMut<'_>> = recycle(take(*output_views));
        outputs.extend(buffers.iter_mut().map(TensorBuffer::view_mut));
        let mut call = Call { signature, sizes, budget, inputs, outputs: &mut outputs };
        let outcome = run(*runner, &mut call);
        **output_views = recycle(outputs);
        outcome?;

        for (position, port) in signature.outputs.iter().enumerate().filter(|(_, it)| it.is_late) {
            let buffer = &mut buffers[position];
            buffer.resize(port.ty.element, &sizes.dims(&port.ty.shape), budget, origin)?;
            buffer.bytes_mut().copy_from_slice(runner.late_output(position));
        }
        Ok(())
    }
}

/// One run of a loop.
struct Loop<'a> {
    body: BodyRun<'a>,
    /// The values that each iteration hands to the next.
    carried: &'a mut [TensorBuffer],
    /// The other results, which get a row from each iteration.
    stacks: &'a mut [TensorBuffer],
    outputs: &'a mut [TensorBuffer],
    input_views: &'a mut Vec<TensorView<'static>>,
}

impl Loop<'_> {
    fn run(&mut self, operands: &[TensorView<'_>]) -> Result<(), RunError> {
        let origin = self.body.origin;
        for (buffer, first) in self.carried.iter_mut().zip(&operands[2..]) {
            buffer.resize(first.element_type(), first.shape(), self.body.budget, origin)?;
            buffer.bytes_mut().copy_from_slice(first.as_bytes());
        }
        self.begin_stacks(operands)?;

        let (count, mut go_on) = (operands[0].get(0).to_int() as i64, operands[1].get(0).is_true());
        for iteration in 0..count {
            if !go_on {
                break;
            }
            self.body.budget.go_on()?;
            let Budget { iterations, iteration_limit, .. } = self.body.budget;
            *iterations += 1;
            if iterations > iteration_limit {
                return Err(RunError::resources(format!(
                    "{origin}: the run's loops pass the limit of {iteration_limit} iterations"
                )));
            }
            self.iterate(iteration, operands)?;
            go_on = self.outputs[0].view().get(0).is_true();
        }
        Ok(())
    }

    /// Empties each stack, and gives it the lengths of the first row, or 0 where data decides them.
    fn begin_stacks(&mut self, operands: &[TensorView<'_>]) -> Result<(), RunError> {
        let BodyRun { origin, body, outer_sizes, sizes, budget, .. } = &mut self.body;
        let Signature { sizes: table, outputs: ports, .. } = &body.signature;
        // A size that is undefined fails the first iteration, if there is one.
        let _ = sizes.evaluate(table, 0, |it| body.read_symbol(it, operands, outer_sizes));
        for (stack, port) in self.stacks.iter_mut().zip(&ports[1 + self.carried.len()..]) {
            let row = port.ty.shape.iter().map(|&len| match table.stage_of(&[len]) {
                0 => sizes.get(len).max(0) as usize,
                _ => 0,
            });
            let shape: Dims = [0].into_iter().chain(row).collect();
            stack.resize(port.ty.element, &shape, budget, origin)?;
        }
        Ok(())
    }

    fn iterate(&mut self, iteration: i64, operands: &[TensorView<'_>]) -> Result<(), RunError> {
        let index = [iteration];
        let mut inputs: Vec<TensorView<'_>> = recycle(take(self.input_views));
        inputs.extend([TensorView::new(&[], &index).expect("it is one number"), operands[1]]);
        inputs.extend(self.carried.iter().map(TensorBuffer::view));
        inputs.extend(&operands[2 + self.carried.len()..]);
        let outcome = self.body.run(&inputs, iteration, self.outputs);
        *self.input_views = recycle(inputs);
        outcome?;

        let (next, rows) = self.outputs[1..].split_at_mut(self.carried.len());
        self.carried.swap_with_slice(next);
        for (stack, row) in self.stacks.iter_mut().zip(rows) {
            if iteration > 0 && stack.shape()[1..] != *row.shape() {
                let (first, now) = (&stack.shape()[1..], row.shape());
                let cause = invalid!("a stacked value changes shape from {first:?} to {now:?}");
                return Err(RunError::node(self.body.origin, cause));
            }
            let (start, rows) = (stack.bytes().len(), [iteration as usize + 1]);
            let shape: Dims = rows.iter().chain(row.shape()).copied().collect();
            stack.resize(row.view().element_type(), &shape, self.body.budget, self.body.origin)?;
            stack.bytes_mut()[start..].copy_from_slice(row.bytes());
        }
        Ok(())
    }
}
