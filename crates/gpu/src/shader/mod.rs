//! Shaders, put together from pieces of WGSL.
//!
//! A shader depends on what a node does, and never on its sizes, which it is *given* as uniforms. So
//! all pipelines can be built before the first run, and many nodes share one.

mod bound;
mod footprint;
mod given;
mod pipeline;
mod source;

use std::sync::Arc;

use bayplan_graph::{TensorType, ValueId};
use bayplan_plan::views::DeviceGraph;
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::element_bytes;
pub(crate) use bound::LargeBinding;
pub(crate) use footprint::{Footprint, Span, Tracer};
pub(crate) use given::{Given, Walk};
pub(crate) use pipeline::{GROUPS_ACROSS, Pipeline, PipelineCache};
pub(crate) use source::Recipe;

use self::bound::{Bound, widened};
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
    pub coverage: Coverage,
}

/// What it takes to dispatch a shader on tensors that are larger than a binding.
#[derive(Clone, Debug)]
pub(crate) struct Coverage {
    pub large: Vec<LargeBinding>,
    pub tracer: Tracer,
}

/// For each name, `NAME(at)` reads an element as `f32` and `NAME_quad(at)` four. `set_NAME` and
/// `set_NAME_quad` write them. `NAME_word(at)` gives 32 bits of a type other than `f32`, and
/// `set_NAME_word` is the only way to write one, but for quads of `f16`. `NAME_long(at)` gives an integer
/// as the two words of an `i64`, and `NAME_words(at)` four words of encoded weights.
#[derive(Clone)]
pub(crate) struct ShaderBuilder<'a> {
    cx: DeviceGraph<'a>,
    /// The node whose result it writes.
    node: ValueId,
    recipe: Recipe,
    bound: Vec<Bound>,
    tracer: Tracer,
}

impl<'a> ShaderBuilder<'a> {
    /// `main` defines `work(group, thread)`.
    pub fn new(cx: DeviceGraph<'a>, node: ValueId, main: &'static str, threads: usize) -> Self {
        let (recipe, bound, tracer) = Default::default();
        Self { cx, node, recipe, bound, tracer }.with(main).constant("THREADS", threads)
    }

    /// Says which items some workgroups take. Without that, the shader needs all its tensors whole.
    pub fn taking(
        mut self,
        items: impl Fn(&Footprint<'_>, Span) -> Span + Send + Sync + 'static,
    ) -> Self {
        self.tracer.items = Some(Arc::new(items));
        self
    }

    /// Says what the shader touches for some items. It needs whole any tensor of which nothing is said.
    pub fn touching(
        mut self,
        touch: impl Fn(&mut Footprint<'_>, Span) + Send + Sync + 'static,
    ) -> Self {
        self.tracer.touchers.push(Arc::new(touch));
        self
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
        widened(element, &str::to_owned).is_some()
    }

    pub fn read(self, name: &str, value: ValueId, width: Width) -> Self {
        let (value, element) = self.cx.storage_of(value);
        self.bind(name, Binding::Operand(Operand { value, packing: None }), element, width)
    }

    pub fn read_packed(self, name: &str, value: ValueId, packing: Packing) -> Self {
        let element = packing.element();
        let operand = Operand { value, packing: Some(packing) };
        self.bind(name, Binding::Operand(operand), element, Width::Quad)
    }

    pub fn result(self, width: Width) -> Self {
        let element = self.cx.stored_element(self.node);
        self.bind("result", Binding::Result, element, width)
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
        let value = match &binding {
            Binding::Operand(operand) => Some(operand.value),
            Binding::Result => Some(self.node),
            Binding::Scratch => None,
        };
        let is_constant = value.is_some_and(|it| self.cx.graph.as_constant(it).is_some());
        let large = value.filter(|_| !is_constant).and_then(|it| self.type_if_large(it));
        let names = vec![name.into()];
        self.bound.push(Bound { binding, element, width, is_constant, names, large });
        self
    }

    fn type_if_large(&self, value: ValueId) -> Option<TensorType> {
        let (element, shape) = (self.cx.stored_element(value), &self.cx.graph.ty(value).shape);
        let most = shape.iter().map(|&len| self.cx.graph.sizes().bounds(len).high as usize);
        (most.fold(element_bytes(element), usize::saturating_mul) > self.cx.binding_bytes)
            .then(|| TensorType { element, shape: shape.clone() })
    }

    pub fn build(mut self) -> Shader {
        let (may_move, mut large) = (self.tracer.items.is_some(), Vec::new());
        for (position, bound) in self.bound.iter().enumerate() {
            (bound.declare(position, may_move, &mut self.recipe.text))
                .expect("a string takes any text");
            large.extend(bound.as_large(position));
            self.recipe.read_only.push(bound.is_constant);
        }
        Shader {
            recipe: self.recipe,
            bindings: self.bound.into_iter().map(|it| it.binding).collect(),
            coverage: Coverage { large, tracer: self.tracer },
        }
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
