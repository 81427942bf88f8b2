//! Resample.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Resample;

use super::map::Mapping;
use super::{Kernel, Selector, volume};
use crate::shader::{Footprint, Given, Span, Width};

const WEIGH: &str = "
struct Given {
    len: u32,
    results: u32,
    table: u32,
    inner: u32,
}
fn element(position: u32) -> f32 {
    let line = position / given.inner;
    var sum = 0.0;
    for (var tap = line % given.results; tap < given.table; tap += given.results) {
        let picked = line / given.results * given.len + min(u32(places(tap)), given.len - 1u);
        sum += shares(tap) * data(picked * given.inner + position % given.inner);
    }
    return sum;
}
";

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    op: &Resample,
    operands: &[ValueId],
) -> Kernel {
    let (mapping, is_even) = (Mapping::new(cx), op.is_even);
    let shader = (mapping.shader(cx).with(WEIGH))
        .read("data", cx.memory_of(operands[0]), Width::Single)
        .read("places", cx.memory_of(operands[1]), Width::Single)
        .read("shares", cx.memory_of(operands[2]), Width::Single)
        .touching(move |it, positions| it.touch("data", sources(it, positions, is_even)));
    let (shapes, axis) = ([value, operands[0], operands[1]].map(|it| cx.shape(it)), op.axis);
    Kernel::new("resample", [shader.build()], move |sizes| {
        let [result, data, table] = shapes.each_ref().map(|shape| sizes.dims(shape));
        let given = Given::default()
            .number("len", data[axis])
            .number("results", result[axis])
            .number("table", volume(&table))
            .number("inner", volume(&data[axis + 1..]));
        Ok(mapping.launch(volume(&result), given))
    })
}

/// The elements of the data that some positions of the result come from.
fn sources(footprint: &Footprint<'_>, positions: Span, is_even: bool) -> Span {
    let [len, results, table, inner] =
        ["len", "results", "table", "inner"].map(|name| footprint.number(name));
    let Span { low, high } = positions / inner;
    let [first, last] = [low, high].map(|line| {
        let (taps, own) = ((table / results) as usize, (line % results) as usize);
        let near = Resample::reach(taps, [len as usize, results as usize], [own, own + 1]);
        let near = Span { low: near.start as i64, high: near.end as i64 - 1 };
        Span::at(line / results * len) + if is_even { near } else { Span::below(len) }
    });
    first.hull(last).runs_of(inner)
}
