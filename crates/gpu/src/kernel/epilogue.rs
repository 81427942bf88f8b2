//! The scale, bias, residual and activation that products and depthwise convolutions end with.

use bayplan_graph::ops::Epilogue;
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Size, ValueId};
use bayplan_plan::views::View;

use super::addressing::ShaderAddressing;
use super::{Selector, functions};
use crate::shader::{Given, ShaderBuilder, Span, Width, literal};

const RESIDUAL: &str = "
struct Given {
    residual: Walk,
    residual_step: u32,
}
fn residual_start(line: u32) -> u32 { return walk_residual(line); }
";

const NO_RESIDUAL: &str = "
fn residual_start(line: u32) -> u32 { return 0u; }
fn residual_at(start: u32, channels: vec4u) -> vec4f { return vec4f(); }
";

pub(super) struct Ending {
    epilogue: Epilogue,
    bias: Option<ValueId>,
    residual: Option<View>,
    shape: Vec<Size>,
    /// Whether each quad of sums is a whole, aligned one of the result.
    width: Width,
}

impl Ending {
    pub fn new(
        cx: &Selector<'_>,
        value: ValueId,
        epilogue: Epilogue,
        operands: &[ValueId],
        width: Width,
    ) -> Self {
        let bias = epilogue.bias_position().map(|at| cx.memory_of(operands[at]));
        let residual = epilogue.residual_position().map(|at| View::behind(cx, operands[at]));
        Self { epilogue, bias, residual, shape: cx.shape(value), width }
    }

    /// `None` if the GPU lacks the activation. The shader's items are lines of the result.
    pub fn add_to<'a>(&self, shader: ShaderBuilder<'a>) -> Option<ShaderBuilder<'a>> {
        let activated =
            self.epilogue.then.map_or(Some("x".into()), |it| functions::unary(it, "x"))?;
        let shader = (shader.with(include_str!("wgsl/epilogue.wgsl")).with(functions::LIBRARY))
            .constant("LANES", 4)
            .flag("HAS_QUADS", self.width == Width::Quad)
            .text(format!("fn scale() -> f32 {{ return {}; }}", literal(self.epilogue.scale)))
            .text(format!("fn activate(x: f32) -> f32 {{ return {activated}; }}"))
            .result(self.width)
            .touching(|it, lines| it.touch("result", lines.runs_of(it.number("channels"))));
        let (shader, bias) = match self.bias {
            Some(bias) => (shader.read("bias", bias, self.width), picked("bias", self.width)),
            None => (shader, "vec4f()".to_owned()),
        };
        let shader = shader.text(format!("fn bias_at(at: vec4u) -> vec4f {{ return {bias}; }}"));
        let Some(residual) = &self.residual else { return Some(shader.with(NO_RESIDUAL)) };
        let width = self.width.min(residual.width());
        let shader = shader.touching(|it, lines| {
            let along = Span::below(it.number("channels")) * it.number("residual_step");
            it.touch("residual", it.walk("residual", lines) + along);
        });
        Some(shader.with(RESIDUAL).read("residual", residual.stored, width).text(format!(
            "fn residual_at(start: u32, channels: vec4u) -> vec4f {{
    let at = start + channels * given.residual_step;
    return {};
}}",
            picked("residual", width)
        )))
    }

    pub fn give(&self, given: Given, sizes: &SizeValues) -> Given {
        let shape = sizes.dims(&self.shape);
        let (&channels, lines) = shape.split_last().expect("a product has rows");
        let given = given.number("channels", channels);
        let Some(residual) = &self.residual else { return given };
        let (walk, [step]) = residual.split(lines, sizes);
        given.walk("residual", walk).stride("residual_step", step)
    }

    /// `name`, with what is fused into it.
    pub fn describe(&self, name: &str) -> String {
        let Epilogue { scale, bias, residual, then } = self.epilogue;
        let flags = [(scale != 1.0, "scale"), (bias, "bias"), (residual, "residual")];
        let parts = flags.into_iter().filter_map(|(is_set, part)| is_set.then_some(part));
        Vec::from_iter([name].into_iter().chain(parts).chain(then.map(Into::into))).join(" + ")
    }
}

/// The four elements of `name` at the offsets `at`.
pub(super) fn picked(name: &str, width: Width) -> String {
    match width {
        Width::Quad => format!("{name}_quad(at.x)"),
        Width::Single => format!("vec4f({name}(at.x), {name}(at.y), {name}(at.z), {name}(at.w))"),
    }
}
