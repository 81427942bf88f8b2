//! Which shaders compute a node, and how they are dispatched for its sizes.
//!
//! Arithmetic on floats is in `f32`. Kernels that only move or round them also give `f16` and `bf16`,
//! and most can [store](halves) an `f32` result as `f16`.

mod addressing;
mod append;
mod attention;
mod concat;
mod epilogue;
mod expression;
mod few_rows;
mod functions;
mod gather;
pub(crate) mod halves;
mod integers;
mod map;
mod packed;
mod pad;
pub(crate) mod product;
mod reduce;
mod resample;
mod rows;
mod search;
pub(crate) mod tiles;
mod update_cache;
mod window;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Invalid, Op, ValueId};
use bayplan_plan::views::{DeviceGraph, Readers};
use bayplan_tensor::ElementType;
pub use tiles::Tile;

use crate::Settings;
use crate::shader::{Given, Shader, ShaderBuilder, is_half, is_long};

pub(crate) struct Kernel {
    pub description: String,
    pub shaders: Vec<Shader>,
    pub launcher: Launcher,
}

/// It is not called for an empty result.
pub(crate) type Launcher = Box<dyn Fn(&SizeValues) -> Result<Launch, Invalid> + Send + Sync>;

#[derive(Debug, Default, PartialEq)]
pub struct Launch {
    pub(crate) dispatches: Vec<Dispatch>,
    pub scratch_bytes: usize,
    /// What was chosen for these sizes, for people.
    pub detail: String,
    /// The most loop iterations of one invocation, where that grows with the sizes.
    pub iterations: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Dispatch {
    /// A position among the kernel's.
    pub shader: usize,
    pub groups: usize,
    pub given: Given,
    /// For each tensor of which it binds a part, the binding's position and the part's first byte.
    pub starts: Vec<(usize, usize)>,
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

    /// Adds to the detail.
    pub(crate) fn note(&mut self, text: &str) {
        self.detail.extend([if self.detail.is_empty() { "" } else { ", " }, text]);
    }
}

impl Dispatch {
    fn new(shader: usize, groups: usize, given: Given) -> Self {
        Self { shader, groups, given: given.number("groups", groups), starts: Vec::new() }
    }
}

pub(crate) struct Selector<'a> {
    pub graph: &'a Graph,
    pub settings: &'a Settings,
    pub sides: DeviceGraph<'a>,
    /// The node that it selects a kernel for.
    pub node: ValueId,
}

impl<'a> From<&Selector<'a>> for DeviceGraph<'a> {
    fn from(selector: &Selector<'a>) -> Self {
        selector.sides
    }
}

impl<'a> Selector<'a> {
    /// For before it is decided which other nodes the GPU has.
    pub fn alone(graph: &'a Graph, settings: &'a Settings, node: ValueId) -> Self {
        let (readers, binding_bytes) = (Readers::UNKNOWN, settings.abilities.binding_bytes);
        let sides = DeviceGraph { graph, on_device: &[], readers, halves: &[], binding_bytes };
        Self { graph, settings, sides, node }
    }

    /// `None` if the GPU lacks the operator, its types or its attributes.
    pub fn select(&self) -> Option<Kernel> {
        let value = self.node;
        let (op, operands) = self.graph.producer(value)?;
        if !operands.iter().all(|&operand| ShaderBuilder::can_read(self.element(operand))) {
            return None;
        }
        match (op, self.element(value)) {
            (Op::Append(append), _) => append::select(self, value, append, operands),
            (Op::ArgExtreme(op), _) => search::select_extreme(self, value, op, operands[0]),
            (Op::ArgSort(op), _) => search::select_sort(self, value, op, operands[0]),
            (Op::Gather(gather), _) => gather::select(self, value, gather, operands),
            (_, element) if is_long(element) => integers::select(self, value, op, operands),
            (Op::UpdateCache(update), element) if is_half(element) => {
                Some(update_cache::select(self, value, update, operands))
            }
            (_, element) if is_half(element) => map::select(self, value),
            (_, ElementType::F32) => {
                Some(few_rows::unless_absorbed(self, value, self.select_f32(value, op, operands)?))
            }
            _ => None,
        }
    }

    fn select_f32(&self, value: ValueId, op: &Op, operands: &[ValueId]) -> Option<Kernel> {
        match op {
            Op::Attention(attention) => Some(attention::select(self, value, attention, operands)),
            Op::Concat(concat) => Some(concat::select(self, value, concat, operands)),
            Op::Conv(conv) => window::select_depthwise(self, value, conv, operands)
                .or_else(|| product::select_conv(self, value, conv, operands)),
            Op::MatMul(matmul) => few_rows::add_to(
                self,
                value,
                product::select_matmul(self, value, matmul, operands)?,
            ),
            Op::Normalize(norm) => Some(rows::select_norm(self, value, norm, operands)),
            Op::Pad(pad) => Some(pad::select(self, value, pad, operands)),
            Op::Pool(pool) => window::select_pool(self, value, pool, operands[0]),
            Op::Reduce(reduce) => Some(reduce::select(self, value, reduce, operands[0])),
            Op::Resample(op) => Some(resample::select(self, value, op, operands)),
            Op::Softmax(softmax) => Some(rows::select_softmax(self, value, softmax, operands[0])),
            Op::UpdateCache(update) => Some(update_cache::select(self, value, update, operands)),
            _ => map::select(self, value),
        }
    }

    /// The value whose memory `value` is: itself, unless it is a reshape.
    pub fn memory_of(&self, value: ValueId) -> ValueId {
        self.sides.memory_of(value)
    }

    pub fn shader(&self, main: &'static str, threads: usize) -> ShaderBuilder<'a> {
        ShaderBuilder::new(self.sides, self.node, main, threads)
    }

    /// The type in which the result is stored.
    fn stored_element(&self) -> ElementType {
        self.sides.stored_element(self.node)
    }

    /// The operator that computes `value` and its operands, if a kernel may read through that node.
    fn producer_on_gpu(&self, value: ValueId) -> Option<(&Op, &[ValueId])> {
        self.sides.producer_on_device(value)
    }

    fn element(&self, value: ValueId) -> ElementType {
        self.graph.ty(value).element
    }

    fn shape(&self, value: ValueId) -> Vec<bayplan_graph::Size> {
        self.graph.ty(value).shape.clone()
    }
}

fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The product of the lengths that are fixed, and whether all are.
fn least_volume(shape: &[bayplan_graph::Size]) -> (usize, bool) {
    let fixed = shape.iter().filter_map(|len| len.fixed());
    (fixed.clone().fold(1, usize::saturating_mul), fixed.count() == shape.len())
}
