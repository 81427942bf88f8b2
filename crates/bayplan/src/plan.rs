//! Where the bytes of a run go.

pub use bayplan_graph::backend::Site;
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
    /// What each context of a GPU keeps in the host's memory, for the steps there and for the values
    /// that cross. It is 0 for other targets.
    pub host_bytes: usize,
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
    /// Where the step happens.
    pub site: Site,
    /// What an upload or a download copies.
    pub copied_bytes: usize,
    /// The kernel, and what is fused into it.
    pub kernel: String,
    /// The result's type and shape.
    pub result: String,
    /// Where the result is in the arena, or `None` if it is elsewhere, such as in an output.
    pub offset: Option<usize>,
    /// Whether the result overwrites an operand.
    pub in_place: bool,
    /// What the result takes in the arena. Within a group that may be only a few of its rows.
    pub held_bytes: usize,
    /// Steps with the same number take turns, and pass their results on through local memory.
    pub group: Option<usize>,
    /// The kernel's working memory, for all threads.
    pub scratch_bytes: usize,
    /// All that is live in the arena during the step.
    pub live_bytes: usize,
}

impl MemoryPlan {
    /// What the steps at `site` copy in one run.
    pub fn copied_bytes(&self, site: Site) -> usize {
        self.steps.iter().filter(|step| step.site == site).map(|step| step.copied_bytes).sum()
    }

    pub(crate) fn new(report: MemoryReport) -> Self {
        let MemoryReport {
            constants_bytes,
            arena_bytes,
            live_peak_bytes,
            host_bytes,
            steps,
            is_complete,
        } = report;
        let steps = steps.into_iter().map(|step: StepReport| PlannedStep {
            node: step.origin.to_string(),
            site: step.site,
            copied_bytes: step.copied_bytes,
            kernel: step.kernel,
            result: step.result,
            offset: step.offset,
            in_place: step.in_place,
            held_bytes: step.held_bytes,
            group: step.group,
            scratch_bytes: step.scratch_bytes,
            live_bytes: step.live_bytes,
        });
        Self {
            constants_bytes,
            arena_bytes,
            live_peak_bytes,
            host_bytes,
            steps: steps.collect(),
            is_complete,
        }
    }
}
