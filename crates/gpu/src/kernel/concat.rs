//! Concat: a strided copy for each operand.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Concat;
use bayplan_plan::views::View;
use bayplan_tensor::shape::strides;

use super::addressing::ShaderAddressing;
use super::map::Mapping;
use super::{Kernel, Launch, Selector, volume};
use crate::shader::{Given, Walk, Width};

const COPY: &str = "
struct Given {
    part: Walk,
    place: Walk,
}
fn element(position: u32) -> f32 { return part(walk_part(position)); }
fn destination(position: u32) -> u32 { return walk_place(position); }
";

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    concat: &Concat,
    operands: &[ValueId],
) -> Kernel {
    let views: Vec<_> = operands.iter().map(|&operand| View::behind(cx, operand)).collect();
    let mapping = Mapping::new(cx);
    let copy = |view: &View| {
        let shader = mapping.scattering_shader(cx).with(COPY);
        shader.read("part", view.stored, Width::Single).touching(|it, positions| {
            it.touch("part", it.walk("part", positions));
            it.touch("result", it.walk("place", positions));
        })
    };
    let shaders: Vec<_> = views.iter().map(|view| copy(view).build()).collect();
    let (shape, axis) = (cx.shape(value), concat.axis);
    Kernel::new("concat", shaders, move |sizes| {
        let (steps, mut start, mut launch) = (strides(&sizes.dims(&shape)), 0, Launch::default());
        for (position, view) in views.iter().enumerate() {
            let part = sizes.dims(view.shape());
            let given = Given::default()
                .walk("part", view.split::<0>(&part, sizes).0)
                .walk("place", Walk::new(&part, &steps, start));
            launch.dispatches.push(mapping.dispatch(position, volume(&part), given));
            start += part[axis] * steps[axis] as usize;
        }
        Ok(launch)
    })
}
