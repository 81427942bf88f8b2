//! Casts from `f32` to `f16`, with which a model in that type gives its outputs.

use bayplan_graph::ValueId;

use super::{Kernel, Launch, Selector, volume};
use crate::shader::{Given, Width};

const THREADS: usize = 128;

pub(super) fn select(cx: &Selector<'_>, value: ValueId, x: ValueId) -> Kernel {
    let (shader, shape) = (cx.shader(include_str!("wgsl/narrow.wgsl"), THREADS), cx.shape(value));
    let shader = shader.read("x", cx.memory_of(x), Width::Single).result_of_halves();
    Kernel::new("cast", [shader.build()], move |sizes| {
        let count = volume(&sizes.dims(&shape));
        Ok(Launch::single(count.div_ceil(2 * THREADS), Given::default().number("count", count)))
    })
}
