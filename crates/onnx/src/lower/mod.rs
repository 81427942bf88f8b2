//! ONNX operators as primitives. Each module has a table of its operators, and their lowerings.

mod element_wise;
mod generators;
mod norms;
mod products;
mod reductions;
mod selection;
mod shapes;
mod windows;

use bayplan_graph::{Builder, Invalid, ValueId, ensure, invalid};

use crate::node::Node;
use crate::proto::NodeProto;

type Lowered<T = ValueId> = Result<T, Invalid>;

/// For operators that take any number of inputs.
const VARIADIC: usize = usize::MAX;

const TABLES: &[&[Operator]] = &[
    element_wise::OPERATORS,
    generators::OPERATORS,
    norms::OPERATORS,
    products::OPERATORS,
    reductions::OPERATORS,
    selection::OPERATORS,
    shapes::OPERATORS,
    windows::OPERATORS,
];

pub(crate) struct Operator {
    name: &'static str,
    max_inputs: usize,
    /// Every attribute that the lowering honours. A node with any other is refused.
    attributes: &'static [&'static str],
    lowering: Lowering,
}

enum Lowering {
    FirstOutput(fn(&mut Builder, &Node<'_>) -> Lowered),
    AllOutputs(fn(&mut Builder, &Node<'_>) -> Lowered<Vec<ValueId>>),
}

const fn operator(
    name: &'static str,
    max_inputs: usize,
    attributes: &'static [&'static str],
    lower: fn(&mut Builder, &Node<'_>) -> Lowered,
) -> Operator {
    Operator { name, max_inputs, attributes, lowering: Lowering::FirstOutput(lower) }
}

/// The names of the supported operators, in alphabetical order.
pub fn operator_names() -> Vec<&'static str> {
    let mut names: Vec<_> =
        TABLES.iter().copied().flatten().map(|operator| operator.name).collect();
    names.sort_unstable();
    names
}

pub(crate) fn find(name: &str) -> Lowered<&'static Operator> {
    let found = TABLES.iter().copied().flatten().find(|operator| operator.name == name);
    found.ok_or_else(|| invalid!("the operator {name} is not supported"))
}

impl Operator {
    /// The faults that can be found without knowing the node's input types.
    pub fn check(&self, node: &NodeProto) -> Vec<Invalid> {
        let (name, most) = (self.name, self.max_inputs);
        let given = node.attribute.iter().map(|attribute| attribute.name.as_str());
        let unknown = given.filter(|attribute| !self.attributes.contains(attribute));
        let too_many =
            (node.input.len() > most).then(|| invalid!("{name} takes at most {most} inputs"));
        unknown
            .map(|attribute| invalid!("the attribute `{attribute}` of {name} is not supported"))
            .chain(too_many)
            .collect()
    }

    pub fn lower(&self, builder: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
        match self.lowering {
            Lowering::FirstOutput(lower) => Ok(vec![lower(builder, node)?]),
            Lowering::AllOutputs(lower) => lower(builder, node),
        }
    }
}

/// The order that moves axis `from` to position `to`, and keeps the rest in order.
fn move_axis(rank: usize, from: usize, to: usize) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..rank).filter(|&axis| axis != from).collect();
    axes.insert(to, from);
    axes
}

/// Refuses a `stash_type` other than the default, `f32`, which is the least that kernels use.
fn check_stash_type(node: &Node<'_>) -> Lowered<()> {
    let stash_type = node.int("stash_type")?.unwrap_or(1);
    ensure!(stash_type == 1, "`stash_type` is {stash_type}, and only 1 (float) is supported");
    Ok(())
}
