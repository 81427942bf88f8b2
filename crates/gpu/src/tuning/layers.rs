//! The products that a function has laid out, each as a graph of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Builder, Constant, Graph, InputAxis, Invalid, Op, Size, ValueId};
use bayplan_tensor::ElementType;
use parking_lot::Mutex;

use crate::kernel::tiles::Extent;

/// Products of one kind and one extent share their fastest tile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LayerKind {
    /// The kernel and its weights' format, as the plan has them.
    pub name: String,
    /// How the operands are fetched.
    pub operands: String,
    /// Whether tensor cores may take it.
    pub may_round: bool,
}

/// A product's node, apart from its graph.
pub(super) struct Pattern {
    /// No other has it.
    id: usize,
    op: Op,
    operands: Vec<(Vec<Size>, Option<Constant>)>,
}

pub(super) struct Layer {
    /// The first product of its kind and extent, with fixed shapes.
    pub graph: Result<Graph, Invalid>,
    /// The patterns of all that are like it.
    pub steps: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Layers(Mutex<BTreeMap<(LayerKind, Extent), Layer>>);

impl Layers {
    pub(super) fn note(
        &self,
        kind: &LayerKind,
        extent: Extent,
        pattern: &Pattern,
        sizes: &SizeValues,
    ) {
        let first = || Layer { graph: pattern.graph(sizes), steps: BTreeSet::new() };
        self.0.lock().entry((kind.clone(), extent)).or_insert_with(first).steps.insert(pattern.id);
    }

    pub(super) fn take(&self) -> BTreeMap<(LayerKind, Extent), Layer> {
        std::mem::take(&mut self.0.lock())
    }
}

impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layers({})", self.0.lock().len())
    }
}

impl Pattern {
    pub fn of(graph: &Graph, value: ValueId) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (op, operands) = graph.producer(value).expect("a product is a node");
        let operand = |&it: &ValueId| (graph.ty(it).shape.clone(), graph.as_constant(it).cloned());
        Self {
            id: COUNT.fetch_add(1, Ordering::Relaxed),
            op: op.clone(),
            operands: operands.iter().map(operand).collect(),
        }
    }

    /// The activation is left out, since one such as `sign` would magnify a change in the last digit.
    fn graph(&self, sizes: &SizeValues) -> Result<Graph, Invalid> {
        let (mut builder, mut op, mut operands) = (Builder::default(), self.op.clone(), Vec::new());
        match &mut op {
            Op::MatMul(matmul) => matmul.epilogue.then = None,
            Op::Conv(conv) => {
                conv.epilogue.then = None;
                for pad in conv.window.before.iter_mut().chain(&mut conv.window.after) {
                    *pad = Size::Fixed(sizes.get(*pad));
                }
            }
            _ => unreachable!("only products have tiles"),
        }
        for (position, (shape, constant)) in self.operands.iter().enumerate() {
            let axes = Vec::from_iter(sizes.dims(shape).iter().copied().map(InputAxis::Fixed));
            operands.push(match constant {
                Some(constant) => builder.constant(constant.clone()),
                None => builder.input(&format!("x{position}"), ElementType::F32, &axes)?,
            });
        }
        let result = builder.add(op, &operands)?;
        Ok(builder.finish(vec![("y".into(), result)]))
    }
}
