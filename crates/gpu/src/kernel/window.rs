//! Windows that slide over images, and the kernels that take each channel alone: pools and depthwise
//! convolutions.

use bayplan_graph::ops::{Conv, Epilogue, Pool, Pooling, Window};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Constant, Graph, Size, ValueId};
use bayplan_tensor::shape::strides;

use super::addressing::has_quads;
use super::epilogue::{Ending, picked};
use super::{Kernel, Launch, Selector, volume};
use crate::packing::Packing;
use crate::shader::{Footprint, Given, ShaderBuilder, Span, Width};

const THREADS: usize = 128;

const MAX: &str = "
fn identity() -> vec4f { return vec4f(-infinity()); }
fn combine(a: vec4f, b: vec4f, weight: u32) -> vec4f {
    return vec4f(greater(a.x, b.x), greater(a.y, b.y), greater(a.z, b.z), greater(a.w, b.w));
}
";

const SUM: &str = "
fn identity() -> vec4f { return vec4f(); }
fn combine(a: vec4f, b: vec4f, weight: u32) -> vec4f { return a + b; }
";

const WEIGHTED_SUM: &str = "
fn identity() -> vec4f { return vec4f(); }
fn combine(a: vec4f, b: vec4f, weight: u32) -> vec4f { return fma(b, weights_quad(weight), a); }
";

pub(super) struct Sliding {
    window: Window,
    kernel: Vec<usize>,
    input: Vec<Size>,
    result: Vec<Size>,
}

impl Sliding {
    /// `None` unless there are one to three spatial axes.
    pub fn new(
        cx: &Selector<'_>,
        (value, x): (ValueId, ValueId),
        window: &Window,
        kernel: &[usize],
    ) -> Option<Self> {
        let (window, kernel) = (window.clone(), kernel.to_vec());
        (1..=3).contains(&kernel.len()).then(|| Self {
            window,
            kernel,
            input: cx.shape(x),
            result: cx.shape(value),
        })
    }

    /// The shader reads the images as `name`, and its items are pixels of the result.
    pub fn add_to<'a>(&self, shader: ShaderBuilder<'a>, name: &'static str) -> ShaderBuilder<'a> {
        let axes = self.kernel.len();
        (shader.with(include_str!("wgsl/window.wgsl")).flag("HAS_THREE_AXES", axes == 3))
            .touching(move |it, pixels| it.touch(name, under_windows(it, pixels, axes)))
    }

    pub fn give(&self, given: Given, sizes: &SizeValues) -> Given {
        let Self { window, kernel, .. } = self;
        let [input, result, before, after] =
            [&self.input, &self.result, &window.before, &window.after].map(|it| sizes.dims(it));
        let reversed = |values: &[usize], filling| {
            let mut values = values.iter().rev();
            std::array::from_fn(|_| values.next().map_or(filling, |&value| value))
        };
        let (spatial, steps) =
            (1..=kernel.len(), strides(&input).into_iter().map(|it| it as usize));
        let steps: Vec<_> = steps.collect();
        let mut pitches: [usize; 4] = reversed(&steps[spatial.clone()], 0);
        pitches[3] = steps[0];
        given
            .vector("extent", reversed(&input[spatial.clone()], 1))
            .vector("result_extent", reversed(&result[spatial], 1))
            .vector("kernel", reversed(kernel, 1))
            .vector("strides", reversed(&window.strides, 1))
            .vector("dilations", reversed(&window.dilations, 1))
            .vector("before", reversed(&before, 0))
            .vector("after", reversed(&after, 0))
            .vector("pitches", pitches)
    }

    pub fn taps(&self) -> usize {
        volume(&self.kernel)
    }

    fn pixels(&self, sizes: &SizeValues) -> usize {
        volume(&sizes.dims(&self.result[..self.result.len() - 1]))
    }
}

/// The rows under the windows of some pixels, where rows go along the outermost of so many `axes`.
fn under_windows(footprint: &Footprint<'_>, pixels: Span, axes: usize) -> Span {
    let (axis, result) = (axes - 1, footprint.numbers("result_extent"));
    let [extent, kernel, stride, dilation, before, pitch] =
        ["extent", "kernel", "strides", "dilations", "before", "pitches"]
            .map(|name| footprint.numbers(name)[axis]);
    let Span { low, high } = pixels / result[..axis].iter().product();
    let [first, last] = [low, high].map(|row| {
        let corner = Span::at(row % result[axis] * stride - before);
        let rows = (corner + Span::below(kernel) * dilation).within(extent);
        (Span::at(row / result[axis] * extent) + rows).runs_of(pitch)
    });
    first.hull(last)
}

pub(super) fn select_pool(
    cx: &Selector<'_>,
    value: ValueId,
    pool: &Pool,
    x: ValueId,
) -> Option<Kernel> {
    let (combination, finished) = match pool.function {
        Pooling::Max => (MAX, "total"),
        Pooling::Mean => (SUM, "select(total / inside, vec4f(nan()), inside == 0.0)"),
        Pooling::MeanWithPadding => (SUM, "total / padded"),
    };
    let sliding = Sliding::new(cx, (value, x), &pool.window, &pool.kernel)?;
    let name = format!("{} pool", pool.function);
    select(cx, (value, &[x]), sliding, (&name, Epilogue::default()), finished, |it| {
        it.with(combination)
    })
}

/// The weights, if each channel has one constant filter of its own.
pub(super) fn depthwise_weights<'a>(
    graph: &'a Graph,
    conv: &Conv,
    operands: &[ValueId],
) -> Option<&'a Constant> {
    graph.as_constant(operands[1]).filter(|it| it.shape()[..2] == [conv.groups, 1])
}

pub(super) fn select_depthwise(
    cx: &Selector<'_>,
    value: ValueId,
    conv: &Conv,
    operands: &[ValueId],
) -> Option<Kernel> {
    let kernel = &depthwise_weights(cx.graph, conv, operands)?.shape()[2..];
    let sliding = Sliding::new(cx, (value, operands[0]), &conv.window, kernel)?;
    let taps = volume(kernel);
    let packing = Packing::floats(&[taps, conv.groups], &[1, taps as isize]);
    select(cx, (value, operands), sliding, ("depthwise conv", conv.epilogue), "total", |shader| {
        shader.with(WEIGHTED_SUM).read_packed("weights", operands[1], packing)
    })
}

fn select(
    cx: &Selector<'_>,
    (value, operands): (ValueId, &[ValueId]),
    sliding: Sliding,
    (name, epilogue): (&str, Epilogue),
    finished: &str,
    complete: impl FnOnce(ShaderBuilder<'_>) -> ShaderBuilder<'_>,
) -> Option<Kernel> {
    let width = Width::quad_if(has_quads(&sliding.result));
    let ending = Ending::new(cx, value, epilogue, operands, width);
    let shader = (sliding.add_to(cx.shader(include_str!("wgsl/slide.wgsl"), THREADS), "x"))
        .taking(|it, groups| {
            let quads = (it.number("channels") + 3) / 4;
            (groups.runs_of(THREADS as i64) / quads).within(it.number("pixels"))
        })
        .text(format!(
            "fn finish(total: vec4f, inside: f32, padded: f32) -> vec4f {{ return {finished}; }}"
        ))
        .text(format!("fn x_at(at: vec4u) -> vec4f {{ return {}; }}", picked("x", width)))
        .read("x", cx.memory_of(operands[0]), width);
    let shader = ending.add_to(complete(shader))?.build();
    Some(Kernel::new(ending.describe(name), [shader], move |sizes| {
        let (pixels, kernel) = (sliding.pixels(sizes), &sliding.kernel);
        let quads = sizes.dims(&sliding.result)[kernel.len() + 1].div_ceil(4);
        let given =
            ending.give(sliding.give(Given::default().number("pixels", pixels), sizes), sizes);
        // Each loop goes round once more to find that it is done.
        let iterations = kernel.iter().rev().fold(0, |inner, &len| len * (inner + 1) + 1);
        Ok(Launch { iterations, ..Launch::single((pixels * quads).div_ceil(THREADS), given) })
    }))
}
