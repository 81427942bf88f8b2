//! The life cycle that every back end shares.
//!
//! ```text
//! setup_runs  ( before_run  execute  after_run )*  tear_down_runs
//! ```
//!
//! Whoever drives it ends whatever they began: `after_run` follows `before_run`, and
//! `tear_down_runs` follows `setup_runs`, even if something failed. Only `execute` is ever skipped.

use bayplan_graph::size::SizeValues;
use bayplan_tensor::{TensorView, TensorViewMut};

use crate::report::MemoryReport;
use crate::{Budget, RunError, Signature};

/// A graph compiled for one target, shared by all callers. It never sees a caller's memory.
pub trait Backend: Send + Sync {
    /// The bytes that `setup_runs` takes.
    fn constants_bytes(&self) -> usize;

    /// The most memory that `setup_runs` takes on its way, if that is more than it keeps, or else 0.
    fn packing_peak(&self) -> usize {
        0
    }

    /// Packs or uploads the constants.
    fn setup_runs(&mut self) -> Result<(), RunError>;

    /// Whether only a device touches the output at this position, so that it can stay there. A cache
    /// that grows in place then [must](crate::PlannedRunner::run_keeping).
    fn is_on_device(&self, _output: usize) -> bool {
        false
    }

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

/// One caller's state and working memory in a back end. A failed run leaves it usable.
pub trait Runner: Send + Sync {
    /// Lays memory out for the call's sizes, and brings the inputs to where they are needed.
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError>;

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError>;

    /// Brings the outputs back to the caller if `succeeded`, and lets go of the call.
    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError>;

    /// The bytes of an output that [is late](crate::Port::is_late), after a run that succeeded.
    fn late_output(&self, position: usize) -> &[u8];
}

/// The caller's memory for one run, in the graph's order and already checked against its types.
#[derive(Debug)]
pub struct Call<'a, 'input, 'output> {
    pub signature: &'a Signature,
    /// Stage 0 is evaluated. The back end adds the others as it reaches them.
    pub sizes: &'a mut SizeValues,
    /// It counts the memory that the runner holds, from one run to the next.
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

/// Empties `items` and reuses its allocation for a type of the same layout.
///
/// This is how a list of views, whose lifetime differs in each run, is kept between runs.
pub fn recycle<T, U>(mut items: Vec<T>) -> Vec<U> {
    items.clear();
    items.into_iter().map(|_| unreachable!("the list is empty")).collect()
}
