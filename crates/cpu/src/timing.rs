//! Puts steps and phases in the trace, with the helpers' parts in them.

use bayplan_graph::size::SizeValues;
use bayplan_graph::trace::{self, Help, StepCall, StepTimer};
use bayplan_kernels::watch_helpers;

use crate::program::Step;

pub(crate) fn shared_phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    if !trace::is_on() {
        return work();
    }
    let (outcome, helpers) = trace::phase(name, || watch_helpers(work));
    trace::note_phase(name, &helpers);
    outcome
}

/// A step that has run while the trace is on, and has yet to be described.
pub(crate) struct TimedStep(StepTimer, Vec<Help>);

impl TimedStep {
    pub fn run<T>(work: impl FnOnce() -> T) -> (T, Self) {
        let timer = StepTimer::start();
        let (outcome, helpers) = watch_helpers(work);
        (outcome, Self(timer, helpers))
    }

    /// `part` is how much of the step's result this call computed: 1 for all of it.
    pub fn note(self, step: &Step, sizes: &SizeValues, part: f64) {
        self.0.stop((&step.origin, std::ptr::from_ref(step).addr()), &self.1, || StepCall {
            kernel: step.action.describe(),
            result: step.result.describe(sizes),
            flops: part * step.multiply_adds.flops(sizes),
        });
    }
}
