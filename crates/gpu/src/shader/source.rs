//! Turns a shader's pieces into one text.

use std::collections::HashMap;
use std::fmt::Write;

use super::given::Fields;
use super::{GROUPS_ACROSS, ShaderBuilder};

const COMMON: &str = include_str!("common.wgsl");

/// All that a pipeline depends on. It is far shorter than the text, so nodes are compared by it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub(super) pieces: Vec<&'static str>,
    pub(super) text: String,
    pub(super) constants: Vec<(&'static str, usize)>,
    /// For each storage binding.
    pub(super) read_only: Vec<bool>,
    pub(super) has_subgroups: bool,
    keeps_loops: bool,
}

impl ShaderBuilder<'_> {
    /// Has no loop unrolled, which makes a shader slow to run and quick to compile.
    pub fn keep_loops_if(mut self, keeps_loops: bool) -> Self {
        self.recipe.keeps_loops = keeps_loops;
        self
    }
}

impl Recipe {
    /// Each piece may have a `struct Given`, and they are merged into one.
    pub(crate) fn expand(&self) -> (String, Fields) {
        let pieces = [COMMON].into_iter().chain(self.pieces.iter().copied()).chain([&*self.text]);
        let mut lines = pieces.flat_map(str::lines);
        let (mut fields, mut code) = (Fields::default(), Vec::new());
        while let Some(line) = lines.next() {
            if line == "struct Given {" {
                lines
                    .by_ref()
                    .take_while(|line| *line != "}")
                    .for_each(|line| fields.declare(line));
            } else {
                code.push(line);
            }
        }

        // Directives must come before all declarations.
        let is_directive =
            |line: &&str| line.starts_with("enable ") || line.starts_with("diagnostic(");
        let (directives, code): (Vec<_>, Vec<_>) = code.into_iter().partition(is_directive);
        let mut source = String::new();
        for (name, value) in &self.constants {
            let _ = writeln!(source, "const {name} = {value}u;");
        }
        source += &fields.to_wgsl();
        self.unroll(&code, &mut source);
        let declarations = without_unused_functions(&source, &self.entry_point());
        (directives.join("\n") + "\n" + &declarations, fields)
    }

    /// Sums stay in registers only if their indices are constants, and not every driver sees to that.
    fn unroll(&self, mut lines: &[&str], out: &mut String) {
        while let Some((&line, rest)) = lines.split_first() {
            lines = rest;
            let Some((index, count)) = self.counted_loop(line) else {
                let _ = writeln!(out, "{line}");
                continue;
            };
            if self.keeps_loops {
                // A bound that the driver cannot see through, since it would unroll the loop itself.
                let bound = format!("{count}u * min(given.groups, 1u)");
                let _ = writeln!(out, "for (var {index} = 0u; {index} < {bound}; {index}++) {{");
                continue;
            }
            let indent = &line[..line.len() - line.trim_start().len()];
            let end = rest.iter().position(|line| line.strip_prefix(indent) == Some("}"));
            let (body, after) = rest.split_at(end.expect("a loop ends at its own indent"));
            for value in 0..count {
                let _ = writeln!(out, "{indent}{{ const {index} = {value}u;");
                self.unroll(body, out);
                let _ = writeln!(out, "{indent}}}");
            }
            lines = &after[1..];
        }
    }

    /// The index and the count of `for (var i = 0u; i < CONSTANT; i++) {`.
    fn counted_loop<'a>(&self, line: &'a str) -> Option<(&'a str, usize)> {
        let (index, rest) = line.trim_start().strip_prefix("for (var ")?.split_once(" = 0u; ")?;
        let (bound, _) = rest.split_once(" < ")?.1.split_once(';')?;
        self.constants.iter().find(|(name, _)| *name == bound).map(|&(_, count)| (index, count))
    }

    fn entry_point(&self) -> String {
        let (more, prologue) = match self.has_subgroups {
            false => ("", ""),
            true => (
                "@builtin(subgroup_id) own: u32, @builtin(num_subgroups) count: u32, \
                 @builtin(subgroup_invocation_id) lane: u32",
                "subgroup = Subgroup(own, count, lane);",
            ),
        };
        format!(
            "@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32, {more}) {{
    {prologue}
    let group = given.first_group + id.y * {GROUPS_ACROSS}u + id.x;
    if group < given.groups {{ work(group, thread); }}
}}
"
        )
    }
}

/// Most of the library and of the accessors goes unused, and would take most of the time to compile.
fn without_unused_functions(source: &str, entry_point: &str) -> String {
    let (mut kept, mut functions) = (entry_point.to_owned(), HashMap::new());
    let mut lines = source.lines();
    while let Some(line) = lines.next() {
        let Some((name, _)) = line.strip_prefix("fn ").and_then(|rest| rest.split_once('(')) else {
            kept.extend([line, "\n"]);
            continue;
        };
        let mut body = vec![line];
        while !line.ends_with('}') && body.last() != Some(&"}") {
            body.push(lines.next().expect("a function ends at the margin"));
        }
        functions.insert(name, body.join("\n") + "\n");
    }
    let mut unread = 0;
    while unread < kept.len() {
        let words = kept[unread..].split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let called: String = words.filter_map(|word| functions.remove(word)).collect();
        unread = kept.len();
        kept += &called;
    }
    kept
}
