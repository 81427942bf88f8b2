//! Graphs for Graphviz.

use super::printer::Names;
use crate::{Definition, Graph};

/// A drawing of the inputs, operators and outputs. Constants are left out, to keep it readable.
pub fn to_dot(graph: &Graph) -> String {
    let names = Names::of(graph);
    let mut lines = vec!["digraph model {".to_owned(), "  node [shape=box];".to_owned()];
    for (value, node) in graph.nodes() {
        let (id, ty) = (value.0, names.ty(&node.ty));
        match &node.definition {
            Definition::Constant(_) => continue,
            Definition::Input(position) => {
                let label = label(&[&graph.inputs[*position].0, &ty]);
                lines.push(format!("  v{id} [shape=oval, label={label}];"));
            }
            Definition::Op(op, _) => {
                lines.push(format!("  v{id} [label={}];", label(&[op.name(), &node.origin, &ty])));
            }
        }
        let drawn = node.operands().iter().filter(|&&operand| graph.as_constant(operand).is_none());
        lines.extend(drawn.map(|operand| format!("  v{} -> v{id};", operand.0)));
    }
    for (position, (name, value)) in graph.outputs.iter().enumerate() {
        lines.push(format!("  out{position} [shape=oval, label={}];", label(&[name])));
        if graph.as_constant(*value).is_none() {
            lines.push(format!("  v{} -> out{position};", value.0));
        }
    }
    lines.join("\n") + "\n}\n"
}

/// Graphviz reads backslash escapes and HTML entities in labels, so both are disarmed.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let line = line.replace(char::is_control, " ");
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
