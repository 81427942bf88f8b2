//! Reduce, in passes. That spreads one long sum over the GPU, and keeps its rounding error small.

use bayplan_graph::ValueId;
use bayplan_graph::ops::{Reduce, Reduction};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::{permute, strides};

use super::{Dispatch, Kernel, Launch, Selector, functions, volume};
use crate::shader::{Footprint, Given, Span, Walk, Width, literal};

const THREADS: usize = 64;
const TERMS_EACH: usize = 64;

pub(super) fn select(cx: &Selector<'_>, value: ValueId, reduce: &Reduce, x: ValueId) -> Kernel {
    let Reduce { function, axes } = reduce.clone();
    let combined = match function {
        Reduction::Sum | Reduction::Mean => "a + b",
        Reduction::Product => "a * b",
        Reduction::Max => "greater(a, b)",
        Reduction::Min => "lesser(a, b)",
    };
    let identity = literal(function.identity(ElementType::F32).to_f64());
    let shader = (cx.shader(include_str!("wgsl/reduce.wgsl"), THREADS).with(functions::LIBRARY))
        .text(format!("fn identity() -> f32 {{ return {identity}; }}"))
        .text(format!("fn combine(a: f32, b: f32) -> f32 {{ return {combined}; }}"))
        .read("x", cx.memory_of(x), Width::Single)
        .scratch(Width::Single)
        .result(Width::Single)
        .taking(results_of)
        .touching(touch);
    let shapes = [value, x].map(|it| cx.shape(it));
    Kernel::new(format!("reduce {function}"), [shader.build()], move |sizes| {
        let [result, x] = shapes.each_ref().map(|shape| sizes.dims(shape));
        let (steps, lengths, results) = (strides(&x), permute(&x, &axes), volume(&result));
        let divisor = if function == Reduction::Mean { volume(&lengths) } else { 1 };
        let mut walks =
            [Walk::new(&result, &steps, 0), Walk::new(&lengths, &permute(&steps, &axes), 0)];
        let innermost = axes.iter().filter(|&&axis| x[axis] > 1).max();
        let mut inner = innermost.map_or(1, |&axis| volume(&result[axis + 1..]));
        let (mut terms, mut start, mut dispatches) = (volume(&lengths), 0, Vec::new());
        loop {
            let (parts, [first_term, next_term]) = (terms.div_ceil(TERMS_EACH).max(1), walks);
            let given = Given::default()
                .number("results", results)
                .number("terms", terms)
                .number("parts", parts)
                .walk("first_term", first_term)
                .walk("next_term", next_term)
                .number("is_first", dispatches.is_empty().into())
                .number("inner", inner)
                .number("start", start)
                .number("divisor", divisor);
            dispatches.push(Dispatch::new(0, (results * parts).div_ceil(THREADS), given));
            if parts == 1 {
                let scratch_bytes = start * size_of::<f32>();
                return Ok(Launch { dispatches, scratch_bytes, ..Launch::default() });
            }
            walks =
                [Walk::new(&[results], &[1], start), Walk::new(&[parts], &[results as isize], 0)];
            (terms, start, inner) = (parts, start + results * parts, results);
        }
    })
}

fn results_of(footprint: &Footprint<'_>, groups: Span) -> Span {
    let [results, parts, inner] = ["results", "parts", "inner"].map(|it| footprint.number(it));
    let threads = groups.runs_of(THREADS as i64).within(results * parts);
    threads / inner / parts * inner + threads % inner
}

fn touch(footprint: &mut Footprint<'_>, results: Span) {
    let terms = footprint.walk("next_term", Span::below(footprint.number("terms")));
    let read = footprint.walk("first_term", results) + terms;
    // Later passes read scratch.
    footprint.touch("x", if footprint.number("is_first") == 1 { read } else { Span::at(0) });
    footprint.touch("result", results);
}
