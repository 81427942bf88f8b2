//! Hands bodies the constants that folding has made of their operands, so that they can pack them.

use std::sync::Arc;

use super::remove_dead_code;
use crate::{Constant, Definition, Graph, Op};

pub fn move_constants_into_bodies(mut graph: Graph) -> Graph {
    for index in 0..graph.nodes.len() {
        let (earlier, [node, ..]) = graph.nodes.split_at_mut(index) else { continue };
        let Definition::Op(Op::Control(control), operands) = &mut node.definition else { continue };
        // A loop's first inputs change as it runs. A branch's condition is no input.
        let (mut start, changing) =
            if control.is_loop() { (0, 2 + control.carried) } else { (1, 0) };
        for body in &mut control.bodies {
            let end = start + body.graph.inputs.len();
            let own: Vec<_> = operands[start + changing..end].to_vec();
            let constants = own.iter().map(|operand| match &earlier[operand.0].definition {
                Definition::Constant(constant) => Some(constant),
                _ => None,
            });
            replace_inputs(Arc::make_mut(&mut body.graph), changing, constants.clone());
            let kept = own.iter().zip(constants).filter(|(_, constant)| constant.is_none());
            operands.splice(start + changing..end, kept.map(|(&operand, _)| operand));
            start += body.graph.inputs.len();
        }
    }
    remove_dead_code(graph)
}

/// Replaces each input from `first` on that has a constant. No symbol refers to those inputs.
fn replace_inputs<'a>(
    body: &mut Graph,
    first: usize,
    constants: impl Iterator<Item = Option<&'a Constant>>,
) {
    for ((name, value), constant) in body.inputs.split_off(first).into_iter().zip(constants) {
        body.nodes[value.0].definition = match constant {
            Some(constant) => Definition::Constant(constant.clone()),
            None => {
                body.inputs.push((name, value));
                Definition::Input(body.inputs.len() - 1)
            }
        };
    }
}
