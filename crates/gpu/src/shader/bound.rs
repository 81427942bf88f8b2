//! A shader's bindings, and the functions through which it reads and writes them.

use std::fmt::{self, Write};

use bayplan_graph::TensorType;
use bayplan_tensor::ElementType;

use super::{Binding, Width, half_name, is_half, is_long};

#[derive(Clone)]
pub(super) struct Bound {
    pub binding: Binding,
    pub element: ElementType,
    pub width: Width,
    pub is_constant: bool,
    pub names: Vec<String>,
    /// The tensor as it is stored, if it may be larger than a binding.
    pub large: Option<TensorType>,
}

/// The binding of a tensor that may be larger than the limit.
#[derive(Clone, Debug)]
pub(crate) struct LargeBinding {
    /// Among the shader's.
    pub position: usize,
    pub ty: TensorType,
    pub names: Vec<String>,
    /// The field that says how many entries of the shader's array lie before the part that is bound.
    pub start_field: String,
    pub entry_bytes: usize,
}

impl Bound {
    pub fn as_large(&self, position: usize) -> Option<LargeBinding> {
        let (ty, names) = (self.large.clone()?, self.names.clone());
        let (start_field, entry_bytes) = (start_field(position), self.entry().1);
        Some(LargeBinding { position, ty, names, start_field, entry_bytes })
    }

    /// The type of an entry of the array, and its bytes.
    fn entry(&self) -> (String, usize) {
        match (self.element, self.width) {
            (element, Width::Quad) if is_half(element) => ("vec2u".to_owned(), 8),
            (element, Width::Quad) => (format!("vec4<{element}>"), 16),
            (ElementType::F32, _) => ("f32".to_owned(), 4),
            _ => ("u32".to_owned(), 4),
        }
    }

    /// `may_move` says whether the shader can take its large tensors in parts.
    pub fn declare(&self, position: usize, may_move: bool, out: &mut String) -> fmt::Result {
        // One dispatch cannot bind the arena both for reading and for writing.
        let access = if self.is_constant { "read" } else { "read_write" };
        let (number, (stored, _), mut shift) = (position + 1, self.entry(), String::new());
        writeln!(
            out,
            "@group(0) @binding({number}) var<storage, {access}> bound{number}: array<{stored}>;"
        )?;
        if may_move && self.large.is_some() {
            writeln!(out, "struct Given {{\n{}: Start,\n}}", start_field(position))?;
            shift = format!(" - given.{}", start_field(position));
        }
        let entry = |index: &str| format!("bound{number}[{index}{shift}]");
        for name in &self.names {
            self.declare_readers(name, &entry, out)?;
            if !matches!(self.binding, Binding::Operand(_)) {
                self.declare_writers(name, &entry, out)?;
            }
        }
        Ok(())
    }

    fn declare_readers(&self, name: &str, entry: Entry<'_>, out: &mut String) -> fmt::Result {
        let (quad, (stored, _)) = (entry("at / 4u"), self.entry());
        let (one, four) = match self.width {
            Width::Quad if is_half(self.element) => {
                let widen = format!("from_{}", half_name(self.element));
                (
                    format!("{widen}({quad}[at / 2u % 2u] >> (at % 2u * 16u))"),
                    format!("{widen}_quad({quad})"),
                )
            }
            Width::Quad => (format!("{quad}[at % 4u]"), quad),
            Width::Single => (
                widened(self.element, entry).expect("the kernel asked `can_read`"),
                format!("{name}(at), {name}(at + 1u), {name}(at + 2u), {name}(at + 3u)"),
            ),
        };
        writeln!(out, "fn {name}(at: u32) -> f32 {{ return f32({one}); }}")?;
        writeln!(out, "fn {name}_quad(at: u32) -> vec4f {{ return vec4f({four}); }}")?;
        if stored == "u32" {
            writeln!(out, "fn {name}_word(at: u32) -> u32 {{ return {}; }}", entry("at"))?;
        }
        if let Some(long) = as_long(self.element, entry) {
            writeln!(out, "fn {name}_long(at: u32) -> vec2u {{ return {long}; }}")?;
        }
        if stored == "vec4<u32>" {
            writeln!(out, "fn {name}_words(at: u32) -> vec4u {{ return {four}; }}")?;
        }
        Ok(())
    }

    fn declare_writers(&self, name: &str, entry: Entry<'_>, out: &mut String) -> fmt::Result {
        let (own, quad) = (entry("at"), entry("at / 4u"));
        let set_four = match (self.element, self.width) {
            (ElementType::F32, Width::Single) => {
                (0..4).map(|i| format!("set_{name}(at + {i}u, x[{i}]); ")).collect()
            }
            (_, Width::Single) => {
                return writeln!(out, "fn set_{name}_word(at: u32, x: u32) {{ {own} = x; }}");
            }
            (ElementType::F16, _) => {
                format!("{quad} = vec2u(to_half_pair(x.xy), to_half_pair(x.zw));")
            }
            _ => format!("{quad} = x;"),
        };
        let set_one = match self.width {
            Width::Single => format!("{own} = x;"),
            // This only lets shared fragments compile. Threads that called it on one quad would race.
            Width::Quad => {
                format!("var all = {name}_quad(at); all[at % 4u] = x; set_{name}_quad(at, all);")
            }
        };
        writeln!(out, "fn set_{name}(at: u32, x: f32) {{ {set_one} }}")?;
        writeln!(out, "fn set_{name}_quad(at: u32, x: vec4f) {{ {set_four} }}")
    }
}

/// Gives the text of an array's entry from that of its index.
type Entry<'a> = &'a dyn Fn(&str) -> String;

fn start_field(position: usize) -> String {
    format!("bound{}_start", position + 1)
}

/// The element `at` of an array, which holds words unless the type is `f32`.
pub(super) fn widened(element: ElementType, entry: Entry<'_>) -> Option<String> {
    Some(match element {
        ElementType::F32 | ElementType::U32 => entry("at"),
        ElementType::F16 | ElementType::BF16 => {
            format!("from_{}({} >> (at % 2u * 16u))", half_name(element), entry("at / 2u"))
        }
        ElementType::Bool | ElementType::U8 => {
            format!("({} >> (at % 4u * 8u)) & 255u", entry("at / 4u"))
        }
        ElementType::I8 => format!("i32({} << (24u - at % 4u * 8u)) >> 24u", entry("at / 4u")),
        ElementType::I32 => format!("i32({})", entry("at")),
        ElementType::I64 => format!("from_long({}, {})", entry("at * 2u"), entry("at * 2u + 1u")),
        _ => return None,
    })
}

/// The same for an integer, without loss.
fn as_long(element: ElementType, entry: Entry<'_>) -> Option<String> {
    match element {
        ElementType::I64 => Some(format!("vec2u({}, {})", entry("at * 2u"), entry("at * 2u + 1u"))),
        _ if is_long(element) => Some(format!("to_long(i32({}))", widened(element, entry)?)),
        _ => None,
    }
}
