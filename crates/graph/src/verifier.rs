//! Checks a graph's invariants, trusting nothing that built it.

use crate::ops::Typing;
use crate::size::Sizes;
use crate::{Definition, Graph, Invalid, Node, Op, ValueId, ensure, invalid};

/// Lists every node that reads a later value or size, or does not have the type that its definition
/// implies.
pub fn verify(graph: &Graph) -> Result<(), Vec<Invalid>> {
    let mut sizes = graph.sizes.clone();
    let (mut faults, mut stage, mut control) = (Vec::new(), 0, None);
    for (value, node) in graph.nodes() {
        if let Definition::Op(Op::ReadSizes(read), _) = &node.definition {
            stage += 1;
            if read.stage != stage {
                faults.push(invalid!("node {} begins stage {} out of turn", value.0, read.stage));
            }
        }
        match graph.producer(value) {
            Some((Op::Control(_), _)) => control = Some(value),
            Some((Op::ResultOf(_), operands)) if operands.first() != control.as_ref() => {
                faults.push(invalid!("node {} fetches a result that is gone", value.0));
            }
            _ => {}
        }
        if graph.sizes.stage_of(&node.ty.shape) > stage {
            faults.push(invalid!("node {} has a size that is not read yet", value.0));
        }
        if let Err(cause) = verify_node(graph, value, node, &mut sizes) {
            faults.push(invalid!("node {} ({}): {cause}", value.0, node.origin));
        }
    }
    let ops = graph.nodes().filter_map(|(value, _)| graph.producer(value));
    for body in ops.flat_map(|(op, _)| op.bodies()) {
        faults.extend(verify(&body.graph).err().into_iter().flatten());
    }
    for (name, value) in graph.inputs.iter().chain(&graph.outputs) {
        if value.0 >= graph.nodes.len() {
            faults.push(invalid!("`{name}` is node {}, which does not exist", value.0));
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

fn verify_node(
    graph: &Graph,
    value: ValueId,
    node: &Node,
    sizes: &mut Sizes,
) -> Result<(), Invalid> {
    let implied = match &node.definition {
        Definition::Input(position) => {
            let listed = graph.inputs.get(*position).map(|(_, value)| *value);
            ensure!(listed == Some(value), "it is not listed as input {position}");
            return node.ty.check_limits();
        }
        Definition::Constant(constant) => constant.ty(),
        Definition::Op(op, operands) => {
            ensure!(operands.iter().all(|&read| read < value), "it reads a value that comes later");
            let types: Vec<_> = operands.iter().map(|&operand| graph.ty(operand)).collect();
            op.infer(&types, &mut Typing::new(sizes, &node.origin))?
        }
    };
    ensure!(implied == node.ty, "it has type {}, but its definition gives {implied}", node.ty);
    Ok(())
}

#[cfg(test)]
mod tests {
    use bayplan_tensor::ElementType;

    use super::*;
    use crate::ops::Unary;

    #[test]
    fn every_fault_is_listed() {
        let text = "graph(%x: f32[n]) { %a = relu %x  %b = neg %a  %c = abs %b  return %c }";
        let mut graph = crate::text::parse(text).unwrap();
        assert_eq!(verify(&graph), Ok(()));

        graph.nodes[1].definition = Definition::Op(Unary::Relu.into(), vec![ValueId(2)]);
        graph.nodes[3].ty.element = ElementType::I64;
        graph.outputs[0].1 = ValueId(9);
        let faults: Vec<_> = verify(&graph).unwrap_err().into_iter().map(|fault| fault.0).collect();
        assert_eq!(
            faults,
            [
                "node 1 (%a): it reads a value that comes later",
                "node 3 (%c): it has type i64[?], but its definition gives f32[?]",
                "`c` is node 9, which does not exist",
            ]
        );
    }
}
