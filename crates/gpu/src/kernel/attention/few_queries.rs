//! Attention for a few queries, as in decoding. The keys are split among workgroups, and a second
//! dispatch joins their parts.

use bayplan_graph::ops::Attention;

use super::{Extent, with_result};
use crate::kernel::{Dispatch, Launch, Selector};
use crate::shader::{Given, Shader, ShaderBuilder, Width};

/// With more queries, attention takes them in blocks.
pub(super) const MAX_QUERIES: usize = 4;

const ENDING: &str = include_str!("../wgsl/attention_ending.wgsl");
const JOINING_THREADS: usize = 64;

/// The keys are split until there are about this many workgroups.
const ENOUGH_GROUPS: usize = 1024;
const MAX_PARTS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct FewQueries {
    /// They are also the keys of a block.
    threads: usize,
    /// How many loads a thread has under way.
    at_once: usize,
}

impl FewQueries {
    pub fn new(cx: &Selector<'_>) -> Self {
        let (threads, at_once) = if cx.settings.abilities.is_software { (64, 1) } else { (128, 4) };
        Self { threads, at_once }
    }

    /// The shader for the parts, which `with_operands` completes, and the one that joins them.
    pub fn shaders<'a>(
        self,
        cx: &'a Selector<'_>,
        (attention, width): (&Attention, Width),
        with_operands: impl Fn(ShaderBuilder<'a>) -> ShaderBuilder<'a>,
    ) -> [Shader; 2] {
        let parts = cx.shader(include_str!("../wgsl/attention_parts.wgsl"), self.threads);
        let joining = cx.shader(include_str!("../wgsl/attention_joining.wgsl"), JOINING_THREADS);
        [
            with_operands(parts.constant("AT_ONCE", self.at_once))
                .taking(|it, groups| groups % it.number("lines")),
            with_result(joining, attention, width).taking(|it, groups| {
                let quads = (it.number("width") + 3) / 4;
                (groups.runs_of(JOINING_THREADS as i64) / quads).within(it.number("lines"))
            }),
        ]
        .map(|shader| shader.with(ENDING).scratch(Width::Quad).build())
    }

    /// Only the numbers of workgroups and what they are given depend on the keys, so that each token
    /// can use the bindings of the last.
    pub fn launch(self, first_shader: usize, extent: Extent, given: Given) -> Launch {
        let Extent { matrices, queries, keys, depth, width } = extent;
        let (lines, quads) = (matrices * queries, width.div_ceil(4));
        let across = quads.next_power_of_two().min(self.threads);
        let column_blocks = quads.div_ceil(across);
        let most_parts = (ENOUGH_GROUPS / (lines * column_blocks)).clamp(1, MAX_PARTS);
        let part_keys = keys.div_ceil(most_parts).max(1).next_multiple_of(self.threads);
        let parts = keys.div_ceil(part_keys).max(1);
        let given = given
            .number("lines", lines)
            .number("parts", parts)
            .number("part_keys", part_keys)
            .number("across", across)
            .number("column_blocks", column_blocks);
        let joining = if parts > 1 { (lines * quads).div_ceil(JOINING_THREADS) } else { 0 };
        let part_bytes = (1 + quads) * size_of::<[f32; 4]>();
        Launch {
            dispatches: vec![
                Dispatch::new(first_shader, lines * column_blocks * parts, given.clone()),
                Dispatch::new(first_shader + 1, joining, given),
            ],
            scratch_bytes: if most_parts > 1 { lines * most_parts * part_bytes } else { 0 },
            detail: if parts > 1 {
                format!("few queries in {parts} parts")
            } else {
                "few queries".into()
            },
            iterations: part_keys / self.threads * 2 * (self.threads + depth + across),
        }
    }
}
