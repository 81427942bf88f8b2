//! A copy of a cache, with new rows in it.

use bayplan_graph::ValueId;
use bayplan_graph::ops::UpdateCache;

use super::map::Mapping;
use super::{Kernel, Selector, volume};
use crate::shader::{Given, Width};

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    update: &UpdateCache,
    operands: &[ValueId],
) -> Kernel {
    let (axis, shape, mapping) = (update.axis, cx.shape(value), Mapping::new(cx));
    let [past_slots, tokens] = [0, 1].map(|at| cx.shape(operands[at])[axis]);
    let shader = (mapping.shader(cx).with(include_str!("wgsl/update_cache.wgsl")))
        .flag("ENDS_WITH_NEW_ROWS", update.ends_with_new_rows)
        .read("past", cx.memory_of(operands[0]), Width::Single)
        .read("new_rows", cx.memory_of(operands[1]), Width::Single);
    let shader = match operands.get(2) {
        Some(&starts) => (shader.read("starts", cx.memory_of(starts), Width::Single))
            .text("fn start_of(entry: u32) -> u32 { return starts_word(entry * 2u); }"),
        None => shader.text("fn start_of(entry: u32) -> u32 { return given.past_slots; }"),
    };
    Kernel::new("update cache", [shader.build()], move |sizes| {
        let result = sizes.dims(&shape);
        let given = Given::default()
            .number("slots", result[axis])
            .number("past_slots", sizes.get(past_slots) as usize)
            .number("tokens", sizes.get(tokens) as usize)
            .number("row_len", volume(&result[axis + 1..]))
            .number("runs_per_entry", volume(&result[axis.min(1)..axis]));
        Ok(mapping.launch(volume(&result), given))
    })
}
