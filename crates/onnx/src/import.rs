//! Walks a model's nodes, lowering each and collecting everything that cannot be.

use std::collections::{HashMap, HashSet};

use bayplan_graph::{Builder, Graph, Invalid, Origin, ValueId, ensure, invalid};

use crate::model::qualified_name;
use crate::node::Node;
use crate::order::needed_nodes;
use crate::proto::{NodeProto, TensorProto};
use crate::tensors::TensorReader;
use crate::{Declared, Model, OPSETS, Obstacle, lower};

/// What a name in the model stands for.
#[derive(Clone)]
enum Binding<'a> {
    Value(ValueId),
    /// An initializer that nothing has read yet.
    Weight(&'a TensorProto),
    /// An optional output of a node that is otherwise supported.
    Unsupported(Origin),
    /// It depends on an obstacle that is already listed.
    Blocked,
}

struct Importer<'a> {
    builder: Builder,
    opset: i64,
    tensors: &'a TensorReader<'a>,
    names: HashMap<&'a str, Binding<'a>>,
    obstacles: Vec<Obstacle>,
    obstacle_with_cause: HashMap<String, usize>,
}

pub(crate) fn import<'a>(
    model: &'a Model,
    tensors: &'a TensorReader<'a>,
) -> Result<Graph, Vec<Obstacle>> {
    let whole_model = |cause: Invalid| vec![Obstacle { cause: cause.0, places: Vec::new() }];
    let opset = check_header(model).map_err(whole_model)?;
    let nodes = needed_nodes(&model.graph).map_err(whole_model)?;
    let inputs = model.inputs();

    let weights = model.graph.initializer.iter();
    let mut importer = Importer {
        builder: Builder::default(),
        opset,
        tensors,
        names: weights.map(|weight| (weight.name.as_str(), Binding::Weight(weight))).collect(),
        obstacles: Vec::new(),
        obstacle_with_cause: HashMap::new(),
    };
    inputs.iter().for_each(|input| importer.input(input));
    nodes.into_iter().for_each(|node| importer.node(node));

    let mut seen = HashSet::new();
    let names =
        model.graph.output.iter().map(|output| &output.name).filter(|name| seen.insert(*name));
    let outputs = names
        .filter_map(|name| {
            Some((name.clone(), importer.value(name, &format!("output `{name}`").into())?))
        })
        .collect();
    if importer.obstacles.is_empty() {
        Ok(importer.builder.finish(outputs))
    } else {
        Err(importer.obstacles)
    }
}

/// Returns the opset.
fn check_header(model: &Model) -> Result<i64, Invalid> {
    let (oldest, newest) = (*OPSETS.start(), *OPSETS.end());
    let opset = model.opset().unwrap_or(newest);
    ensure!(
        OPSETS.contains(&opset),
        "the model uses opset {opset}, and opsets {oldest} to {newest} are supported; \
         `onnx.version_converter` converts between them"
    );
    ensure!(model.graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
    ensure!(!model.graph.output.is_empty(), "the graph has no outputs");
    Ok(opset)
}

impl<'a> Importer<'a> {
    fn input(&mut self, input: &'a Declared) {
        let origin: Origin = format!("input `{}`", input.name).into();
        self.builder.set_origin(origin.clone());
        let value = input.element.clone().and_then(|element| {
            let shape = input.shape.as_ref().ok_or_else(|| {
                invalid!("it has no declared shape; declare one, with names for its free axes")
            })?;
            self.builder.input(&input.name, element, shape)
        });
        let binding = self.note(&origin, value).map_or(Binding::Blocked, Binding::Value);
        self.define(&input.name, binding, &origin);
    }

    fn node(&mut self, proto: &'a NodeProto) {
        let origin = origin_of(proto);
        let operator = self.note(&origin, lower::find(&qualified_name(proto)));
        let faults = operator.map(|operator| operator.check(proto)).unwrap_or_default();
        let operator = operator.filter(|_| faults.is_empty());
        faults.into_iter().for_each(|fault| self.refuse(&origin, fault));

        // Collected in full before any is unwrapped, so that each one's obstacle is listed.
        let inputs: Vec<Option<Option<ValueId>>> = (proto.input.iter())
            .map(
                |name| {
                    if name.is_empty() { Some(None) } else { self.value(name, &origin).map(Some) }
                },
            )
            .collect();
        let results = operator.zip(inputs.into_iter().collect()).and_then(|(operator, inputs)| {
            self.builder.set_origin(origin.clone());
            let node = Node { proto, opset: self.opset, inputs, tensors: self.tensors };
            let results = operator.lower(&mut self.builder, &node);
            self.note(&origin, results)
        });

        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let binding = match results.as_ref().map(|values| values.get(index)) {
                Some(Some(&value)) => Binding::Value(value),
                Some(None) => Binding::Unsupported(origin.clone()),
                None => Binding::Blocked,
            };
            self.define(name, binding, &origin);
        }
    }

    fn define(&mut self, name: &'a str, binding: Binding<'a>, origin: &Origin) {
        if self.names.insert(name, binding).is_some() {
            self.refuse(origin, invalid!("`{name}` is defined twice"));
        }
    }

    /// The value of that name, or `None` once an obstacle is listed that explains why there is
    /// none.
    fn value(&mut self, name: &'a str, reader: &Origin) -> Option<ValueId> {
        let value = match self.names.get(name).cloned() {
            Some(Binding::Value(value)) => return Some(value),
            Some(Binding::Blocked) => return None,
            Some(Binding::Weight(weight)) => {
                let origin: Origin = format!("initializer `{name}`").into();
                self.builder.set_origin(origin.clone());
                let constant = self.note(&origin, self.tensors.read(weight));
                constant.map(|constant| self.builder.constant(constant))
            }
            Some(Binding::Unsupported(origin)) => {
                self.note(&origin, Err(invalid!("its optional output `{name}` is not supported")))
            }
            None => self.note(reader, Err(invalid!("it needs `{name}`, which nothing defines"))),
        };
        self.names.insert(name, value.map_or(Binding::Blocked, Binding::Value));
        value
    }

    fn note<T>(&mut self, origin: &Origin, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|cause| self.refuse(origin, cause)).ok()
    }

    fn refuse(&mut self, origin: &Origin, Invalid(cause): Invalid) {
        let index = *self.obstacle_with_cause.entry(cause.clone()).or_insert_with(|| {
            self.obstacles.push(Obstacle { cause, places: Vec::new() });
            self.obstacles.len() - 1
        });
        self.obstacles[index].places.push(origin.clone());
    }
}

/// A node without a name goes by its first output.
fn origin_of(node: &NodeProto) -> Origin {
    let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    format!("{} `{name}`", node.op_type).into()
}
