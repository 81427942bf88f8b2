//! A graph as turns of the host and the GPU, with a place for every value. None of it depends on the
//! inputs' sizes.

mod lowering;

use std::ops::Range;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Constant, MultiplyAdds, Origin, RunError, TensorType};
use bayplan_memory::{BufferId, Schedule};
use bayplan_tensor::shape::byte_len;
pub(crate) use lowering::{Lowered, lower};

use crate::kernel::Launcher;

#[derive(Default)]
pub(crate) struct Program {
    pub turns: Vec<Turn>,
    /// Those of all the GPU's turns.
    pub steps: Vec<Step>,
    /// The same steps, as the planner sees them.
    pub schedule: Schedule,
    pub host_values: Vec<HostValue>,
    /// For each output.
    pub outputs: Vec<Output>,
}

pub(crate) enum Turn {
    /// The values are positions among the host's. `part` is one among the parts of the graph.
    Host { part: usize, inputs: Vec<usize>, outputs: Vec<usize> },
    /// Uploads, then kernels, then downloads. It is one submission.
    Gpu(Range<usize>),
}

/// A value that passes through the host's memory.
pub(crate) struct HostValue {
    pub source: HostSource,
    pub label: Label,
    /// Whether the host computes with it, and does not just upload it.
    pub is_read: bool,
}

pub(crate) enum HostSource {
    Input(usize),
    Constant(Constant),
    Computed,
    /// Its shape depends on data, so it stays in the last part's arena.
    Late,
}

pub(crate) enum Output {
    /// A download delivers it.
    Downloaded,
    Host(usize),
    /// The last part's output at this position.
    Late(usize),
}

/// A value's type, and where in the model it comes from.
#[derive(Clone)]
pub(crate) struct Label {
    pub ty: TensorType,
    pub origin: Origin,
}

impl Label {
    pub fn bytes(&self, sizes: &SizeValues) -> Result<usize, RunError> {
        byte_len(self.ty.element, &sizes.dims(&self.ty.shape))
            .map_err(|it| RunError::node(&self.origin, it))
    }

    pub fn describe(&self, sizes: &SizeValues) -> String {
        format!("{}{:?}", self.ty.element, &sizes.dims(&self.ty.shape)[..])
    }
}

pub(crate) struct Step {
    pub action: Action,
    /// What it writes, or else downloads.
    pub buffer: BufferId,
    pub label: Label,
}

pub(crate) enum Action {
    Upload {
        value: usize,
    },
    Compute(Computation),
    /// To a value of the host, to outputs, or to both.
    Download {
        value: Option<usize>,
        outputs: Vec<usize>,
    },
}

pub(crate) struct Computation {
    pub description: String,
    pub launcher: Launcher,
    /// For each of the kernel's shaders, its pipeline's position and what it binds.
    pub shaders: Vec<(usize, Vec<Place>)>,
    pub scratch: BufferId,
    pub multiply_adds: MultiplyAdds,
    /// A gather's indices among the host's values, and the length of its axis.
    pub indices: Option<(usize, bayplan_graph::Size)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Weights(usize),
    Arena(BufferId),
}
