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
    pub fn new(cx: &Selector<'_>) -> Self {
        let (result, is_software) = (cx.stored_element(), cx.settings.abilities.is_software);
        let each = if is_software { 1 } else { 4 };
        Self { each: if is_half(result) { each.max(2) } else { each }, result }
    }

    /// It lacks `element(position)` and `destination(position)`. Its items are positions. For 16-bit
    /// floats, an even position and the next must go to one word.
    pub fn scattering_shader<'a>(self, cx: &'a Selector<'_>) -> ShaderBuilder<'a> {
        let shader = if is_half(self.result) {
            let name = half_name(self.result);
            (cx.shader(include_str!("wgsl/narrow.wgsl"), THREADS).constant("EACH", self.each / 2))
                .text(format!("fn narrowed(x: f32) -> u32 {{ return to_{name}(x); }}"))
        } else {
            cx.shader(include_str!("wgsl/map.wgsl"), THREADS).constant("EACH", self.each)
        };
        shader.result(Width::Single).taking(move |it, groups| {
            groups.runs_of((THREADS * self.each) as i64).within(it.number("count"))
        })
    }

    /// It lacks `element(position)`, and fills the result in order.
    pub fn shader<'a>(self, cx: &'a Selector<'_>) -> ShaderBuilder<'a> {
        (self.scattering_shader(cx).touching(|it, positions| it.touch("result", positions)))
            .text("fn destination(position: u32) -> u32 { return position; }")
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
    let (shape, mapping) = (cx.shape(value), Mapping::new(cx));
    let expression = Expression::computing(cx, value, 1)?;
    let shader = expression.add_to(mapping.shader(cx), "element").touching(expression.toucher());
    Some(Kernel::new(description, [shader.build()], move |sizes| {
        Ok(mapping.launch(volume(&sizes.dims(&shape)), expression.give(Given::default(), sizes)))
    }))
}
