//! Softmaxes and norms, which take a row at a time.

use bayplan_graph::ValueId;
use bayplan_graph::ops::{Normalize, Softmax};

use super::{Kernel, Launch, Selector, functions, volume};
use crate::shader::{Given, ShaderBuilder, Width, is_half, literal};

/// Rows that are known to be no longer than this get a small workgroup.
const SHORT_ROW: usize = 1024;

const STORE_FLOATS: &str = "
fn store_row(start: u32, thread: u32, statistics: vec3f) {
    for (var column = thread; column < given.width; column += THREADS) {
        set_result(start + column, finished(start, column, statistics));
    }
}
";

const STORE_HALVES: &str = "
fn store_row(start: u32, thread: u32, statistics: vec3f) {
    for (var column = thread * 2u; column < given.width; column += THREADS * 2u) {
        let pair = vec2f(finished(start, column, statistics), finished(start, column + 1u, statistics));
        set_result_word((start + column) / 2u, to_half_pair(pair));
    }
}
";

pub(super) fn select_softmax(
    cx: &Selector<'_>,
    value: ValueId,
    softmax: &Softmax,
    x: ValueId,
) -> Kernel {
    let name = if softmax.log { "log softmax" } else { "softmax" };
    select(cx, (value, x), name, include_str!("wgsl/softmax.wgsl"), |it| {
        it.flag("IS_LOG", softmax.log)
    })
}

pub(super) fn select_norm(
    cx: &Selector<'_>,
    value: ValueId,
    norm: &Normalize,
    operands: &[ValueId],
) -> Kernel {
    let name = if norm.center { "layer norm" } else { "RMS norm" };
    select(cx, (value, operands[0]), name, include_str!("wgsl/normalize.wgsl"), |shader| {
        with_norm_parameters(cx, shader, norm, operands)
    })
}

/// Adds `CENTERS`, `epsilon()`, `norm_scale(column)` and `norm_bias(column)`.
pub(super) fn with_norm_parameters<'a>(
    cx: &Selector<'_>,
    mut shader: ShaderBuilder<'a>,
    norm: &Normalize,
    operands: &[ValueId],
) -> ShaderBuilder<'a> {
    let (scale, bias) = norm.parameters(operands);
    for (name, vector, neutral) in [("norm_scale", scale, "1.0"), ("norm_bias", bias, "0.0")] {
        shader = match vector {
            Some(&vector) => shader.read(name, cx.memory_of(vector), Width::Single),
            None => shader.text(format!("fn {name}(at: u32) -> f32 {{ return {neutral}; }}")),
        };
    }
    let epsilon = format!("fn epsilon() -> f32 {{ return {}; }}", literal(norm.epsilon));
    shader.text(epsilon).flag("CENTERS", norm.center)
}

/// Adds `across_group(value, thread, is_max)`.
pub(super) fn with_group_sums<'a>(
    cx: &Selector<'_>,
    shader: ShaderBuilder<'a>,
) -> ShaderBuilder<'a> {
    match cx.settings.abilities.has_subgroups {
        true => shader.with(include_str!("wgsl/across_subgroups.wgsl")).with_subgroups(),
        false => shader.with(include_str!("wgsl/across_threads.wgsl")),
    }
}

fn select(
    cx: &Selector<'_>,
    (value, x): (ValueId, ValueId),
    name: &str,
    main: &'static str,
    complete: impl FnOnce(ShaderBuilder<'_>) -> ShaderBuilder<'_>,
) -> Kernel {
    let shape = cx.shape(value);
    let is_short = shape[shape.len() - 1].fixed().is_some_and(|width| width <= SHORT_ROW);
    let threads = if is_short { 64 } else { 256 };
    let shader = with_group_sums(cx, cx.shader(main, threads).with(functions::LIBRARY));
    let shader =
        (shader.with(if is_half(cx.stored_element()) { STORE_HALVES } else { STORE_FLOATS }))
            .taking(|it, rows| rows.runs_of(it.number("width")))
            .touching(|it, elements| {
                ["x", "result"].iter().for_each(|name| it.touch(name, elements))
            });
    let shader = complete(shader.read("x", cx.memory_of(x), Width::Single).result(Width::Single));
    Kernel::new(name, [shader.build()], move |sizes| {
        let shape = sizes.dims(&shape);
        let width = shape[shape.len() - 1];
        let launch =
            Launch::single(volume(&shape) / width, Given::default().number("width", width));
        Ok(Launch { iterations: 3 * width.div_ceil(threads), ..launch })
    })
}
