//! The shader that takes the plain one's place in attention.

use bayplan_graph::ValueId;

use super::{FRAGMENT_SIDE, TensorCores, is_deep_enough};
use crate::kernel::Selector;
use crate::shader::ShaderBuilder;

const WORKERS: usize = 4;
const QUERIES: usize = WORKERS * FRAGMENT_SIDE;
/// The keys of a block, and the depth of a slice.
const BLOCK: usize = 2 * FRAGMENT_SIDE;
/// The queries stay in registers, so their depth is bounded.
const MAX_SLICES: usize = 4;

/// Attention's main piece, if tensor cores can take these queries. A workgroup sums `quads` times 32
/// columns of the values.
pub(crate) fn attention_shader<'a>(
    cx: &Selector<'a>,
    query: ValueId,
    quads: usize,
) -> Option<ShaderBuilder<'a>> {
    let (cores, slices) = cores_and_slices(cx, query, quads)?;
    let (main, threads) =
        (include_str!("../kernel/wgsl/attention_cooperative.wgsl"), WORKERS * cores.threads);
    let shader = (cores
        .add_to(ShaderBuilder::new(cx.graph, main, threads), &cx.settings.abilities))
    .constant("SLICES", slices)
    .constant("VALUE_BLOCKS", quads)
    .constant("OWN_QUADS", QUERIES * BLOCK / 4 / threads)
    .constant("BLOCK_FETCHES", BLOCK * BLOCK / 4 / threads);
    Some(shader)
}

/// What the plan adds to the kernel's name.
pub(crate) fn attention_note(cx: &Selector<'_>, query: ValueId, quads: usize) -> &'static str {
    cores_and_slices(cx, query, quads).map_or("", |_| " on tensor cores")
}

fn cores_and_slices(
    cx: &Selector<'_>,
    query: ValueId,
    quads: usize,
) -> Option<(TensorCores, usize)> {
    let (cores, abilities) = (cx.settings.tensor_cores?, &cx.settings.abilities);
    let depth = cx.graph.ty(query).shape.last()?.fixed()?;
    let (slices, threads) = (depth.div_ceil(BLOCK), WORKERS * cores.threads);
    let halves =
        (QUERIES * (BLOCK + 8)).max(BLOCK * (slices * BLOCK + 8)) + BLOCK * (quads * BLOCK + 8);
    // Each of the three atomics may be padded to 16 bytes.
    let words = QUERIES * (BLOCK + 4) + threads + 3 * 4;
    let fits = 2 * halves + 4 * words <= abilities.workgroup_bytes
        && threads <= abilities.workgroup_threads;
    (is_deep_enough(Some(depth)) && slices <= MAX_SLICES && fits).then_some((cores, slices))
}
