//! One caller's memory and state.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use bayplan_graph::size::{Entropy, SizeValues};
use bayplan_plan::{Budget, Stop};
use bayplan_tensor::Spares;
use bayplan_tensor::shape::Dims;

use super::held::Held;
use super::on_gpu::{DeviceTensor, Keeps};
use super::{Compiled, Function, Key};
use crate::backends::TargetRunner;
use crate::{Error, Result, TensorView, TensorViewMut};

/// A context keeps the arenas of so many variants, or under a memory limit, of one.
const MAX_WORKSPACES: usize = 4;

/// One caller's working memory for a [`Function`]: an arena, and the plans for recent shapes.
///
/// Make one for each thread, and keep it between runs. The arena grows to the largest run's need,
/// and is freed with the context. A failed run leaves the context usable.
pub struct Context {
    /// The most recent is last.
    pub(super) workspaces: Vec<Workspace>,
    pub(super) function: Function,
    pub(super) state: Vec<Held>,
    entropy: Entropy,
    /// The process that drew the seed of the random operators, unless the caller chose it.
    seeded_in: Option<u32>,
    stop: Option<Stop>,
    /// The position of an output that its runs leave on a GPU.
    pub(super) kept_output: Option<usize>,
    /// The part of the memory limit that is left to the caller.
    set_aside: usize,
    /// Whether its runs must not take a variant.
    pub(super) keeps_to_first: bool,
    // Always empty between runs. They are kept for their allocations.
    pub(super) input_slots: Vec<Option<TensorView<'static>>>,
    pub(super) output_slots: Vec<Option<TensorViewMut<'static>>>,
}

/// A context's memory for one variant.
pub(super) struct Workspace {
    // Before `compiled`, so that it is dropped before the back end can be torn down.
    pub runner: TargetRunner,
    pub compiled: Arc<Compiled>,
    pub sizes: SizeValues,
    pub budget: Budget,
    pub spares: Spares,
    /// As the context's, and the tensor in which the last such run left that output.
    pub kept_output: Option<usize>,
    pub kept_tensor: Option<DeviceTensor>,
    pub keeps: Keeps,
    /// Those of the inputs of the current run.
    pub shapes: Vec<Dims>,
    // As the slots of the context.
    pub inputs: Vec<TensorView<'static>>,
    pub outputs: Vec<TensorViewMut<'static>>,
}

impl Function {
    /// A new context. It takes no memory to speak of until its first run.
    pub fn context(&self) -> Context {
        let mut context = Context {
            workspaces: Vec::new(),
            function: self.clone(),
            state: self.first().map_or_else(|_| Vec::new(), |first| first.new_state()),
            entropy: Entropy::default(),
            seeded_in: None,
            stop: None,
            kept_output: None,
            set_aside: 0,
            keeps_to_first: !self.0.variants.options.allows_variants(),
            input_slots: Vec::new(),
            output_slots: Vec::new(),
        };
        context.draw_seed();
        context
    }

    /// Cuts are proved only for the first graph.
    #[cfg(feature = "queue")]
    pub(crate) fn context_for_parts(&self) -> Context {
        Context { keeps_to_first: true, ..self.context() }
    }
}

impl Context {
    /// The bytes of working memory and state that the context keeps for its next run.
    pub fn memory_bytes(&self) -> usize {
        let working =
            self.workspaces.iter().map(|it| it.budget.bytes_held - it.compiled.budget.bytes_held);
        let kept = self.workspaces.iter().flat_map(|it| &it.kept_tensor).map(|it| it.byte_len());
        working.chain(kept).chain(self.state.iter().map(Held::memory_bytes)).sum()
    }

    /// Gives the working memory back, as after one large input. The state stays.
    pub fn release_memory(&mut self) {
        self.workspaces.clear();
    }

    /// Has each run call `should_stop` between its steps, and end with an error of the kind
    /// [`Interrupted`](crate::ErrorKind::Interrupted) once that is true.
    ///
    /// ```
    /// # use std::sync::{Arc, atomic::{AtomicBool, Ordering}};
    /// # let model = bayplan::Model::load("../../examples/digits/digits.onnx")?;
    /// # let mut context = model.compile(&bayplan::Options::new())?.context();
    /// let cancelled = Arc::new(AtomicBool::new(false));
    /// let flag = cancelled.clone();
    /// context.stop_when(move || flag.load(Ordering::Relaxed));
    /// # Ok::<(), bayplan::Error>(())
    /// ```
    pub fn stop_when(&mut self, should_stop: impl Fn() -> bool + Send + Sync + 'static) {
        self.stop = Some(Stop(Arc::new(should_stop)));
        self.workspaces.iter_mut().for_each(|it| it.budget.stop = self.stop.clone());
    }

    /// Leaves so much of the memory limit to the caller. It must come before the first run.
    #[cfg(feature = "queue")]
    pub(crate) fn set_aside(&mut self, bytes: usize) {
        self.set_aside += bytes;
    }

    /// Seeds the model's random operators, and starts their sequence of runs again.
    ///
    /// Each run draws new numbers. A context that is not seeded takes a seed from the system, and
    /// another after a fork. An operator with a `seed` attribute uses that, whatever is given here.
    pub fn seed(&mut self, seed: u64) {
        (self.entropy, self.seeded_in) = (Entropy { seed, counter: 0 }, None);
    }

    fn draw_seed(&mut self) {
        // A forked child inherits the keys of `RandomState`, and may get an earlier child's id.
        let process = std::process::id();
        self.entropy.seed = RandomState::new().hash_one((process, SystemTime::now()));
        self.seeded_in = Some(process);
    }

    pub(super) fn begin_run(&mut self, function: &Function) -> Result<()> {
        if !Arc::ptr_eq(&function.0, &self.function.0) {
            return Err(Error::argument(
                "the context belongs to another function: expected one that this function made",
            ));
        }
        // So that forked workers differ.
        if self.seeded_in.is_some_and(|process| process != std::process::id()) {
            self.draw_seed();
        }
        self.entropy.counter += 1;
        Ok(())
    }

    /// The variant with this key that ran last.
    pub(super) fn recent(&self, key: &Key) -> Option<Arc<Compiled>> {
        self.workspaces.iter().rfind(|it| it.compiled.key == *key).map(|it| it.compiled.clone())
    }

    pub(super) fn workspace(&mut self, compiled: &Arc<Compiled>) -> &mut Workspace {
        let all = &mut self.workspaces;
        if let Some(position) = all.iter().rposition(|it| Arc::ptr_eq(&it.compiled, compiled)) {
            all[position..].rotate_left(1);
        } else {
            let (limit, stop) = (compiled.budget.byte_limit, self.stop.clone());
            let most = if limit == usize::MAX { MAX_WORKSPACES } else { 1 };
            all.drain(..(all.len() + 1).saturating_sub(most));
            all.push(Workspace {
                runner: compiled.backend.runner(),
                compiled: compiled.clone(),
                sizes: SizeValues::default(),
                budget: Budget {
                    byte_limit: limit.saturating_sub(self.set_aside),
                    stop,
                    ..compiled.budget
                },
                spares: Spares::default(),
                kept_output: None,
                kept_tensor: None,
                keeps: Keeps::default(),
                shapes: Vec::new(),
                inputs: Vec::new(),
                outputs: Vec::new(),
            });
        }
        let workspace = all.last_mut().expect("it was put there");
        (workspace.sizes.entropy, workspace.kept_output) = (self.entropy, self.kept_output);
        workspace
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
