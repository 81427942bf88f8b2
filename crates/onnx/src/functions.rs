//! A model's own functions, which are inlined where they are called.

use std::collections::HashMap;

use bayplan_graph::{Invalid, ensure};

use crate::proto::{AttributeProto, FunctionProto, NodeProto};

/// How deep subgraphs and calls may lie in one another.
pub(crate) const MAX_NESTING: usize = 24;

/// How many nodes a model may have, once its functions are inlined.
pub(crate) const MAX_NODES: usize = 2_000_000;

/// A function's domain, name and overload.
type Key<'a> = (&'a str, &'a str, &'a str);

pub(crate) struct Functions<'a>(HashMap<Key<'a>, &'a FunctionProto>);

/// How large some nodes are once inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    nesting: usize,
}

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [FunctionProto]) -> Self {
        Self(functions.iter().map(|it| ((&*it.domain, &*it.name, &*it.overload), it)).collect())
    }

    pub fn called_by(&self, node: &NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&(&node.domain, &node.op_type, &node.overload)).copied()
    }

    /// How many nodes there are in all, counting subgraphs and every call, if that is within the
    /// limits. It inlines nothing, so a model that would explode is refused at once.
    pub fn count_nodes(&self, nodes: &[NodeProto]) -> Result<usize, Invalid> {
        Ok(self.extent(nodes, 0, &mut HashMap::new())?.nodes)
    }

    fn extent(
        &self,
        nodes: &[NodeProto],
        depth: usize,
        known: &mut HashMap<*const FunctionProto, Extent>,
    ) -> Result<Extent, Invalid> {
        let check = |extent: Extent| {
            ensure!(
                depth + extent.nesting <= MAX_NESTING,
                "subgraphs and functions are nested more than {MAX_NESTING} deep, \
                 or a function calls itself"
            );
            ensure!(
                extent.nodes <= MAX_NODES,
                "with its functions inlined, the model is over the limit of {MAX_NODES} nodes"
            );
            Ok::<_, Invalid>(extent)
        };
        let mut total = check(Extent { nodes: nodes.len(), nesting: 0 })?;
        let mut include = |inner: Extent| {
            let nesting = total.nesting.max(inner.nesting + 1);
            check(Extent { nodes: total.nodes + inner.nodes, nesting }).map(|sum| total = sum)
        };
        for node in nodes {
            for graph in node.subgraphs() {
                include(self.extent(&graph.node, depth + 1, known)?)?;
            }
            let Some(function) = self.called_by(node) else { continue };
            let extent = match known.get(&(function as *const _)) {
                Some(&extent) => extent,
                None => self.extent(&function.node, depth + 1, known)?,
            };
            known.insert(function, extent);
            include(extent)?;
        }
        Ok(total)
    }
}

impl FunctionProto {
    /// The function's nodes, with the attributes of `call` filled in.
    pub(crate) fn nodes_for(&self, call: &NodeProto) -> Result<Vec<NodeProto>, Invalid> {
        let name = &self.name;
        let mut arguments: HashMap<_, _> =
            self.attribute_proto.iter().map(|default| (default.name.as_str(), default)).collect();
        for given in &call.attribute {
            let has_default = arguments.insert(&given.name, given).is_some();
            ensure!(
                has_default || self.attribute.contains(&given.name),
                "the function {name} has no attribute `{}`",
                given.name
            );
        }
        // Passed down through calls, a graph could grow past what was counted.
        ensure!(
            arguments.values().all(|argument| argument.g.is_none()),
            "a graph as an attribute of the function {name} is not supported"
        );
        let mut nodes = self.node.clone();
        fill_in(&mut nodes, &arguments);
        Ok(nodes)
    }
}

/// A reference to an attribute that the call leaves out is dropped, so its default applies.
fn fill_in(nodes: &mut [NodeProto], arguments: &HashMap<&str, &AttributeProto>) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                attribute.g.iter_mut().for_each(|graph| fill_in(&mut graph.node, arguments));
                return true;
            }
            let Some(&argument) = arguments.get(&*attribute.ref_attr_name) else { return false };
            let name = std::mem::take(&mut attribute.name);
            *attribute = AttributeProto { name, ..argument.clone() };
            true
        });
    }
}
