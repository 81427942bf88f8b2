//! The life cycle that every back end shares.
//!
//! ```text
//! setup_runs  ( before_run  execute  after_run )*  tear_down_runs
//! ```
//!
//! Whoever drives it ends whatever they began: `after_run` follows `before_run`, and
//! `tear_down_runs` follows `setup_runs`, even if something failed. Only `execute` is ever skipped.

use std::ops::Range;

use bayplan_tensor::{TensorView, TensorViewMut};

use crate::size::SizeValues;
use crate::{Budget, Origin, Room, RunError, Signature};

/// Where values are kept between layers.
#[derive(Clone, Copy, Debug)]
pub enum Strategy {
    Auto,
    LocalIsolated,
    LocalVars,
}

/// A graph compiled for one target, shared by all callers. It never sees a caller's memory.
pub trait Backend: Send + Sync {
    /// The bytes that `setup_runs` takes.
    fn constants_bytes(&self) -> usize;

    /// Packs or uploads the constants.
    fn setup_runs(&mut self) -> Result<(), RunError>;

    /// Makes one caller's state. Every runner is dropped before `tear_down_runs`.
    fn runner(&self) -> Box<dyn Runner>;

    /// Releases what `setup_runs` took.
    fn tear_down_runs(&mut self);

    /// What stage 0 of a run with these sizes would need, or `None` if the back end does not plan
    /// memory. It can be asked before `setup_runs`.
    fn plan(&self, _sizes: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        Ok(None)
    }
}

/// One caller's state in a back end. A failed run leaves it usable.
pub trait Runner: Send + Sync {
    /// Lays memory out for the call's sizes, and brings the inputs to where they are needed.
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError>;

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError>;

    /// Brings the outputs back to the caller if `succeeded`, and lets go of the call.
    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError>;

    /// The bytes of an output that [is late](crate::Port::is_late), after a run that succeeded.
    fn late_output<'a>(&'a self, position: usize, room: &'a mut Room) -> &'a [u8];
}

/// The caller's memory for one run, in the graph's order and already checked against its types.
#[derive(Debug)]
pub struct Call<'a, 'input, 'output> {
    pub signature: &'a Signature,
    /// Stage 0 is evaluated. The back end adds the others as it reaches them.
    pub sizes: &'a mut SizeValues,
    pub room: &'a mut Room,
    /// It counts what the room holds, from one run to the next.
    pub budget: &'a mut Budget,
    pub inputs: &'a [TensorView<'input>],
    /// The back end leaves those that are late alone.
    pub outputs: &'a mut [TensorViewMut<'output>],
}

/// One run. The first failure is the one that is reported.
pub fn run(runner: &mut dyn Runner, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
    let outcome = runner.before_run(call).and_then(|()| runner.execute(call));
    let ending = runner.after_run(call, outcome.is_ok());
    outcome.and(ending)
}

/// Where the bytes of one run go.
#[derive(Clone, Debug)]
pub struct MemoryReport {
    pub constants_bytes: usize,
    pub arena_bytes: usize,
    pub live_peak_bytes: usize,
    /// What a GPU's run keeps in the host's memory.
    pub host_bytes: usize,
    pub steps: Vec<StepReport>,
    pub buffers: Vec<BufferReport>,
    /// False if later stages, or the bodies of branches and loops, need more.
    pub is_complete: bool,
}

/// Where a step of a run happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Site {
    /// On the function's target.
    Target,
    /// On the CPU, because the GPU lacks the operator or cannot hold its tensors.
    Host,
    /// The step copies a value to the GPU.
    Upload,
    /// The step copies a value from the GPU.
    Download,
}

#[derive(Clone, Debug)]
pub struct StepReport {
    pub site: Site,
    /// What an upload or a download copies.
    pub copied_bytes: usize,
    pub origin: Origin,
    pub kernel: String,
    /// The result's type, as text.
    pub result: String,
    /// Where the result is in the arena, unless it goes straight to the caller.
    pub offset: Option<usize>,
    pub in_place: bool,
    /// What the result takes in the arena.
    pub held_bytes: usize,
    /// The number of the steps that it takes turns with.
    pub group: Option<usize>,
    pub scratch_bytes: usize,
    pub live_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct BufferReport {
    pub origin: Origin,
    pub role: BufferRole,
    /// The step that writes it.
    pub step: Option<usize>,
    /// Those during which it has its bytes to itself.
    pub live: Range<usize>,
    pub bytes: Range<usize>,
    /// Whether those are in an accelerator's local memory, and not in the arena.
    pub is_local: bool,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BufferRole {
    /// A step's result.
    Value,
    /// Working memory.
    Scratch,
    /// An input of the TCU's program. Other targets read the caller's memory, or upload it in a step.
    Input,
    /// An output of the TCU's program.
    Output,
    /// Weights that stay in the TCU's local memory.
    Constants,
}

/// Empties `items` and reuses its allocation for a type of the same layout.
///
/// This is how a list of views, whose lifetime differs in each run, is kept between runs.
pub fn recycle<T, U>(mut items: Vec<T>) -> Vec<U> {
    items.clear();
    items.into_iter().map(|_| unreachable!("the list is empty")).collect()
}
