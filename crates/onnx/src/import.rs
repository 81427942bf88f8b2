//! Turns a model into a graph, or into the list of everything that stands in the way.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use bayplan_graph::{Builder, Graph, Invalid, Origin, ensure, invalid};

use crate::functions::Functions;
use crate::model::{default_opset, qualified_name};
use crate::proto::{FunctionProto, NodeProto, OperatorSetIdProto};
use crate::scope::Scope;
use crate::tensors::TensorReader;
use crate::{Declared, Model, OPSETS, Obstacle, lower};

/// A loop's body is lowered again when a carried shape turns out to change. This bounds the work,
/// which nested loops would multiply.
const LOWERINGS_PER_NODE: usize = 256;

/// What all the scopes of one model share.
pub(crate) struct Importer<'a> {
    pub tensors: &'a TensorReader<'a>,
    pub functions: Functions<'a>,
    lowerings_left: Cell<usize>,
    next_stream: Cell<i64>,
    surveyed: RefCell<HashSet<*const FunctionProto>>,
    obstacles: RefCell<Vec<Obstacle>>,
    obstacle_with_cause: RefCell<HashMap<String, usize>>,
}

pub(crate) fn import(
    model: &Model,
    tensors: &TensorReader<'_>,
    inputs: Vec<Declared>,
    outputs: &[String],
) -> Result<Graph, Vec<Obstacle>> {
    let whole_model = |cause: Invalid| vec![Obstacle { cause: cause.0, places: Vec::new() }];
    let functions = Functions::new(&model.header.functions);
    let node_count = functions.count_nodes(&model.graph.node).map_err(whole_model)?;
    let importer = Importer {
        tensors,
        functions,
        lowerings_left: Cell::new(node_count * LOWERINGS_PER_NODE),
        next_stream: Cell::default(),
        surveyed: RefCell::default(),
        obstacles: RefCell::default(),
        obstacle_with_cause: RefCell::default(),
    };
    let graph = importer.main_graph(model, inputs, outputs).map_err(whole_model)?;
    let obstacles = importer.obstacles.into_inner();
    if obstacles.is_empty() { Ok(graph) } else { Err(obstacles) }
}

/// The version of the default domain among `imports`, or else `inherited`.
pub(crate) fn supported_opset(
    imports: &[OperatorSetIdProto],
    inherited: i64,
) -> Result<i64, Invalid> {
    let (oldest, newest) = (*OPSETS.start(), *OPSETS.end());
    let opset = default_opset(imports).unwrap_or(inherited);
    ensure!(
        OPSETS.contains(&opset),
        "the model uses opset {opset}, and opsets {oldest} to {newest} are supported; \
         `onnx.version_converter` converts between them"
    );
    Ok(opset)
}

impl Importer<'_> {
    /// The graph lacks whatever obstacles are listed for.
    fn main_graph(
        &self,
        model: &Model,
        inputs: Vec<Declared>,
        outputs: &[String],
    ) -> Result<Graph, Invalid> {
        let opset = supported_opset(&model.header.opset_import, *OPSETS.end())?;
        ensure!(!outputs.is_empty(), "the graph has no outputs");
        let mut b = Builder::default();
        let scope = Scope::of_graph(self, &model.graph, opset, &b)?;
        for input in inputs {
            let origin: Origin = format!("input `{}`", input.name).into();
            b.set_origin(origin.clone());
            let value = input.element.and_then(|element| {
                let shape = input.shape.ok_or_else(|| {
                    invalid!("it has no declared shape; declare one, with names for its free axes")
                })?;
                b.input(&input.name, element, &shape)
            });
            scope.define(&input.name, self.note(&origin, value).into(), &origin);
        }

        let mut seen = HashSet::new();
        let names = outputs.iter().map(String::as_str);
        let names: Vec<_> = names.filter(|name| seen.insert(*name)).collect();
        let values = scope.lower(&mut b, &model.graph.node, &names)?;
        let outputs = names.into_iter().zip(values);
        Ok(b.finish(outputs.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()))
    }

    /// Counts the lowering of so many nodes against the limit.
    pub fn count_lowerings(&self, nodes: usize) -> Result<(), Invalid> {
        let left = self.lowerings_left.get().checked_sub(nodes);
        self.lowerings_left.set(left.unwrap_or(0));
        ensure!(left.is_some(), "too many loops whose values change shape lie in one another");
        Ok(())
    }

    /// A number that no other random generator of the model has.
    pub fn new_stream(&self) -> i64 {
        self.next_stream.replace(self.next_stream.get() + 1)
    }

    /// Lists the faults that show without types, inside a node that cannot be lowered.
    pub fn survey_inside(&self, node: &NodeProto) {
        let function = self.functions.called_by(node);
        let function = function.filter(|&function| self.surveyed.borrow_mut().insert(function));
        let in_function = function.into_iter().flat_map(|function| &function.node);
        for inner in node.subgraphs().flat_map(|graph| &graph.node).chain(in_function) {
            if self.functions.called_by(inner).is_none() {
                self.operator(inner, &origin_of(inner));
            }
            self.survey_inside(inner);
        }
    }

    /// The node's operator, or `None` once all the node's plain faults are listed.
    pub fn operator(&self, node: &NodeProto, origin: &Origin) -> Option<&'static lower::Operator> {
        let operator = self.note(origin, lower::find(&qualified_name(node)))?;
        let faults = operator.check(node);
        let is_sound = faults.is_empty();
        faults.into_iter().for_each(|fault| self.refuse(origin, fault));
        is_sound.then_some(operator)
    }

    pub fn note<T>(&self, origin: &Origin, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|cause| self.refuse(origin, cause)).ok()
    }

    pub fn refuse(&self, origin: &Origin, Invalid(cause): Invalid) {
        let mut obstacles = self.obstacles.borrow_mut();
        let index =
            *self.obstacle_with_cause.borrow_mut().entry(cause.clone()).or_insert_with(|| {
                obstacles.push(Obstacle { cause, places: Vec::new() });
                obstacles.len() - 1
            });
        obstacles[index].places.push(origin.clone());
    }
}

/// A node without a name goes by its first output.
pub(crate) fn origin_of(node: &NodeProto) -> Origin {
    let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    format!("{} `{name}`", node.op_type).into()
}
