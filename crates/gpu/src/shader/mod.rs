//! Shaders, put together from pieces of WGSL.
//!
//! A shader depends on what a node does, and never on its sizes, which it is *given* as uniforms. So
//! all pipelines can be built before the first run, and many nodes share one.

mod given;
mod pipeline;
mod source;

use std::fmt::Write;

use bayplan_graph::{Graph, ValueId};
use bayplan_tensor::ElementType;
pub(crate) use given::{Given, Walk};
pub(crate) use pipeline::{GROUPS_ACROSS, Pipeline, PipelineCache};
pub(crate) use source::Recipe;

use crate::packing::Packing;

/// A stored value, as a shader needs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub value: ValueId,
    /// Only for a constant.
    pub packing: Option<Packing>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Binding {
    Operand(Operand),
    Result,
    Scratch,
}

/// Whether memory is taken an element at a time, or also in aligned *quads* of four.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Width {
    Single,
    Quad,
}

impl Width {
    pub fn quad_if(is_aligned: bool) -> Self {
        if is_aligned { Self::Quad } else { Self::Single }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Shader {
    pub recipe: Recipe,
    /// From binding 1 on. What is given is at 0.
    pub bindings: Vec<Binding>,
}

#[derive(Clone)]
struct Bound {
    binding: Binding,
    element: ElementType,
    width: Width,
    is_constant: bool,
    names: Vec<String>,
}

/// For each name, `NAME(at)` reads an element as `f32` and `NAME_quad(at)` four. `set_NAME` and
/// `set_NAME_quad` write them. `NAME_word(at)` gives 32 bits of a type other than `f32`,
/// and `set_NAME_word` is the only way to write one. `NAME_long(at)` gives an integer as the two words
/// of an `i64`, and `NAME_words(at)` four words of encoded weights.
#[derive(Clone)]
pub(crate) struct ShaderBuilder<'a> {
    graph: &'a Graph,
    recipe: Recipe,
    bound: Vec<Bound>,
}

impl<'a> ShaderBuilder<'a> {
    /// `main` defines `work(group, thread)`.
    pub fn new(graph: &'a Graph, main: &'static str, threads: usize) -> Self {
        let builder = Self { graph, recipe: Recipe::default(), bound: Vec::new() };
        builder.with(main).constant("THREADS", threads)
    }

    pub fn with(mut self, piece: &'static str) -> Self {
        if !self.recipe.pieces.contains(&piece) {
            self.recipe.pieces.push(piece);
        }
        self
    }

    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.recipe.text += text.as_ref();
        self.recipe.text.push('\n');
        self
    }

    /// A loop from `0u` up to one of these is unrolled.
    pub fn constant(mut self, name: &'static str, value: usize) -> Self {
        self.recipe.constants.push((name, value));
        self
    }

    pub fn flag(self, name: &str, value: bool) -> Self {
        self.text(format!("const {name} = {value};"))
    }

    pub fn with_subgroups(mut self) -> Self {
        self.recipe.has_subgroups = true;
        self
    }

    /// Whether [`read`](Self::read) can widen this type.
    pub fn can_read(element: ElementType) -> bool {
        widened(element, "").is_some()
    }

    pub fn read(self, name: &str, value: ValueId, width: Width) -> Self {
        let element = self.graph.ty(value).element;
        self.bind(name, Binding::Operand(Operand { value, packing: None }), element, width)
    }

    pub fn read_packed(self, name: &str, value: ValueId, packing: Packing) -> Self {
        let element = packing.element();
        let operand = Operand { value, packing: Some(packing) };
        self.bind(name, Binding::Operand(operand), element, Width::Quad)
    }

    pub fn result(self, width: Width) -> Self {
        self.bind("result", Binding::Result, ElementType::F32, width)
    }

    /// For a result of any type, which is written a word at a time.
    pub fn result_of_words(self) -> Self {
        self.bind("result", Binding::Result, ElementType::U32, Width::Single)
    }

    pub fn scratch(self, width: Width) -> Self {
        self.bind("scratch", Binding::Scratch, ElementType::F32, width)
    }

    pub fn scratch_of_words(self) -> Self {
        self.bind("scratch", Binding::Scratch, ElementType::U32, Width::Single)
    }

    /// Two readers of a value share its binding, since writable bindings must not overlap.
    fn bind(mut self, name: &str, binding: Binding, element: ElementType, width: Width) -> Self {
        if let Some(known) = self.bound.iter_mut().find(|known| known.binding == binding) {
            known.width = known.width.max(width);
            known.names.push(name.to_owned());
            return self;
        }
        let is_constant =
            matches!(&binding, Binding::Operand(it) if self.graph.as_constant(it.value).is_some());
        self.bound.push(Bound { binding, element, width, is_constant, names: vec![name.into()] });
        self
    }

    pub fn build(mut self) -> Shader {
        for (position, bound) in self.bound.iter().enumerate() {
            bound.declare(position + 1, &mut self.recipe.text).expect("a string takes any text");
            self.recipe.read_only.push(bound.is_constant);
        }
        Shader {
            recipe: self.recipe,
            bindings: self.bound.into_iter().map(|it| it.binding).collect(),
        }
    }
}

impl Bound {
    fn declare(&self, number: usize, out: &mut String) -> std::fmt::Result {
        // One dispatch cannot bind the arena both for reading and for writing.
        let (array, access) =
            (format!("bound{number}"), if self.is_constant { "read" } else { "read_write" });
        let stored = match (self.element, self.width) {
            (ElementType::F16 | ElementType::BF16, Width::Quad) => "vec2u".to_owned(),
            (element, Width::Quad) => format!("vec4<{element}>"),
            (ElementType::F32, _) => "f32".to_owned(),
            _ => "u32".to_owned(),
        };
        writeln!(
            out,
            "@group(0) @binding({number}) var<storage, {access}> {array}: array<{stored}>;"
        )?;
        for name in &self.names {
            let (one, four) = match self.width {
                Width::Quad if stored == "vec2u" => {
                    let widen = format!("from_{}", half_name(self.element));
                    let word = format!("{array}[at / 4u][at / 2u % 2u]");
                    (
                        format!("{widen}({word} >> (at % 2u * 16u))"),
                        format!("{widen}_quad({array}[at / 4u])"),
                    )
                }
                Width::Quad => (format!("{array}[at / 4u][at % 4u]"), format!("{array}[at / 4u]")),
                Width::Single => (
                    widened(self.element, &array).expect("the kernel asked `can_read`"),
                    format!("{name}(at), {name}(at + 1u), {name}(at + 2u), {name}(at + 3u)"),
                ),
            };
            writeln!(out, "fn {name}(at: u32) -> f32 {{ return f32({one}); }}")?;
            writeln!(out, "fn {name}_quad(at: u32) -> vec4f {{ return vec4f({four}); }}")?;
            if stored == "u32" {
                writeln!(out, "fn {name}_word(at: u32) -> u32 {{ return {array}[at]; }}")?;
            }
            if let Some(long) = as_long(self.element, &array) {
                writeln!(out, "fn {name}_long(at: u32) -> vec2u {{ return {long}; }}")?;
            }
            if stored == "vec4<u32>" {
                writeln!(out, "fn {name}_words(at: u32) -> vec4u {{ return {four}; }}")?;
            }
            let is_written = !matches!(self.binding, Binding::Operand(_));
            if is_written && stored == "u32" {
                writeln!(out, "fn set_{name}_word(at: u32, x: u32) {{ {array}[at] = x; }}")?;
            } else if is_written {
                let set_four = match self.width {
                    Width::Quad => format!("{four} = x;"),
                    Width::Single => {
                        (0..4).map(|i| format!("{array}[at + {i}u] = x[{i}]; ")).collect()
                    }
                };
                writeln!(out, "fn set_{name}(at: u32, x: f32) {{ {one} = x; }}")?;
                writeln!(out, "fn set_{name}_quad(at: u32, x: vec4f) {{ {set_four} }}")?;
            }
        }
        Ok(())
    }
}

/// The element `at` of `array`, which holds words unless the type is `f32`.
fn widened(element: ElementType, array: &str) -> Option<String> {
    Some(match element {
        ElementType::F32 | ElementType::U32 => format!("{array}[at]"),
        ElementType::F16 | ElementType::BF16 => {
            format!("from_{}({array}[at / 2u] >> (at % 2u * 16u))", half_name(element))
        }
        ElementType::Bool | ElementType::U8 => {
            format!("({array}[at / 4u] >> (at % 4u * 8u)) & 255u")
        }
        ElementType::I8 => format!("i32({array}[at / 4u] << (24u - at % 4u * 8u)) >> 24u"),
        ElementType::I32 => format!("i32({array}[at])"),
        ElementType::I64 => format!("from_long({array}[at * 2u], {array}[at * 2u + 1u])"),
        _ => return None,
    })
}

/// The same for an integer, without loss.
fn as_long(element: ElementType, array: &str) -> Option<String> {
    match element {
        ElementType::I64 => Some(format!("vec2u({array}[at * 2u], {array}[at * 2u + 1u])")),
        _ if is_long(element) => Some(format!("to_long(i32({}))", widened(element, array)?)),
        _ => None,
    }
}

/// Whether shaders can compute with integers of this type.
pub(crate) fn is_long(element: ElementType) -> bool {
    use ElementType::*;
    matches!(element, Bool | U8 | I8 | I32 | I64)
}

pub(crate) fn is_half(element: ElementType) -> bool {
    matches!(element, ElementType::F16 | ElementType::BF16)
}

/// `from_NAME` and `to_NAME` convert a 16-bit float.
pub(crate) fn half_name(element: ElementType) -> &'static str {
    if element == ElementType::BF16 { "brain" } else { "half" }
}

/// WGSL has no way to write an infinity or a NaN, other than by its bits.
pub(crate) fn literal(value: f64) -> String {
    format!("from_bits({:#x}u)", (value as f32).to_bits())
}
