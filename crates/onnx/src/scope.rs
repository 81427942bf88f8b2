//! Walks the nodes of one graph or function, and keeps track of what each name stands for.

use std::cell::RefCell;
use std::collections::HashMap;

use bayplan_graph::{Builder, Constant, Invalid, Origin, ValueId, ensure, invalid};

use crate::import::{Importer, origin_of, supported_opset};
use crate::item::Item;
use crate::lower::Operator;
use crate::node::Node;
use crate::order::needed_nodes;
use crate::proto::{FunctionProto, GraphProto, NodeProto, TensorProto};

#[derive(Clone)]
pub(crate) enum Binding {
    Item(Item),
    /// The initializer at this position, which nothing has read yet.
    Weight(usize),
    /// An initializer that only bodies have read.
    Constant(Constant),
    /// An optional input of a function that the call leaves out.
    Absent,
    /// An optional output of a node that is otherwise supported.
    Unsupported(Origin),
    /// It depends on an obstacle that is already listed.
    Blocked,
}

impl From<Option<ValueId>> for Binding {
    fn from(value: Option<ValueId>) -> Self {
        value.map(Item::Tensor).map_or(Self::Blocked, Self::Item)
    }
}

pub(crate) struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    /// The scope whose names a subgraph can read.
    parent: Option<&'a Scope<'a>>,
    opset: i64,
    /// The builder's depth. An inlined subgraph has that of its parent.
    depth: usize,
    weights: &'a [TensorProto],
    names: RefCell<HashMap<String, Binding>>,
}

impl<'a> Scope<'a> {
    pub fn of_graph(
        importer: &'a Importer<'a>,
        graph: &'a GraphProto,
        opset: i64,
        b: &Builder,
    ) -> Result<Self, Invalid> {
        ensure!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        let weights = &graph.initializer[..];
        let names = weights.iter().zip(0..).map(|(it, at)| (it.name.clone(), Binding::Weight(at)));
        let names = RefCell::new(names.collect());
        Ok(Self { importer, parent: None, opset, depth: b.depth(), weights, names })
    }

    /// Lowers what `outputs` need. Each of those is `None` if an obstacle is listed for it.
    pub fn lower(
        &self,
        b: &mut Builder,
        nodes: &[NodeProto],
        outputs: &[&str],
    ) -> Result<Vec<Option<ValueId>>, Invalid> {
        let items = self.lower_items(b, nodes, outputs)?.into_iter().zip(outputs);
        let tensors = items.map(|(item, name)| self.importer.note(&output(name), item?.tensor()));
        Ok(tensors.collect())
    }

    fn lower_items(
        &self,
        b: &mut Builder,
        nodes: &[NodeProto],
        outputs: &[&str],
    ) -> Result<Vec<Option<Item>>, Invalid> {
        self.importer.count_lowerings(nodes.len())?;
        needed_nodes(nodes, outputs)?.into_iter().for_each(|node| self.node(b, node));
        let values = outputs.iter().map(|name| {
            let reader = output(name);
            let value = self.value(b, name, &reader)?;
            self.importer.note(&reader, value.ok_or_else(|| invalid!("it is left out")))
        });
        Ok(values.collect())
    }

    /// Lowers an attribute of one of this scope's nodes, into the graph that `b` is building.
    pub fn lower_subgraph(
        &self,
        b: &mut Builder,
        graph: &GraphProto,
        inputs: &[Item],
    ) -> Result<Vec<Item>, Invalid> {
        let inner = Scope::of_graph(self.importer, graph, self.opset, b)?;
        let inner = Scope { parent: Some(self), ..inner };
        // Old files list a subgraph's initializers after its inputs.
        let (given, rest) = graph.input.split_at(inputs.len().min(graph.input.len()));
        ensure!(
            given.len() == inputs.len()
                && rest.iter().all(|input| inner.names.borrow().contains_key(&input.name)),
            "it takes {} inputs, but is given {}",
            graph.input.len(),
            inputs.len()
        );
        let bindings =
            given.iter().zip(inputs).map(|(it, x)| (it.name.clone(), Binding::Item(x.clone())));
        inner.names.borrow_mut().extend(bindings);
        let outputs: Vec<_> = graph.output.iter().map(|output| output.name.as_str()).collect();
        inner.lower_all(b, &graph.node, &outputs)
    }

    pub fn define(&self, name: &str, binding: Binding, origin: &Origin) {
        if self.names.borrow_mut().insert(name.to_owned(), binding).is_some() {
            self.importer.refuse(origin, invalid!("`{name}` is defined twice"));
        }
    }

    /// As [`lower`](Self::lower), for a node that needs all of `outputs` and then goes on itself.
    fn lower_all(
        &self,
        b: &mut Builder,
        nodes: &[NodeProto],
        outputs: &[&str],
    ) -> Result<Vec<Item>, Invalid> {
        let origin = b.origin().clone();
        let values: Option<_> = self.lower_items(b, nodes, outputs)?.into_iter().collect();
        b.set_origin(origin);
        values.ok_or_else(|| invalid!("it cannot be compiled, for the reasons above"))
    }

    fn node(&self, b: &mut Builder, proto: &NodeProto) {
        let (origin, importer) = (origin_of(proto), self.importer);
        let function = importer.functions.called_by(proto);
        let operator = if function.is_none() { importer.operator(proto, &origin) } else { None };
        // Collected in full before any is unwrapped, so that each one's obstacle is listed.
        let inputs: Vec<_> = proto.input.iter().map(|name| self.value(b, name, &origin)).collect();

        b.set_origin(origin.clone());
        let results = match (function, operator, inputs.into_iter().collect::<Option<Vec<_>>>()) {
            (Some(function), _, Some(inputs)) => Some(self.call(b, function, proto, &inputs)),
            (_, Some(operator), Some(inputs)) => Some(self.apply(b, operator, proto, &inputs)),
            _ => {
                importer.survey_inside(proto);
                None
            }
        };
        let results = results.and_then(|results| importer.note(&origin, results));

        // A call gives only the outputs that are named.
        let named = proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty());
        for (count, (index, name)) in named.enumerate() {
            let at = if function.is_some() { count } else { index };
            let binding = match results.as_ref().map(|values| values.get(at)) {
                Some(None) => Binding::Unsupported(origin.clone()),
                found => found.flatten().cloned().map_or(Binding::Blocked, Binding::Item),
            };
            self.define(name, binding, &origin);
        }
    }

    fn apply(
        &self,
        b: &mut Builder,
        operator: &Operator,
        proto: &NodeProto,
        items: &[Option<Item>],
    ) -> Result<Vec<Item>, Invalid> {
        let inputs = items.iter().zip(0..).map(|(it, at)| operator.tensor_input(at, it.as_ref()));
        let inputs = inputs.collect::<Result<_, _>>()?;
        operator.lower(b, &Node { proto, opset: self.opset, inputs, scope: self }, items)
    }

    fn call(
        &self,
        b: &mut Builder,
        function: &FunctionProto,
        call: &NodeProto,
        inputs: &[Option<Item>],
    ) -> Result<Vec<Item>, Invalid> {
        ensure!(
            inputs.len() <= function.input.len() && call.output.len() <= function.output.len(),
            "the call has more inputs or outputs than its function"
        );
        let bindings = function.input.iter().enumerate().map(|(index, name)| {
            let value = inputs.get(index).cloned().flatten();
            (name.clone(), value.map_or(Binding::Absent, Binding::Item))
        });
        let inner = Scope {
            parent: None,
            opset: supported_opset(&function.opset_import, self.opset)?,
            weights: &[],
            names: RefCell::new(bindings.collect()),
            ..*self
        };
        let named = function.output.iter().zip(&call.output).filter(|(_, name)| !name.is_empty());
        let outputs: Vec<_> = named.map(|(formal, _)| formal.as_str()).collect();
        inner.lower_all(b, &function.nodes_for(call)?, &outputs)
    }

    /// The value of that name: `Some(None)` for an input that is left out, and `None` once an
    /// obstacle is listed that explains why there is no value.
    fn value(&self, b: &mut Builder, name: &str, reader: &Origin) -> Option<Option<Item>> {
        if name.is_empty() {
            return Some(None);
        }
        let mut scopes = std::iter::successors(Some(self), |scope| scope.parent);
        let found = scopes.find_map(|scope| Some((scope, scope.names.borrow().get(name)?.clone())));
        let Some((owner, binding)) = found else {
            self.importer.refuse(reader, invalid!("it needs `{name}`, which nothing defines"));
            self.define(name, Binding::Blocked, reader);
            return None;
        };
        let next = match binding {
            Binding::Item(item) => return Some(Some(item.capture(b, self.depth - owner.depth))),
            Binding::Absent => return Some(None),
            Binding::Blocked => return None,
            Binding::Weight(position) => {
                let origin: Origin = format!("initializer `{name}`").into();
                let read = self.read_weight(&owner.weights[position]);
                self.importer.note(&origin, read).unwrap_or(Binding::Blocked)
            }
            Binding::Constant(constant) if self.depth > owner.depth => {
                return Some(Some(Item::Tensor(b.constant(constant))));
            }
            Binding::Constant(constant) => Binding::Item(Item::Tensor(b.constant(constant))),
            Binding::Unsupported(origin) => {
                let cause = invalid!("its optional output `{name}` is not supported");
                self.importer.refuse(&origin, cause);
                Binding::Blocked
            }
        };
        owner.names.borrow_mut().insert(name.to_owned(), next);
        self.value(b, name, reader)
    }

    fn read_weight(&self, weight: &TensorProto) -> Result<Binding, Invalid> {
        match self.importer.tensors.read_nibbles(weight)? {
            Some(nibbles) => Ok(Binding::Item(Item::Nibbles(nibbles.into()))),
            None => self.importer.tensors.read(weight).map(Binding::Constant),
        }
    }
}

fn output(name: &str) -> Origin {
    format!("output `{name}`").into()
}
