//! Who reads each value, which decides whether a kernel may compute it in passing.

use bayplan_graph::{Graph, ValueId};

/// The default knows of no value, and so lets none be computed in passing.
#[derive(Debug, Default)]
pub struct Readers(Vec<Option<Vec<ValueId>>>);

impl Readers {
    pub const UNKNOWN: &Self = &Self(Vec::new());

    pub(crate) fn of(graph: &Graph) -> Self {
        let mut all = vec![Some(Vec::new()); graph.nodes().len()];
        graph.outputs().iter().for_each(|(_, value)| all[value.index()] = None);
        for (value, node) in graph.nodes() {
            for operand in node.operands() {
                all[operand.index()].iter_mut().for_each(|readers| readers.push(value));
            }
        }
        Self(all)
    }

    /// The nodes that read `value`, once for each such operand. It is `None` for an output.
    pub fn get(&self, value: ValueId) -> Option<&[ValueId]> {
        self.0.get(value.index())?.as_deref()
    }
}
