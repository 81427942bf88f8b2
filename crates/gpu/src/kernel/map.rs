//! Kernels that compute each element by itself: formulas, single element-wise nodes, casts and copies.

use bayplan_graph::ops::Formula;
use bayplan_graph::{Op, ValueId};
use bayplan_tensor::ElementType;

use super::expression::Expression;
use super::{Dispatch, Kernel, Launch, Selector, volume};
use crate::shader::{Given, ShaderBuilder, Width, half_name, is_half};

const THREADS: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Mapping {
    /// How many elements each thread takes.
    each: usize,
    result: ElementType,
}

impl Mapping {
    /// For a result of `f32`.
    pub fn new(cx: &Selector<'_>) -> Self {
        let each = if cx.settings.abilities.is_software { 1 } else { 4 };
        Self { each, result: ElementType::F32 }
    }

    /// For `value`, which may also be of 16-bit floats.
    pub fn of(cx: &Selector<'_>, value: ValueId) -> Self {
        let result = cx.element(value);
        if is_half(result) { Self { each: 2, result } } else { Self::new(cx) }
    }

    /// It lacks `element(position)` and `destination(position)`, and is only for `f32`.
    pub fn scattering_shader<'a>(self, cx: &'a Selector<'_>) -> ShaderBuilder<'a> {
        cx.shader(include_str!("wgsl/map.wgsl"), THREADS)
            .constant("EACH", self.each)
            .result(Width::Single)
    }

    /// It lacks `element(position)`, and fills the result in order.
    pub fn shader<'a>(self, cx: &'a Selector<'_>) -> ShaderBuilder<'a> {
        if is_half(self.result) {
            let name = half_name(self.result);
            return (cx.shader(include_str!("wgsl/narrow.wgsl"), THREADS).result_of_words())
                .text(format!("fn narrowed(x: f32) -> u32 {{ return to_{name}(x); }}"));
        }
        self.scattering_shader(cx).text("fn destination(position: u32) -> u32 { return position; }")
    }

    pub fn dispatch(self, shader: usize, count: usize, given: Given) -> Dispatch {
        Dispatch::new(shader, count.div_ceil(THREADS * self.each), given.number("count", count))
    }

    pub fn launch(self, count: usize, given: Given) -> Launch {
        Launch { dispatches: vec![self.dispatch(0, count, given)], ..Launch::default() }
    }
}

pub(super) fn select(cx: &Selector<'_>, value: ValueId) -> Option<Kernel> {
    let description = match cx.graph.producer(value)?.0 {
        Op::Formula(formula) => {
            let arithmetic = formula.terms.iter().filter(|term| !Formula::is_view(&term.op));
            format!("formula of {}", Vec::from_iter(arithmetic.map(|it| it.op.name())).join(", "))
        }
        op => op.name().to_owned(),
    };
    let (shape, mapping) = (cx.shape(value), Mapping::of(cx, value));
    let expression = Expression::computing(cx, value, 1)?;
    let shader = expression.add_to(mapping.shader(cx), "element");
    Some(Kernel::new(description, [shader.build()], move |sizes| {
        Ok(mapping.launch(volume(&sizes.dims(&shape)), expression.give(Given::default(), sizes)))
    }))
}
