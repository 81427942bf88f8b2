//! ONNX operators as primitives. Each module has a table of its operators, and their lowerings.

mod activations;
mod arrays;
mod audio;
mod axes;
mod blocks;
mod branches;
mod casts;
mod coded;
mod conv_transpose;
mod convolutions;
mod einsum;
mod element_wise;
mod filters;
mod fourier;
mod generators;
mod images;
mod indexing;
mod indicators;
mod lookup;
mod loops;
mod losses;
mod microsoft;
mod ml;
mod named_activations;
mod ngrams;
mod norms;
mod operands;
mod patches;
mod pools;
mod products;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod retired;
mod sampling;
mod scans;
mod selection;
mod sequences;
mod shapes;
mod sorting;
mod statistics;
mod strings;
mod transformers;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

use bayplan_graph::{Builder, Invalid, ValueId, ensure, invalid};

pub(crate) use self::sequences::Sequence;
use crate::item::Item;
use crate::node::Node;
use crate::proto::NodeProto;
use crate::scope::Scope;

type Lowered<T = ValueId> = Result<T, Invalid>;

/// All of a node's inputs. The node itself has only those that are tensors.
type Inputs = [Option<Item>];

type ItemLowering = fn(&mut Builder, &Node<'_>, &Inputs) -> Lowered<Vec<Item>>;

/// For operators that take any number of inputs.
const VARIADIC: usize = usize::MAX;

const TABLES: &[&[Operator]] = &[
    activations::OPERATORS,
    audio::OPERATORS,
    blocks::OPERATORS,
    branches::OPERATORS,
    casts::OPERATORS,
    conv_transpose::OPERATORS,
    convolutions::OPERATORS,
    einsum::OPERATORS,
    element_wise::OPERATORS,
    filters::OPERATORS,
    fourier::OPERATORS,
    generators::OPERATORS,
    images::OPERATORS,
    indexing::OPERATORS,
    indicators::OPERATORS,
    loops::OPERATORS,
    losses::OPERATORS,
    ngrams::OPERATORS,
    norms::OPERATORS,
    patches::OPERATORS,
    pools::OPERATORS,
    products::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    resize::OPERATORS,
    retired::OPERATORS,
    sampling::OPERATORS,
    scans::OPERATORS,
    selection::OPERATORS,
    sequences::OPERATORS,
    shapes::OPERATORS,
    sorting::OPERATORS,
    statistics::OPERATORS,
];

/// The topics that have several tables.
const GROUPS: &[&[&[Operator]]] = &[
    TABLES,
    microsoft::TABLES,
    ml::TABLES,
    quantised::TABLES,
    strings::TABLES,
    transformers::TABLES,
];

pub(crate) struct Operator {
    /// After its domain and a dot, unless that is the default one.
    name: &'static str,
    max_inputs: usize,
    /// Every attribute that the lowering honours. A node with any other is refused.
    attributes: &'static [&'static str],
    /// What the manual says of it: what is refused, and how it differs from ONNX Runtime.
    note: &'static str,
    /// The input whose lengths are fixed for the run at hand, if the model leaves them free.
    filters: Option<usize>,
    lowering: Lowering,
}

enum Lowering {
    FirstOutput(fn(&mut Builder, &Node<'_>) -> Lowered),
    AllOutputs(fn(&mut Builder, &Node<'_>) -> Lowered<Vec<ValueId>>),
    Items { takes_any_item: fn(usize) -> bool, lower: ItemLowering },
}

const fn operator(
    name: &'static str,
    max_inputs: usize,
    attributes: &'static [&'static str],
    lower: fn(&mut Builder, &Node<'_>) -> Lowered,
) -> Operator {
    Operator {
        name,
        max_inputs,
        attributes,
        note: "",
        filters: None,
        lowering: Lowering::FirstOutput(lower),
    }
}

/// An operator whose lowering gives its outputs in order. It may stop short of the optional ones.
const fn with_outputs(
    name: &'static str,
    max_inputs: usize,
    attributes: &'static [&'static str],
    lower: fn(&mut Builder, &Node<'_>) -> Lowered<Vec<ValueId>>,
) -> Operator {
    Operator {
        name,
        max_inputs,
        attributes,
        note: "",
        filters: None,
        lowering: Lowering::AllOutputs(lower),
    }
}

/// An operator that may give other items than tensors, and take them at the inputs that
/// `takes_any_item` is true of.
const fn with_items(
    name: &'static str,
    max_inputs: usize,
    attributes: &'static [&'static str],
    takes_any_item: fn(usize) -> bool,
    lower: ItemLowering,
) -> Operator {
    let lowering = Lowering::Items { takes_any_item, lower };
    Operator { name, max_inputs, attributes, note: "", filters: None, lowering }
}

fn operators() -> impl Iterator<Item = &'static Operator> {
    GROUPS.iter().copied().flatten().copied().flatten()
}

/// Each supported operator's name, attributes and note, in alphabetical order.
pub fn supported_operators() -> Vec<(&'static str, &'static [&'static str], &'static str)> {
    let mut all: Vec<_> = operators().map(|it| (it.name, it.attributes, it.note)).collect();
    all.sort_unstable();
    all
}

pub(crate) fn find(name: &str) -> Lowered<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| operators().map(|operator| (operator.name, operator)).collect());
    BY_NAME.get(name).copied().ok_or_else(|| invalid!("the operator {name} is not supported"))
}

impl Operator {
    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    const fn with_filters(self, input: usize) -> Self {
        Self { filters: Some(input), ..self }
    }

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

    pub fn apply(
        &self,
        b: &mut Builder,
        scope: &Scope<'_>,
        proto: &NodeProto,
        mut items: Vec<Option<Item>>,
    ) -> Lowered<Vec<Item>> {
        let coding = coded::uncode(b, self.name, &mut items)?;
        let inputs = items.iter().zip(0..).map(|(it, at)| self.tensor_input(at, it.as_ref()));
        let mut node =
            Node { proto, opset: scope.opset, inputs: inputs.collect::<Lowered<_>>()?, scope };
        if let Some((at, weights)) = self.filters.and_then(|at| Some((at, node.optional(at)?))) {
            node.inputs[at] = Some(node.with_fixed_shape(b, weights, "W")?);
        }
        let outputs = self.lower(b, &node, &items)?.into_iter();
        Ok(outputs
            .map(|it| coding.into_iter().fold(it, |it, own| Item::Coded(own, it.into())))
            .collect())
    }

    /// Input `index` as the node has it. An item that the lowering would overlook is refused.
    fn tensor_input(&self, index: usize, item: Option<&Item>) -> Lowered<Option<ValueId>> {
        let tensor = item.map(Item::tensor).transpose();
        match self.lowering {
            Lowering::Items { takes_any_item, .. } if takes_any_item(index) => {
                Ok(tensor.unwrap_or(None))
            }
            _ => tensor.map_err(|cause| invalid!("input {index}: {cause}")),
        }
    }

    fn lower(&self, b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
        let tensors = match self.lowering {
            Lowering::FirstOutput(lower) => vec![lower(b, node)?],
            Lowering::AllOutputs(lower) => lower(b, node)?,
            Lowering::Items { lower, .. } => return lower(b, node, inputs),
        };
        Ok(tensors.into_iter().map(Item::Tensor).collect())
    }
}

fn given(inputs: &Inputs, index: usize) -> Lowered<&Item> {
    inputs.get(index).and_then(Option::as_ref).ok_or_else(|| invalid!("input {index} is missing"))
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
