//! Runs branches and loops, the same way for every back end.
//!
//! A body is compiled and run as a whole graph is, with a plan and an arena of its own. Its outputs
//! go to memory that is kept between runs, so a warm run allocates nothing.

use std::mem::{swap, take};
use std::sync::Arc;

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{TensorView, TensorViewMut};

use crate::backend::{Call, Runner, recycle, run};
use crate::held::Held;
use crate::ops::{Control, mix};
use crate::size::{SizeValues, Source};
use crate::{Budget, Origin, RunError, Signature, Size, invalid};

/// What a [`Control`] node needs at run time, besides its compiled bodies.
#[derive(Debug)]
pub struct ControlSignature {
    origin: Origin,
    carried: usize,
    bodies: Vec<(Signature, Vec<Size>)>,
}

impl ControlSignature {
    pub fn of(control: &Control, origin: &Origin) -> Arc<Self> {
        let bodies = control.bodies.iter();
        Arc::new(Self {
            origin: origin.clone(),
            carried: control.carried,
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
    results: Vec<Held>,
    /// Always empty. It is kept for its allocation.
    inputs: Vec<TensorView<'static>>,
}

struct BodyRunner {
    runner: Box<dyn Runner>,
    sizes: SizeValues,
    outputs: Vec<Held>,
    /// Always empty. It is kept for its allocation.
    views: Vec<TensorViewMut<'static>>,
}

/// What is around a node while it runs.
struct Outside<'a> {
    origin: &'a Origin,
    sizes: &'a SizeValues,
    budget: &'a mut Budget,
}

impl ControlRunner {
    /// `runners` are those of the bodies, in order.
    pub fn new(
        signature: Arc<ControlSignature>,
        runners: impl IntoIterator<Item = Box<dyn Runner>>,
    ) -> Self {
        let held = |body: &Signature| -> Vec<Held> {
            body.outputs.iter().map(|port| Held::new(port.ty.element)).collect()
        };
        let bodies: Vec<_> = (signature.bodies.iter().zip(runners))
            .map(|((body, _), runner)| BodyRunner {
                runner,
                sizes: SizeValues::default(),
                outputs: held(body),
                views: Vec::new(),
            })
            .collect();
        let results = held(&signature.bodies[0].0).split_off((bodies.len() == 1).into());
        Self { signature, bodies, results, inputs: Vec::new() }
    }

    /// Runs the node, and writes its value: the lengths of its results.
    pub fn run(
        &mut self,
        operands: &[TensorView<'_>],
        mut lengths: TensorViewMut<'_>,
        sizes: &SizeValues,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        let Self { signature, bodies, results, inputs } = self;
        let mut outside = Outside { origin: &signature.origin, sizes, budget };
        if let [body] = &mut bodies[..] {
            Loop { signature, body, results, inputs }.run(operands, &mut outside)?;
        } else {
            let taken = usize::from(!operands[0].get(0).is_true());
            let (yes, no) = operands[1..].split_at(signature.bodies[0].0.inputs.len());
            bodies[taken].run(&signature.bodies[taken], [yes, no][taken], 0, &mut outside)?;
            swap(results, &mut bodies[taken].outputs);
        }
        lengths.fill(results.iter().flat_map(Held::shape).map(|&len| (len as i64).into()));
        Ok(())
    }

    /// The bytes of a result of the last run.
    pub fn result(&self, index: usize) -> &[u8] {
        self.results[index].bytes()
    }
}

impl std::fmt::Debug for ControlRunner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ControlRunner({})", self.signature.origin)
    }
}

impl BodyRunner {
    fn run(
        &mut self,
        (signature, outer_sizes): &(Signature, Vec<Size>),
        inputs: &[TensorView<'_>],
        iteration: i64,
        Outside { origin, sizes: outer, budget }: &mut Outside<'_>,
    ) -> Result<(), RunError> {
        self.sizes.entropy = outer.entropy;
        self.sizes.entropy.turn = mix(outer.entropy.turn, iteration as u64);
        signature.settle(0, origin, &mut self.sizes, |source| match source {
            Source::Axis { input, axis } => inputs[input].shape()[axis] as i64,
            Source::Outer(index) => outer.get(outer_sizes[index]),
            Source::Data { .. } => unreachable!("data is read in later stages"),
        })?;
        for (output, port) in self.outputs.iter_mut().zip(&signature.outputs) {
            output.resize(&port.shape_before_run(&self.sizes), budget, origin)?;
        }

        let mut outputs: Vec<TensorViewMut<'_>> = recycle(take(&mut self.views));
        outputs.extend(self.outputs.iter_mut().map(Held::view_mut));
        let sizes = &mut self.sizes;
        let mut call = Call { signature, sizes, budget, inputs, outputs: &mut outputs };
        let outcome = run(&mut *self.runner, &mut call);
        self.views = recycle(outputs);
        outcome?;

        for (position, port) in signature.outputs.iter().enumerate().filter(|(_, it)| it.is_late) {
            let output = &mut self.outputs[position];
            output.resize(&self.sizes.dims(&port.ty.shape), budget, origin)?;
            output.bytes_mut().copy_from_slice(self.runner.late_output(position));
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
            result.resize(first.shape(), outside.budget, origin)?;
            result.bytes_mut().copy_from_slice(first.as_bytes());
        }
        self.begin_stacks(outside)?;

        let (count, mut go_on) = (operands[0].get(0).to_int() as i64, operands[1].get(0).is_true());
        for iteration in 0..count {
            if !go_on {
                break;
            }
            outside.budget.iterations += 1;
            if outside.budget.iterations > outside.budget.iteration_limit {
                let limit = outside.budget.iteration_limit;
                let cause = invalid!("the run's loops pass the limit of {limit} iterations");
                return Err(RunError::node(origin, cause));
            }
            self.iterate(iteration, operands, outside)?;
            go_on = self.body.outputs[0].view().get(0).is_true();
        }
        Ok(())
    }

    /// Empties each stack. If no row follows, those of its lengths that would have shown are 0.
    fn begin_stacks(&mut self, outside: &mut Outside<'_>) -> Result<(), RunError> {
        let ((body, outer_sizes), carried) = (&self.signature.bodies[0], self.signature.carried);
        for (stack, port) in self.results[carried..].iter_mut().zip(&body.outputs[1 + carried..]) {
            let row = port.ty.shape.iter().map(|&len| match body.sizes.as_symbol(len) {
                Some(symbol) if let Source::Outer(index) = symbol.source => {
                    outside.sizes.get(outer_sizes[index]) as usize
                }
                _ => len.fixed().unwrap_or(0),
            });
            let shape: Dims = [0].into_iter().chain(row).collect();
            stack.resize(&shape, outside.budget, outside.origin)?;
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

        let (next, rows) = self.body.outputs[1..].split_at_mut(carried.len());
        carried.swap_with_slice(next);
        for (stack, row) in stacks.iter_mut().zip(rows) {
            if iteration > 0 && stack.shape()[1..] != *row.shape() {
                let (first, now) = (&stack.shape()[1..], row.shape());
                let cause = invalid!("a stacked value changes shape from {first:?} to {now:?}");
                return Err(RunError::node(outside.origin, cause));
            }
            let (start, rows) = (stack.bytes().len(), [iteration as usize + 1]);
            let shape: Dims = rows.iter().chain(row.shape()).copied().collect();
            stack.resize(&shape, outside.budget, outside.origin)?;
            stack.bytes_mut()[start..].copy_from_slice(row.bytes());
        }
        Ok(())
    }
}
