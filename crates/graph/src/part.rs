//! Parts of a graph, for a back end that leaves some nodes to another.

use std::collections::HashMap;

use crate::{Definition, Graph, Node, ValueId};

impl Graph {
    /// The graph that computes `nodes`, which are in running order, and the values that are its
    /// inputs. It has the constants that it reads, and no names for its inputs and outputs.
    ///
    /// It has this graph's sizes, so it is run with their values and with this graph's signature.
    pub fn part(&self, nodes: &[ValueId], outputs: &[ValueId]) -> (Self, Vec<ValueId>) {
        let mut part = Self { sizes: self.sizes.clone(), ..Self::default() };
        let (mut moved_to, mut inputs) = (HashMap::new(), Vec::new());
        let add = |part: &mut Self, value, definition| {
            let Node { ty, origin, .. } = self.node(value);
            part.nodes.push(Node { definition, ty: ty.clone(), origin: origin.clone() });
            ValueId(part.nodes.len() - 1)
        };
        for &value in nodes {
            let mut definition = self.node(value).definition.clone();
            let Definition::Op(_, operands) = &mut definition else { continue };
            for operand in operands {
                *operand = *moved_to.entry(*operand).or_insert_with(|| {
                    if let Some(constant) = self.as_constant(*operand) {
                        return add(&mut part, *operand, Definition::Constant(constant.clone()));
                    }
                    let input = add(&mut part, *operand, Definition::Input(inputs.len()));
                    part.inputs.push((String::new(), input));
                    inputs.push(*operand);
                    input
                });
            }
            moved_to.insert(value, add(&mut part, value, definition));
        }
        part.outputs = outputs.iter().map(|it| (String::new(), moved_to[it])).collect();
        (part, inputs)
    }

    /// Whether the node reads sizes from data, or its type or attributes depend on any.
    pub fn needs_later_stage(&self, value: ValueId) -> bool {
        self.is_late(value)
            || self.producer(value).is_some_and(|(op, _)| {
                matches!(op, crate::Op::ReadSizes(_)) || self.sizes.stage_of(&op.free_sizes()) > 0
            })
    }
}
