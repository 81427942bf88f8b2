//! Compiled functions, and the contexts in which they run.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::sync::Arc;

use bayplan_graph::backend::{self, Backend, Call, Runner, recycle};
use bayplan_graph::size::{Entropy, SizeValues};
use bayplan_graph::{Budget, Signature};
use bayplan_tensor::shape::byte_len;

use crate::binding::Ports;
use crate::life_cycle::ReadyBackend;
use crate::{
    Error, MemoryPlan, Options, Outputs, Result, Tensor, TensorInfo, TensorView, TensorViewMut,
    memory_limit,
};

/// A compiled model. It never changes, is cheap to clone, and can be shared by any number of
/// threads.
#[derive(Clone)]
pub struct Function(Arc<Compiled>);

struct Compiled {
    signature: Signature,
    inputs: Ports,
    outputs: Ports,
    backend: ReadyBackend,
    /// What each context starts with.
    budget: Budget,
}

/// One caller's working memory for a [`Function`]: an arena, and the plans for recent shapes.
///
/// Make one for each thread, and keep it between runs. The arena grows to the largest run's need,
/// and is freed with the context. A failed run leaves the context usable.
pub struct Context {
    // Before `function`, so that it is dropped before the back end can be torn down.
    runner: Box<dyn Runner>,
    function: Function,
    sizes: SizeValues,
    budget: Budget,
    // Always empty between runs. They are kept for their allocations.
    input_slots: Vec<Option<TensorView<'static>>>,
    output_slots: Vec<Option<TensorViewMut<'static>>>,
    inputs: Vec<TensorView<'static>>,
    outputs: Vec<TensorViewMut<'static>>,
}

impl Context {
    /// Seeds the model's random operators, and starts their sequence of runs again.
    ///
    /// Each run draws new numbers. A context that is not seeded takes a seed from the system. An
    /// operator with a `seed` attribute uses that, whatever is given here.
    pub fn seed(&mut self, seed: u64) {
        self.sizes.entropy = Entropy { seed, turn: 0 };
    }
}

impl Function {
    pub(crate) fn new(
        signature: Signature,
        backend: Box<dyn Backend>,
        options: &Options,
    ) -> Result<Self> {
        let budget = Budget { bytes_held: backend.constants_bytes(), ..options.budget() };
        memory_limit::check_before_setup(&signature, &*backend, &budget)?;
        Ok(Self(Arc::new(Compiled {
            inputs: Ports::new("input", &signature.inputs, &signature.sizes),
            outputs: Ports::new("output", &signature.outputs, &signature.sizes),
            signature,
            backend: ReadyBackend::set_up(backend).map_err(Error::run)?,
            budget,
        })))
    }

    /// What a run must be given, in the model's order.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs.infos
    }

    /// What a run gives, in the model's order. The types are worked out, not taken from the file.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs.infos
    }

    /// A new context. It takes no memory to speak of until its first run.
    pub fn context(&self) -> Context {
        let mut context = Context {
            runner: self.0.backend.get().runner(),
            function: self.clone(),
            sizes: SizeValues::default(),
            budget: self.0.budget,
            input_slots: Vec::new(),
            output_slots: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        context.seed(RandomState::new().hash_one(()));
        context
    }

    /// Runs the model on named inputs, which are read where they are, and returns new outputs.
    pub fn run<'input>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'input>)>,
    ) -> Result<Outputs> {
        self.run_into(context, inputs, std::iter::empty::<(&str, _)>())
    }

    /// Runs the model, and writes the named outputs into your memory.
    ///
    /// Any outputs that you leave out are allocated and returned. After an error the contents of
    /// yours are unspecified. Where an output's shape depends on data, yours must turn out to fit.
    ///
    /// On [`Target::Cpu`](crate::Target::Cpu) outputs are computed in place. If you give them all,
    /// and the context has lately seen these shapes, the run allocates nothing.
    ///
    /// ```
    /// # use bayplan::{Model, Options, TensorView, TensorViewMut};
    /// # let model = Model::load("../../examples/digits/digits.onnx")?;
    /// # let function = model.compile(&Options::new())?;
    /// # let mut context = function.context();
    /// let (pixels, mut scores) = ([1_f32; 64], [0_f32; 10]);
    /// function.run_into(
    ///     &mut context,
    ///     [("image", TensorView::new(&[1, 1, 8, 8], &pixels)?)],
    ///     [("probabilities", TensorViewMut::new(&[1, 10], &mut scores)?)],
    /// )?;
    /// assert!((scores.iter().sum::<f32>() - 1.0).abs() < 1e-5);
    /// # Ok::<(), bayplan::Error>(())
    /// ```
    pub fn run_into<'input, 'output>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'input>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, TensorViewMut<'output>)>,
    ) -> Result<Outputs> {
        if !Arc::ptr_eq(&self.0, &context.function.0) {
            return Err(Error::argument(
                "the context belongs to another function: expected one that this function made",
            ));
        }
        let mut input_slots = recycle(take(&mut context.input_slots));
        let mut output_slots = recycle(take(&mut context.output_slots));
        let outcome = (self.0.inputs.arrange(inputs, &mut input_slots))
            .and_then(|()| self.0.outputs.arrange(outputs, &mut output_slots))
            .and_then(|()| self.0.run(context, &input_slots, &mut output_slots));
        (context.input_slots, context.output_slots) = (recycle(input_slots), recycle(output_slots));
        outcome
    }

    /// The shape that the output `name` has for named input shapes. Fails if it depends on data.
    pub fn output_shape(
        &self,
        name: &str,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Vec<usize>> {
        let output = &self.0.signature.outputs[self.0.outputs.position(name)?];
        if output.is_late {
            return Err(Error::argument(format!(
                "the shape of output `{name}` depends on data, so only a run can tell it"
            )));
        }
        Ok(self.0.sizes_for(input_shapes)?.dims(&output.ty.shape).to_vec())
    }

    /// Where every byte would live in a run with named input shapes. No arena is allocated.
    ///
    /// Fails if such a run, with new outputs, would pass the memory limit.
    pub fn plan(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<MemoryPlan> {
        let sizes = self.0.sizes_for(input_shapes)?;
        let report = self.0.backend.get().plan(&sizes).map_err(Error::run)?;
        let arena_bytes = report.as_ref().map_or(0, |report| report.arena_bytes);
        let output_bytes = memory_limit::output_bytes(&self.0.signature.outputs, &sizes)?;
        let mut budget = self.0.budget;
        budget.spend(arena_bytes.saturating_add(output_bytes), || Ok(())).map_err(Error::run)?;
        report
            .map(MemoryPlan::new)
            .ok_or_else(|| Error::argument("this target does not plan its memory"))
    }
}

impl Compiled {
    fn run(
        &self,
        context: &mut Context,
        input_slots: &[Option<TensorView<'_>>],
        output_slots: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<Outputs> {
        self.inputs.require_all(input_slots)?;
        for (position, input) in input_slots.iter().flatten().enumerate() {
            self.inputs.check_element(position, input.element_type())?;
        }
        self.evaluate_sizes(input_slots, TensorView::shape, &mut context.sizes)?;
        context.sizes.entropy.turn += 1;
        context.budget.iterations = 0;

        // The outputs count against the limit until they are the caller's.
        let missing = self.signature.outputs.iter().zip(&*output_slots);
        let missing = missing.filter_map(|(port, slot)| slot.is_none().then_some(port));
        let bytes = memory_limit::output_bytes(missing, &context.sizes)?;
        memory_limit::check_before_run(self.backend.get(), &context.sizes, &context.budget, bytes)?;
        context.budget.bytes_held += bytes;
        let outcome = self.run_counted(context, input_slots, output_slots);
        context.budget.give_back(bytes);
        outcome
    }

    fn run_counted(
        &self,
        context: &mut Context,
        input_slots: &[Option<TensorView<'_>>],
        output_slots: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<Outputs> {
        let mut allocated = self.allocate_missing(output_slots, &context.sizes)?;
        let mut inputs: Vec<TensorView<'_>> = recycle(take(&mut context.inputs));
        inputs.extend(input_slots.iter().flatten());
        let mut outputs: Vec<TensorViewMut<'_>> = recycle(take(&mut context.outputs));
        let mut fresh = allocated.iter_mut().map(|(_, tensor)| tensor.view_mut());
        let lent = output_slots.iter_mut().map(|slot| slot.as_mut().map(TensorViewMut::view_mut));
        outputs.extend(lent.filter_map(|view| view.or_else(|| fresh.next())));

        let mut call = Call {
            signature: &self.signature,
            sizes: &mut context.sizes,
            budget: &mut context.budget,
            inputs: &inputs,
            outputs: &mut outputs,
        };
        let outcome = backend::run(&mut *context.runner, &mut call);
        (context.inputs, context.outputs) = (recycle(inputs), recycle(outputs));
        outcome.map_err(Error::run)?;
        self.fetch_late(context, output_slots, &mut allocated)?;
        Ok(Outputs(allocated))
    }

    /// Checks the outputs that the caller lent, and allocates the others. Late ones begin empty.
    fn allocate_missing(
        &self,
        slots: &[Option<TensorViewMut<'_>>],
        sizes: &SizeValues,
    ) -> Result<Vec<(Arc<str>, Tensor)>> {
        let mut allocated = Vec::new();
        for (position, (port, slot)) in self.signature.outputs.iter().zip(slots).enumerate() {
            let shape = port.shape_before_run(sizes);
            let Some(lent) = slot else {
                allocated.push((port.name.clone(), Tensor::zeros(port.ty.element, &shape)?));
                continue;
            };
            if !port.is_late {
                check_lent_shape(&port.name, lent, &shape)?;
            }
            self.outputs.check_element(position, lent.element_type())?;
        }
        Ok(allocated)
    }

    /// Copies the outputs whose shapes depend on data, now that those are known.
    fn fetch_late(
        &self,
        context: &Context,
        slots: &mut [Option<TensorViewMut<'_>>],
        allocated: &mut [(Arc<str>, Tensor)],
    ) -> Result<()> {
        let (mut allocated, mut budget) = (allocated.iter_mut(), context.budget);
        for (position, (port, slot)) in self.signature.outputs.iter().zip(slots).enumerate() {
            let fresh = if slot.is_none() { allocated.next() } else { None };
            if !port.is_late {
                continue;
            }
            let (shape, bytes) =
                (context.sizes.dims(&port.ty.shape), context.runner.late_output(position));
            if let Some((_, tensor)) = fresh {
                budget.spend(bytes.len(), || Ok(())).map_err(Error::run)?;
                *tensor = Tensor::from_bytes(port.ty.element, &shape, bytes)?;
            } else if let Some(lent) = slot {
                check_lent_shape(&port.name, lent, &shape)?;
                lent.as_mut_bytes().copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn sizes_for<S: AsRef<[usize]>>(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, S)>,
    ) -> Result<SizeValues> {
        let (mut slots, mut sizes) = (Vec::new(), SizeValues::default());
        self.inputs.arrange(input_shapes, &mut slots)?;
        self.inputs.require_all(&slots)?;
        for (info, shape) in self.inputs.infos.iter().zip(slots.iter().flatten()) {
            byte_len(info.element_type(), shape.as_ref())?;
        }
        self.evaluate_sizes(&slots, S::as_ref, &mut sizes)?;
        Ok(sizes)
    }

    /// Every slot must be filled.
    fn evaluate_sizes<T>(
        &self,
        slots: &[Option<T>],
        shape_of: impl Fn(&T) -> &[usize],
        sizes: &mut SizeValues,
    ) -> Result<()> {
        let shape_at = |position: usize| slots[position].as_ref().map_or(&[][..], &shape_of);
        (0..slots.len())
            .try_for_each(|position| self.inputs.check_shape(position, shape_at(position)))?;
        self.signature.evaluate(shape_at, sizes).map_err(Error::argument)
    }
}

fn check_lent_shape(name: &str, lent: &TensorViewMut<'_>, shape: &[usize]) -> Result<()> {
    let found = lent.shape();
    if found == shape {
        return Ok(());
    }
    Err(Error::argument(format!(
        "output `{name}` has shape {found:?}: expected {shape:?} for these inputs"
    )))
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
