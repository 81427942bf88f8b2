//! The shader that takes the plain one's place in attention.

use bayplan_graph::ValueId;

use super::{FRAGMENT_SIDE, is_deep_enough};
use crate::kernel::Selector;
use crate::shader::ShaderBuilder;

const WORKERS: usize = 4;
const QUERIES: usize = WORKERS * FRAGMENT_SIDE;
/// The keys of a block, and the depth of a slice.
const BLOCK: usize = 2 * FRAGMENT_SIDE;
/// The queries stay in registers, so their depth is bounded.
const MAX_SLICES: usize = 4;

pub(crate) struct CooperativeAttention<'a> {
    /// Without the operands, the mask and the result.
    pub shader: ShaderBuilder<'a>,
    /// The most loop iterations for a block of keys, which is with no loop unrolled.
    pub block_iterations: usize,
}

impl<'a> CooperativeAttention<'a> {
    /// `None` unless tensor cores can take these queries. A workgroup sums `value_blocks` times 32
    /// columns of the values.
    pub fn new(cx: &Selector<'a>, query: ValueId, value_blocks: usize) -> Option<Self> {
        let (cores, abilities) = (cx.settings.tensor_cores?, &cx.settings.abilities);
        let depth = cx.graph.ty(query).shape.last()?.fixed()?;
        let (slices, threads) = (depth.div_ceil(BLOCK), WORKERS * cores.threads);
        let fits = workgroup_bytes(slices, value_blocks, threads) <= abilities.workgroup_bytes
            && threads <= abilities.workgroup_threads;
        if !is_deep_enough(Some(depth)) || slices > MAX_SLICES || !fits {
            return None;
        }
        let main = include_str!("../kernel/wgsl/attention_cooperative.wgsl");
        let shader = (cores.add_to(cx.shader(main, threads), abilities))
            .constant("SLICES", slices)
            .constant("VALUE_BLOCKS", value_blocks)
            .constant("OWN_QUADS", QUERIES * BLOCK / 4 / threads)
            .constant("BLOCK_FETCHES", BLOCK * BLOCK / 4 / threads);
        Some(Self { shader, block_iterations: 130 + 100 * slices + 270 * value_blocks })
    }
}

fn workgroup_bytes(slices: usize, value_blocks: usize, threads: usize) -> usize {
    let [weights, keys, values] = [(QUERIES, 1), (BLOCK, slices), (BLOCK, value_blocks)]
        .map(|(rows, blocks)| rows * (blocks * BLOCK + 8));
    // Each of the three atomics may be padded to 16 bytes.
    let words = QUERIES * (BLOCK + 4) + threads + 3 * 4;
    2 * (weights.max(keys) + values) + 4 * words
}
