//! Where the bytes of a run go.

mod export;

use std::ops::Range;

pub use bayplan_plan::report::{BufferRole, Site};
use bayplan_plan::report::{MemoryReport, StepReport};

use crate::Strategy;

/// The memory that a run needs for one set of input shapes, besides its inputs and outputs.
///
/// ```
/// # use bayplan::{Model, Options};
/// # let function = Model::load("../../examples/digits/digits.onnx")?.compile(&Options::new())?;
/// let plan = function.plan([("image", [64, 1, 8, 8])])?;
/// assert!(plan.buffers.iter().all(|buffer| buffer.offset + buffer.bytes <= plan.arena_bytes));
/// let page = plan.to_html("digits");
/// # Ok::<(), bayplan::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The name and shape of each input, with which the plan was made.
    pub inputs: Vec<(String, Vec<usize>)>,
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
    /// All that has a place in the arena, or in the TCU's local memory.
    pub buffers: Vec<PlannedBuffer>,
    /// For the TCU, what each strategy would give. It is empty for other targets.
    pub strategies: Vec<StrategyPlan>,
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
    /// Two for each multiply-add of a product, a convolution or attention. The TCU reports none.
    pub flops: f64,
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
    /// Steps with the same number are interleaved, and pass their results on through local memory.
    pub group: Option<usize>,
    /// The kernel's working memory, for all threads.
    pub scratch_bytes: usize,
    /// All that is live in the arena during the step.
    pub live_bytes: usize,
}

/// A range of bytes over a range of steps. No two in one memory overlap in both.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedBuffer {
    /// The model's node or input that it comes from, for people.
    pub node: String,
    /// What it holds.
    pub role: BufferRole,
    /// The position of the step that writes it, if one does.
    pub step: Option<usize>,
    /// The steps during which it holds its bytes. One that overwrites it in place does not count.
    pub live: Range<usize>,
    /// Its first byte.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
    /// Whether it is in the TCU's local memory, and not in the arena.
    pub is_local: bool,
}

/// What one strategy makes of a model on the TCU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StrategyPlan {
    /// Which it is.
    pub strategy: Strategy,
    /// Whether the function was compiled with it.
    pub is_chosen: bool,
    /// The least `local_depth` with which it fits.
    pub least_local_depth: usize,
    /// The length of one run by Tensil's estimator, if it fits.
    pub cycles: Option<u64>,
    /// The same by a model of the hardware.
    pub hardware_cycles: Option<u64>,
    /// Where it puts everything, if it fits. That plan has no `inputs` or `strategies`.
    pub plan: Option<MemoryPlan>,
}

impl MemoryPlan {
    /// What the steps at `site` copy in one run.
    pub fn copied_bytes(&self, site: Site) -> usize {
        self.steps.iter().filter(|step| step.site == site).map(|step| step.copied_bytes).sum()
    }

    /// The arithmetic of the steps at `site` in one run. See [`PlannedStep::flops`].
    pub fn flops(&self, site: Site) -> f64 {
        self.steps.iter().filter(|step| step.site == site).fold(0.0, |sum, step| sum + step.flops)
    }

    pub(crate) fn new(report: MemoryReport) -> Self {
        let MemoryReport {
            constants_bytes,
            arena_bytes,
            live_peak_bytes,
            host_bytes,
            steps,
            buffers,
            is_complete,
        } = report;
        let buffers = buffers.into_iter().map(|buffer| PlannedBuffer {
            node: buffer.origin.to_string(),
            role: buffer.role,
            step: buffer.step,
            live: buffer.live,
            offset: buffer.bytes.start,
            bytes: buffer.bytes.len(),
            is_local: buffer.is_local,
        });
        let steps = steps.into_iter().map(|step: StepReport| PlannedStep {
            node: step.origin.to_string(),
            site: step.site,
            copied_bytes: step.copied_bytes,
            flops: step.flops,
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
            inputs: Vec::new(),
            steps: steps.collect(),
            buffers: buffers.collect(),
            strategies: Vec::new(),
            is_complete,
        }
    }
}
