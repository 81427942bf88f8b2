//! The searches among floats: for the extreme of a line, and for its first few in sorted order.

use bayplan_graph::ops::{ArgExtreme, ArgSort};
use bayplan_graph::{Size, ValueId};

use super::{Dispatch, Kernel, Launch, Selector, volume};
use crate::shader::{Given, Width};

const RANKS: &str = include_str!("wgsl/ranks.wgsl");
const THREADS: usize = 256;

/// The threads of an extreme's line take about this many elements each.
const LANE_LEN: usize = 16;

/// These candidates fill the 16 KiB of workgroup memory that every adapter has.
const MAX_BLOCK_LEN: usize = 2048;

pub(super) fn select_extreme(
    cx: &Selector<'_>,
    value: ValueId,
    &ArgExtreme { axis, least, last }: &ArgExtreme,
    x: ValueId,
) -> Option<Kernel> {
    cx.element(x).is_float().then_some(())?;
    let shader = (cx.shader(include_str!("wgsl/arg_extreme.wgsl"), THREADS).with(RANKS))
        .flag("WANTS_GREATEST", !least)
        .flag("WANTS_LAST", last)
        .read("x", cx.memory_of(x), Width::Single)
        .result_of_words()
        .taking(|it, groups| {
            (groups.runs_of(THREADS as i64) / it.number("lanes")).within(it.number("lines"))
        })
        .touching(|it, lines| {
            let [len, inner] = ["len", "inner"].map(|name| it.number(name));
            it.touch("x", (lines / inner).runs_of(len * inner));
            it.touch("result", lines);
        });
    let shapes = [value, x].map(|it| cx.shape(it));
    Some(Kernel::new("arg_extreme", [shader.build()], move |sizes| {
        let [result, x] = shapes.each_ref().map(|shape| sizes.dims(shape));
        let (lines, len) = (volume(&result), x[axis]);
        let lanes = len.div_ceil(LANE_LEN).next_power_of_two().min(THREADS);
        let given = Given::default()
            .number("lines", lines)
            .number("len", len)
            .number("inner", volume(&x[axis + 1..]))
            .number("lanes", lanes);
        let launch = Launch::single(lines.div_ceil(THREADS / lanes), given);
        Ok(Launch { iterations: len.div_ceil(lanes), ..launch })
    }))
}

/// `None` unless single floats are sorted, and so few are kept that each pass drops half at least.
pub(super) fn select_sort(
    cx: &Selector<'_>,
    value: ValueId,
    &ArgSort { len, descending }: &ArgSort,
    x: ValueId,
) -> Option<Kernel> {
    let (shape, most) = (cx.shape(x), cx.graph.sizes().bounds(len).high);
    let &[candidates, Size::ONE] = shape.last_chunk()? else { return None };
    let is_one_block = candidates.fixed().is_some_and(|count| count <= MAX_BLOCK_LEN);
    (cx.element(x).is_float() && (is_one_block || most <= MAX_BLOCK_LEN as i64 / 4))
        .then_some(())?;
    let shader = (cx.shader(include_str!("wgsl/arg_sort.wgsl"), THREADS).with(RANKS))
        .constant("MAX_BLOCK_LEN", MAX_BLOCK_LEN)
        .flag("WANTS_GREATEST", descending)
        .read("x", cx.memory_of(x), Width::Single)
        .scratch_of_words()
        .result_of_words();
    let result = cx.shape(value);
    Some(Kernel::new("arg_sort", [shader.build()], move |sizes| {
        let [mut candidates, kept] = [candidates, len].map(|it| sizes.get(it) as usize);
        let lines = volume(&sizes.dims(&result)) / kept;
        let (mut dispatches, mut read_start, mut write_start) = (Vec::new(), 0, 0);
        loop {
            let block_len = candidates.next_power_of_two().min(MAX_BLOCK_LEN);
            let blocks = candidates.div_ceil(block_len);
            let given = Given::default()
                .number("candidates", candidates)
                .number("block_len", block_len)
                .number("blocks", blocks)
                .number("kept", kept)
                .number("is_first", dispatches.is_empty().into())
                .number("read_start", read_start)
                .number("write_start", write_start);
            dispatches.push(Dispatch::new(0, lines * blocks, given));
            if blocks == 1 {
                let scratch_bytes = write_start * size_of::<[u32; 2]>();
                return Ok(Launch { dispatches, scratch_bytes, ..Launch::default() });
            }
            candidates = blocks * kept;
            (read_start, write_start) = (write_start, write_start + lines * candidates);
        }
    }))
}
