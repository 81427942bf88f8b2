//! The free sizes on which each of a device's launches can depend.
//!
//! From one token to the next only a decoder's lengths change, and few of its launches read those.

use bayplan_graph::{Graph, Op, Size};

/// A launch that can read more sizes is prepared anew in each run.
const MAX_SIZES: usize = 32;

/// For each value, the sizes of its node, of its operands, and of the nodes that a kernel may read
/// through on the way to those.
pub(super) fn size_reads(graph: &Graph, on_device: &[bool]) -> Vec<Option<Vec<Size>>> {
    let mut all: Vec<Option<Vec<Size>>> = Vec::with_capacity(on_device.len());
    for (value, node) in graph.nodes() {
        let own = graph.producer(value).filter(|_| on_device[value.index()]);
        all.push(own.and_then(|(op, operands)| {
            let mut sizes = [op.free_sizes(), node.ty.shape.clone()].concat();
            for &operand in operands {
                let is_read_through = on_device[operand.index()]
                    && graph.producer(operand).is_some_and(|(op, _)| may_be_read_through(op));
                sizes.extend(match is_read_through {
                    true => all[operand.index()].as_ref()?,
                    false => &graph.ty(operand).shape,
                });
            }
            sizes.retain(|size| matches!(size, Size::Free(_)));
            sizes.sort_unstable();
            sizes.dedup();
            (sizes.len() <= MAX_SIZES).then_some(sizes)
        }));
    }
    all
}

fn may_be_read_through(op: &Op) -> bool {
    op.is_element_wise()
        || op.is_forward_view()
        || matches!(op, Op::Formula(_) | Op::Normalize(_) | Op::Rotate(_) | Op::Slice(_))
}
