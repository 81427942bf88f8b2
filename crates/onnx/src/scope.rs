//! Walks the nodes of one graph or function, and keeps track of what each name stands for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bayplan_graph::{Builder, Invalid, Origin, ensure, invalid};

use crate::import::{Importer, origin_of, supported_opset};
use crate::item::Item;
use crate::literal::Literal;
use crate::lower::Operator;
use crate::order::needed_nodes;
use crate::proto::{FunctionProto, GraphProto, NodeProto};
use crate::{Site, legacy};

#[derive(Clone)]
pub(crate) enum Binding {
    Item(Item),
    /// The initializer at this position, with sparse ones last, which nothing has read yet.
    Weight(usize),
    /// An initializer that only bodies have read.
    Literal(Literal),
    /// An optional input of a function that the call leaves out.
    Absent,
    /// An optional output of a node that is otherwise supported.
    Unsupported(Origin),
    /// It depends on an obstacle that is already listed.
    Blocked,
}

pub(crate) struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    /// The scope whose names a subgraph can read.
    parent: Option<&'a Scope<'a>>,
    pub opset: i64,
    /// Tells it from the other scopes, and from other copies of the same graph.
    site: Site,
    /// The builder's depth. An inlined subgraph has that of its parent.
    depth: usize,
    /// Where its initializers are, unless it is a function's.
    graph: Option<&'a GraphProto>,
    names: RefCell<HashMap<String, Binding>>,
}

impl<'a> Scope<'a> {
    pub fn of_graph(
        importer: &'a Importer<'a>,
        graph: &'a GraphProto,
        opset: i64,
        b: &Builder,
    ) -> Self {
        let weights =
            graph.initializer.iter().chain(graph.sparse_initializer.iter().map(|it| &it.values));
        let names = weights.zip(0..).map(|(it, at)| (it.name.clone(), Binding::Weight(at)));
        let names = RefCell::new(names.collect());
        Self { importer, parent: None, opset, site: 0, depth: b.depth(), graph: Some(graph), names }
    }

    /// A place inside one of its nodes.
    pub fn site(&self, node: &NodeProto, part: impl Hash) -> Site {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.site, &node.output, part))
    }

    /// Lowers what `outputs` need. Each of those is `None` if a fault is listed for it.
    pub fn lower(
        &self,
        b: &mut Builder,
        nodes: &[NodeProto],
        outputs: &[&str],
    ) -> Result<Vec<Option<Item>>, Invalid> {
        self.importer.count_lowerings(nodes.len())?;
        needed_nodes(nodes, outputs)?.into_iter().for_each(|node| self.node(b, node));
        let values = outputs.iter().map(|name| {
            let reader = output_origin(name);
            let value = self.value(b, name, &reader)?;
            self.importer.note(&reader, value.ok_or_else(|| invalid!("it is left out")))
        });
        Ok(values.collect())
    }

    /// Lowers an attribute of one of this scope's nodes, into the graph that `b` is building.
    pub fn lower_subgraph(
        &self,
        b: &mut Builder,
        (graph, site): (&GraphProto, Site),
        inputs: &[Item],
    ) -> Result<Vec<Item>, Invalid> {
        let inner = Scope::of_graph(self.importer, graph, self.opset, b);
        let inner = Scope { parent: Some(self), site, ..inner };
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

    /// It may take the place of an initializer.
    pub fn define_input(&self, name: &str, binding: Binding, origin: &Origin) {
        let is_weight = matches!(self.names.borrow().get(name), Some(Binding::Weight(_)));
        if is_weight {
            self.names.borrow_mut().remove(name);
        }
        self.define(name, binding, origin);
    }

    fn define(&self, name: &str, binding: Binding, origin: &Origin) {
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
        let values: Option<_> = self.lower(b, nodes, outputs)?.into_iter().collect();
        b.set_origin(origin);
        values.ok_or_else(|| invalid!("it cannot be compiled, for the reasons above"))
    }

    fn node(&self, b: &mut Builder, proto: &NodeProto) {
        let (origin, importer) = (origin_of(proto), self.importer);
        let function = importer.functions.called_by(proto);
        let modern = legacy::upgrade(proto, self.opset);
        let operator = if function.is_none() { importer.operator(&modern, &origin) } else { None };
        // Collected in full before any is unwrapped, so that each one's obstacle is listed.
        let inputs: Vec<_> = proto.input.iter().map(|name| self.value(b, name, &origin)).collect();

        b.set_origin(origin.clone());
        let results = match (function, operator, inputs.into_iter().collect::<Option<Vec<_>>>()) {
            (Some(function), _, Some(inputs)) => Some(self.call(b, function, proto, &inputs)),
            (_, Some(operator), Some(inputs)) => {
                Some(self.apply(b, operator, [proto, &modern], inputs))
            }
            _ => {
                importer.survey_inside(proto, self.opset);
                None
            }
        };
        let results = results.and_then(|results| importer.note_for_now(&origin, results));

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
        [old, modern]: [&NodeProto; 2],
        mut items: Vec<Option<Item>>,
    ) -> Result<Vec<Item>, Invalid> {
        legacy::align_operands(b, old, self.opset, &mut items)?;
        operator.apply(b, self, modern, items)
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
            site: self.site(call, ()),
            graph: None,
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
                self.importer
                    .note(&origin, owner.read_weight(position))
                    .map_or(Binding::Blocked, Binding::Literal)
            }
            Binding::Literal(literal) => match self.importer.note(reader, literal.item(b))? {
                item if self.depth > owner.depth => return Some(Some(item)),
                item => Binding::Item(item),
            },
            Binding::Unsupported(origin) => {
                let cause = invalid!("its optional output `{name}` is not supported");
                self.importer.refuse(&origin, cause);
                Binding::Blocked
            }
        };
        owner.names.borrow_mut().insert(name.to_owned(), next);
        self.value(b, name, reader)
    }

    fn read_weight(&self, position: usize) -> Result<Literal, Invalid> {
        let (graph, tensors) =
            (self.graph.expect("only graphs have weights"), self.importer.tensors);
        match position.checked_sub(graph.initializer.len()) {
            None => tensors.literal(&graph.initializer[position]),
            Some(sparse) => tensors.dense(&graph.sparse_initializer[sparse]),
        }
    }
}

pub(crate) fn output_origin(name: &str) -> Origin {
    format!("output `{name}`").into()
}
