//! Resample.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Resample;

use super::map::Mapping;
use super::{Kernel, Selector, volume};
use crate::shader::{Given, Width};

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
    let mapping = Mapping::new(cx);
    let shader = (mapping.shader(cx).with(WEIGH))
        .read("data", cx.memory_of(operands[0]), Width::Single)
        .read("places", cx.memory_of(operands[1]), Width::Single)
        .read("shares", cx.memory_of(operands[2]), Width::Single);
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
