//! A graph in Graphviz's language.

use std::fmt::{Debug, Write};

use super::Graph;

impl<Kind: Debug> Graph<Kind> {
    /// The graph for Graphviz, as in `dot -Tsvg`. Commands that are held are dashed.
    pub fn to_dot(&self) -> String {
        let mut dot = "digraph {\n  node [shape=box];\n".to_owned();
        for entry in &self.0 {
            let (id, (heading, details)) = (entry.id, entry.describe());
            let lines = [format!("{id}: {heading}")].into_iter().chain(details);
            let label = Vec::from_iter(lines.map(|line| escape(&line))).join("\\n");
            let style = if entry.is_held { ", style=dashed" } else { "" };
            let _ = writeln!(dot, "  {id} [label=\"{label}\"{style}];");
            for before in &entry.dependencies {
                let _ = writeln!(dot, "  {before} -> {id};");
            }
        }
        dot + "}\n"
    }
}

/// Graphviz reads escapes after a backslash, and entities after an ampersand.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
        .replace(char::is_control, " ")
}
