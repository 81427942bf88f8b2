//! Where the bytes of a run go, in the form that every back end reports.

use std::ops::Range;

use bayplan_graph::Origin;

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
    /// Two for each multiply-add of a product, a convolution or attention.
    pub flops: f64,
    pub origin: Origin,
    pub kernel: String,
    /// The result's type, as text.
    pub result: String,
    /// Where the result is in the arena, unless it goes straight to the caller.
    pub offset: Option<usize>,
    pub in_place: bool,
    /// What the result takes in the arena.
    pub held_bytes: usize,
    /// The number of the group of steps with which it is interleaved, band by band.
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
    /// The steps during which it has its bytes to itself.
    pub live: Range<usize>,
    pub bytes: Range<usize>,
    /// Whether `bytes` are in an accelerator's local memory, and not in the arena.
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
