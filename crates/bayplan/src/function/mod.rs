//! Compiled functions, and the contexts in which they run.

mod carried;
mod free_axes;
mod held;
#[cfg(feature = "gpu")]
mod resident;
mod run;
mod state;
#[cfg(feature = "tcu")]
mod tcu;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::sync::Arc;
use std::time::SystemTime;

use bayplan_graph::cutting::Skeleton;
use bayplan_graph::size::{Entropy, SizeValues};
use bayplan_plan::backend::recycle;
use bayplan_plan::{Budget, Port, Signature, trace};
use bayplan_tensor::Spares;
use bayplan_tensor::files::FilesInUse;
use bayplan_tensor::shape::{Dims, byte_len};

pub(crate) use self::carried::Carried;
use self::held::Held;
use crate::backends::{TargetBackend, TargetRunner};
use crate::binding::Ports;
use crate::life_cycle::ReadyBackend;
use crate::{
    Error, MemoryPlan, Options, Outputs, Result, Target, TensorInfo, TensorView, TensorViewMut,
    memory_limit,
};

/// A compiled model. It never changes, is cheap to clone, and can be shared by any number of
/// threads.
#[derive(Clone)]
pub struct Function(pub(crate) Arc<Compiled>);

/// What a function keeps of its graph.
pub(crate) struct Interface {
    pub signature: Signature,
    pub skeleton: Skeleton,
    pub carried: Vec<Carried>,
}

pub(crate) struct Compiled {
    pub signature: Signature,
    #[cfg_attr(not(feature = "queue"), expect(dead_code, reason = "only runs in parts read it"))]
    pub skeleton: Skeleton,
    pub carried: Vec<Carried>,
    pub inputs: Ports,
    pub outputs: Ports,
    pub backend: ReadyBackend,
    target: Target,
    #[cfg(feature = "tcu")]
    strategy: crate::Strategy,
    /// The files that it was compiled from.
    #[cfg_attr(not(feature = "queue"), expect(dead_code, reason = "only runs in parts read it"))]
    pub sources: FilesInUse,
    /// What each context starts with.
    pub budget: Budget,
}

/// One caller's working memory for a [`Function`]: an arena, and the plans for recent shapes.
///
/// Make one for each thread, and keep it between runs. The arena grows to the largest run's need,
/// and is freed with the context. A failed run leaves the context usable.
pub struct Context {
    // Before `function`, so that it is dropped before the back end can be torn down.
    runner: TargetRunner,
    function: Function,
    sizes: SizeValues,
    /// The process that drew the seed of the random operators, unless the caller chose it.
    seeded_in: Option<u32>,
    budget: Budget,
    state: Vec<Held>,
    spares: Spares,
    /// Those of the inputs of the current run.
    shapes: Vec<Dims>,
    // Always empty between runs. They are kept for their allocations.
    input_slots: Vec<Option<TensorView<'static>>>,
    output_slots: Vec<Option<TensorViewMut<'static>>>,
    inputs: Vec<TensorView<'static>>,
    outputs: Vec<TensorViewMut<'static>>,
}

impl Context {
    /// The bytes of working memory and state that the context keeps for its next run.
    pub fn memory_bytes(&self) -> usize {
        let state: usize = self.state.iter().map(Held::memory_bytes).sum();
        self.budget.bytes_held - self.function.0.budget.bytes_held + state
    }

    /// Leaves so much of the memory limit to the caller.
    #[cfg(feature = "queue")]
    pub(crate) fn set_aside(&mut self, bytes: usize) {
        self.budget.byte_limit = self.budget.byte_limit.saturating_sub(bytes);
    }

    /// Seeds the model's random operators, and starts their sequence of runs again.
    ///
    /// Each run draws new numbers. A context that is not seeded takes a seed from the system, and
    /// another after a fork. An operator with a `seed` attribute uses that, whatever is given here.
    pub fn seed(&mut self, seed: u64) {
        (self.sizes.entropy, self.seeded_in) = (Entropy { seed, counter: 0 }, None);
    }

    /// Draws a seed if this process has not yet, so that forked workers differ.
    fn seed_for_process(&mut self) {
        if self.seeded_in.is_some_and(|process| process != std::process::id()) {
            self.draw_seed();
        }
    }

    fn draw_seed(&mut self) {
        // A forked child inherits the keys of `RandomState`, and may get an earlier child's id.
        let process = std::process::id();
        self.sizes.entropy.seed = RandomState::new().hash_one((process, SystemTime::now()));
        self.seeded_in = Some(process);
    }
}

impl Function {
    pub(crate) fn new(
        Interface { signature, skeleton, carried }: Interface,
        backend: TargetBackend,
        sources: FilesInUse,
        options: &Options,
    ) -> Result<Self> {
        let budget = Budget { bytes_held: backend.constants_bytes(), ..options.budget() };
        memory_limit::check_before_setup(&signature, &*backend, &budget)?;
        let Signature { inputs, outputs, sizes, .. } = &signature;
        Ok(Self(Arc::new(Compiled {
            inputs: Ports::new("input", inputs, sizes, carried.iter().map(|it| it.input)),
            outputs: Ports::new("output", outputs, sizes, carried.iter().map(|it| it.output)),
            signature,
            skeleton,
            carried,
            backend: ReadyBackend::set_up(backend).map_err(Error::run)?,
            target: options.target.clone(),
            #[cfg(feature = "tcu")]
            strategy: options.strategy,
            sources,
            budget,
        })))
    }

    /// What runs it.
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// What a run must be given, in the model's order.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs.visible
    }

    /// What a run gives, in the model's order. The types are worked out, not taken from the file.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs.visible
    }

    /// The inputs that each context [carries](Options::carry) from one run into the next.
    pub fn carried_inputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.0.carried.iter().map(|carried| &self.0.inputs.infos[carried.input])
    }

    /// A new context. It takes no memory to speak of until its first run.
    pub fn context(&self) -> Context {
        let mut context = Context {
            runner: self.0.backend.runner(),
            function: self.clone(),
            sizes: SizeValues::default(),
            seeded_in: None,
            budget: self.0.budget,
            state: self.0.new_state(),
            shapes: Vec::new(),
            spares: Spares::default(),
            input_slots: Vec::new(),
            output_slots: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        context.draw_seed();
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
        self.check_owns(context)?;
        let mut state = take(&mut context.state);
        let mut input_slots = recycle(take(&mut context.input_slots));
        let mut output_slots = recycle(take(&mut context.output_slots));
        // This shortens the views' lifetimes to that of the state, which joins them in the slots.
        let inputs = inputs.into_iter().map(|(name, view)| (name, view as TensorView<'_>));
        let outputs = outputs.into_iter().map(|(name, view)| (name, view as TensorViewMut<'_>));
        let lent = &mut state[..];
        let outcome = (self.0.inputs.arrange(inputs, &mut input_slots))
            .and_then(|()| self.0.outputs.arrange(outputs, &mut output_slots))
            .and_then(|()| {
                trace::run(|| self.0.run(context, lent, &mut input_slots, &mut output_slots))
            });
        (context.input_slots, context.output_slots) = (recycle(input_slots), recycle(output_slots));
        context.state = state;
        let mut outputs = outcome.inspect_err(|_| {
            context.state.iter_mut().for_each(|held| held.roll_back(&context.sizes))
        })?;
        self.0.advance_state(context, &mut outputs);
        Ok(outputs)
    }

    /// The shape that the output `name` has for named input shapes. Fails if it depends on data.
    pub fn output_shape(
        &self,
        name: &str,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Vec<usize>> {
        let position = self.0.outputs.position(name)?;
        let sizes = self.0.sizes_for(&self.0.shapes_for(input_shapes)?)?;
        Ok(self.0.output_shape(position, &sizes)?.to_vec())
    }

    /// Where every byte would live in a run with named input shapes. No arena is allocated.
    ///
    /// Fails if such a run, with new outputs, would pass the memory limit.
    pub fn plan(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<MemoryPlan> {
        let shapes = self.0.shapes_for(input_shapes)?;
        let sizes = self.0.sizes_for(&shapes)?;
        let report = self.0.backend.get().plan(&sizes).map_err(Error::run)?;
        let arena_bytes =
            report.as_ref().map_or(0, |report| report.arena_bytes + report.host_bytes);
        let output_bytes = memory_limit::output_bytes(&self.0.signature.outputs, &sizes)?;
        let mut budget = self.0.budget;
        budget.spend(arena_bytes.saturating_add(output_bytes), || Ok(())).map_err(Error::run)?;
        let report = report.ok_or(Error::argument("this target does not plan its memory"))?;
        let inputs = self.0.inputs.infos.iter().zip(shapes);
        Ok(MemoryPlan {
            inputs: inputs.map(|(info, shape)| (info.name().to_owned(), shape.to_vec())).collect(),
            #[cfg(feature = "tcu")]
            strategies: self.strategy_plans(),
            ..MemoryPlan::new(report)
        })
    }

    fn check_owns(&self, context: &Context) -> Result<()> {
        if Arc::ptr_eq(&self.0, &context.function.0) {
            return Ok(());
        }
        Err(Error::argument(
            "the context belongs to another function: expected one that this function made",
        ))
    }
}

impl Compiled {
    /// In the model's order. The carried inputs have those of a first run.
    pub fn shapes_for<S: AsRef<[usize]>>(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, S)>,
    ) -> Result<Vec<Dims>> {
        let (mut slots, mut shapes) = (Vec::new(), Vec::new());
        self.inputs.arrange(input_shapes, &mut slots)?;
        self.gather_shapes(&slots, S::as_ref, &self.new_state(), &mut shapes)?;
        Ok(shapes)
    }

    pub fn sizes_for(&self, shapes: &[Dims]) -> Result<SizeValues> {
        for (position, (info, shape)) in self.inputs.infos.iter().zip(shapes).enumerate() {
            byte_len(info.element_type(), shape)?;
            self.inputs.check_shape(position, shape)?;
        }
        let mut sizes = SizeValues::default();
        self.evaluate_sizes(shapes, &mut sizes)?;
        Ok(sizes)
    }

    pub fn output_shape(&self, position: usize, sizes: &SizeValues) -> Result<Dims> {
        let Port { name, ty, is_late } = &self.signature.outputs[position];
        if *is_late {
            return Err(Error::argument(format!(
                "the shape of output `{name}` depends on data, so only a run can tell it"
            )));
        }
        let shape = sizes.dims(&ty.shape);
        byte_len(ty.element, &shape)?;
        Ok(shape)
    }

    fn gather_shapes<T>(
        &self,
        slots: &[Option<T>],
        shape_of: impl Fn(&T) -> &[usize],
        state: &[Held],
        shapes: &mut Vec<Dims>,
    ) -> Result<()> {
        self.inputs.require_all(slots)?;
        shapes.resize(slots.len(), Dims::new());
        for (position, slot) in slots.iter().enumerate() {
            if let Some(shape) = slot.as_ref().map(&shape_of) {
                self.inputs.check_shape(position, shape)?;
                shapes[position] = shape.iter().copied().collect();
            }
        }
        self.add_state_shapes(state, shapes);
        state
            .iter()
            .try_for_each(|it| self.inputs.check_shape(it.carried.input, &shapes[it.carried.input]))
    }

    fn evaluate_sizes(&self, shapes: &[Dims], sizes: &mut SizeValues) -> Result<()> {
        self.signature.evaluate(|position| &shapes[position], sizes).map_err(Error::argument)
    }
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
