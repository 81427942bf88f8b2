//! Nodes, and the graph that holds them.

use std::sync::Arc;

use bayplan_tensor::scalar::Scalar;

use crate::cutting::Note;
use crate::size::{Requirement, Sizes};
use crate::{Constant, Op, TensorType};

/// The node of the model that a node came from, as messages name it. No pass looks at it.
pub type Origin = Arc<str>;

/// A node's position in its graph, and the value that the node defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub(crate) usize);

impl ValueId {
    /// The position, for side tables.
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Debug)]
pub enum Definition {
    /// The graph input at this position.
    Input(usize),
    Constant(Constant),
    /// An operator and its operands, which are earlier values.
    Op(Op, Vec<ValueId>),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub definition: Definition,
    pub ty: TensorType,
    pub origin: Origin,
    /// Whether the model holds these elements as `f16`, so that a back end may store them that way.
    /// A value that only a pass or an operator's lowering makes may need more range.
    pub is_half: bool,
}

impl Node {
    pub fn operands(&self) -> &[ValueId] {
        match &self.definition {
            Definition::Op(_, operands) => operands,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<(String, ValueId)>,
    pub(crate) outputs: Vec<(String, ValueId)>,
    pub(crate) sizes: Sizes,
    pub(crate) requirements: Vec<Requirement>,
    /// They hold only until the first pass.
    pub(crate) notes: Vec<Note>,
}

impl Graph {
    /// Every node, in running order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (ValueId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (ValueId(index), node))
    }

    pub fn node(&self, value: ValueId) -> &Node {
        &self.nodes[value.0]
    }

    pub fn inputs(&self) -> &[(String, ValueId)] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[(String, ValueId)] {
        &self.outputs
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// What the nodes need of their sizes and could not prove.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    pub fn ty(&self, value: ValueId) -> &TensorType {
        &self.node(value).ty
    }

    /// Whether the shape of `value` depends on data.
    pub fn is_late(&self, value: ValueId) -> bool {
        self.sizes.stage_of(&self.ty(value).shape) > 0
    }

    /// The operator that computes `value`, and its operands.
    pub fn producer(&self, value: ValueId) -> Option<(&Op, &[ValueId])> {
        match &self.node(value).definition {
            Definition::Op(op, operands) => Some((op, operands)),
            _ => None,
        }
    }

    pub fn as_constant(&self, value: ValueId) -> Option<&Constant> {
        match &self.node(value).definition {
            Definition::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// The element of a constant that has exactly one.
    pub fn as_scalar(&self, value: ValueId) -> Option<Scalar> {
        self.as_constant(value)?.as_scalar()
    }

    /// The graph with `change` applied to the bodies of its own nodes.
    pub(crate) fn map_bodies(mut self, change: &mut dyn FnMut(Self) -> Self) -> Self {
        for node in &mut self.nodes {
            if let Definition::Op(Op::Control(control), _) = &mut node.definition {
                for body in &mut control.bodies {
                    let graph = Arc::unwrap_or_clone(std::mem::take(&mut body.graph));
                    body.graph = Arc::new(change(graph));
                }
            }
        }
        self
    }

    /// Replaces each constant, also in bodies, by what `change` makes of it. The type must not change.
    pub fn replace_constants<E>(
        &mut self,
        change: &mut impl FnMut(&Constant) -> Result<Constant, E>,
    ) -> Result<(), E> {
        self.nodes.iter_mut().try_for_each(|node| match &mut node.definition {
            Definition::Constant(constant) => change(constant).map(|new| *constant = new),
            Definition::Op(Op::Control(control), _) => (control.bodies.iter_mut())
                .try_for_each(|body| Arc::make_mut(&mut body.graph).replace_constants(change)),
            _ => Ok(()),
        })
    }

    /// For each value, how many operands and graph outputs refer to it.
    pub fn reader_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        let outputs = self.outputs.iter().map(|(_, value)| value);
        for value in self.nodes.iter().flat_map(Node::operands).chain(outputs) {
            counts[value.0] += 1;
        }
        counts
    }
}
