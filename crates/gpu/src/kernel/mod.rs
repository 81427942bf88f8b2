//! Which shaders compute a node, and how they are dispatched for its sizes.
//!
//! Every kernel gives `f32`, but for the cast to `f16`. Other types are only ever read.

mod addressing;
mod attention;
mod concat;
mod epilogue;
mod functions;
mod gather;
mod map;
mod narrow;
mod pad;
pub(crate) mod product;
mod reduce;
mod resample;
mod rows;
pub(crate) mod tiles;
mod update_cache;
mod window;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Invalid, Op, ValueId};
use bayplan_plan::views::DeviceGraph;
use bayplan_tensor::ElementType;
pub use tiles::Tile;

use crate::Settings;
use crate::shader::{Given, Shader, ShaderBuilder};

pub(crate) struct Kernel {
    pub description: String,
    pub shaders: Vec<Shader>,
    pub launcher: Launcher,
}

/// It is not called for an empty result.
pub(crate) type Launcher = Box<dyn Fn(&SizeValues) -> Result<Launch, Invalid> + Send + Sync>;

#[derive(Debug, Default)]
pub struct Launch {
    pub(crate) dispatches: Vec<Dispatch>,
    pub scratch_bytes: usize,
    /// What was chosen for these sizes, for people.
    pub detail: String,
    /// The most loop iterations of one invocation, where that grows with the sizes.
    pub iterations: usize,
}

#[derive(Debug)]
pub(crate) struct Dispatch {
    /// A position among the kernel's.
    pub shader: usize,
    pub groups: usize,
    pub given: Given,
}

impl Kernel {
    fn new(
        description: impl Into<String>,
        shaders: impl IntoIterator<Item = Shader>,
        launcher: impl Fn(&SizeValues) -> Result<Launch, Invalid> + Send + Sync + 'static,
    ) -> Self {
        let shaders = shaders.into_iter().collect();
        Self { description: description.into(), shaders, launcher: Box::new(launcher) }
    }
}

impl Launch {
    /// One dispatch of the kernel's only shader.
    fn single(groups: usize, given: Given) -> Self {
        Self { dispatches: vec![Dispatch::new(0, groups, given)], ..Self::default() }
    }
}

impl Dispatch {
    fn new(shader: usize, groups: usize, given: Given) -> Self {
        Self { shader, groups, given: given.number("groups", groups) }
    }
}

pub(crate) struct Selector<'a> {
    pub graph: &'a Graph,
    pub settings: &'a Settings,
    /// For each value, or empty before that is decided.
    pub on_gpu: &'a [bool],
}

impl<'a> From<&Selector<'a>> for DeviceGraph<'a> {
    fn from(selector: &Selector<'a>) -> Self {
        Self { graph: selector.graph, on_device: selector.on_gpu }
    }
}

impl Selector<'_> {
    /// `None` if the GPU lacks the operator, its types or its attributes.
    pub fn select(&self, value: ValueId) -> Option<Kernel> {
        let (op, operands) = self.graph.producer(value)?;
        let element = |value| self.graph.ty(value).element;
        if let (Op::Cast(_), &[x]) = (op, operands)
            && [x, value].map(element) == [ElementType::F32, ElementType::F16]
        {
            return Some(narrow::select(self, value, x));
        }
        let is_readable = |&operand: &ValueId| ShaderBuilder::can_read(element(operand));
        if element(value) != ElementType::F32 || !operands.iter().all(is_readable) {
            return None;
        }
        match op {
            Op::Attention(attention) => Some(attention::select(self, value, attention, operands)),
            Op::Concat(concat) => Some(concat::select(self, value, concat, operands)),
            Op::Conv(conv) => window::select_depthwise(self, value, conv, operands)
                .or_else(|| product::select_conv(self, value, conv, operands)),
            Op::Formula(formula) => map::select_formula(self, value, formula, operands),
            Op::Gather(gather) => gather::select(self, value, gather, operands),
            Op::MatMul(matmul) => product::select_matmul(self, value, matmul, operands),
            Op::Normalize(norm) => Some(rows::select_norm(self, value, norm, operands)),
            Op::Pad(pad) => Some(pad::select(self, value, pad, operands)),
            Op::Pool(pool) => window::select_pool(self, value, pool, operands[0]),
            Op::Reduce(reduce) => Some(reduce::select(self, value, reduce, operands[0])),
            Op::Resample(op) => Some(resample::select(self, value, op, operands)),
            Op::Softmax(softmax) => Some(rows::select_softmax(self, value, softmax, operands[0])),
            Op::UpdateCache(update) => Some(update_cache::select(self, value, update, operands)),
            _ => map::select(self, value, op, operands),
        }
    }

    /// The value whose memory `value` is: itself, unless it is a reshape.
    pub fn memory_of(&self, value: ValueId) -> ValueId {
        DeviceGraph::from(self).memory_of(value)
    }

    fn shader(&self, main: &'static str, threads: usize) -> ShaderBuilder<'_> {
        ShaderBuilder::new(self.graph, main, threads)
    }

    fn shape(&self, value: ValueId) -> Vec<bayplan_graph::Size> {
        self.graph.ty(value).shape.clone()
    }
}

fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}
