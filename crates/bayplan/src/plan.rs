//! Where the bytes of a run go.

use bayplan_graph::backend::{MemoryReport, StepReport};

/// The memory that a run needs for one set of input shapes, besides its inputs and outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The packed weights, which all contexts share.
    pub constants_bytes: usize,
    /// Each context's one block of the target's main memory, for values and kernels' scratch.
    pub arena_bytes: usize,
    /// The most bytes live at one step: the floor for `arena_bytes`.
    pub live_peak_bytes: usize,
    /// The steps, in running order.
    pub steps: Vec<PlannedStep>,
    /// False if the run needs more than shapes can tell. The plan then ends at the first size that
    /// depends on data, and leaves out the bodies of branches and loops.
    pub is_complete: bool,
}

/// One kernel call. Its texts are for people, and their wording may change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedStep {
    /// The model's node that the step comes from.
    pub node: String,
    /// The kernel, and what is fused into it.
    pub kernel: String,
    /// The result's type and shape.
    pub result: String,
    /// Where the result is in the arena, or `None` if it is elsewhere, such as in an output.
    pub offset: Option<usize>,
    /// Whether the result overwrites an operand.
    pub in_place: bool,
    /// The kernel's working memory, for all threads.
    pub scratch_bytes: usize,
    /// All that is live in the arena during the step.
    pub live_bytes: usize,
}

impl MemoryPlan {
    pub(crate) fn new(report: MemoryReport) -> Self {
        let MemoryReport { constants_bytes, arena_bytes, live_peak_bytes, steps, is_complete } =
            report;
        let steps = steps.into_iter().map(|step| {
            let StepReport { origin, kernel, result, offset, in_place, scratch_bytes, live_bytes } =
                step;
            PlannedStep {
                node: origin.to_string(),
                kernel,
                result,
                offset,
                in_place,
                scratch_bytes,
                live_bytes,
            }
        });
        Self { constants_bytes, arena_bytes, live_peak_bytes, steps: steps.collect(), is_complete }
    }
}
