//! Moves transposes towards the outputs, where most meet their inverse and vanish.
//!
//! The importer wraps each convolution and pool in two transposes. Once those between layers have
//! cancelled, a whole network stays channels-last.

use bayplan_tensor::ElementType;
use bayplan_tensor::shape::permute;

use super::channels_last::{normalize_pixels, reshape_pixels};
use super::rewrite::{Candidate, Rewriter, rewrite};
use crate::ops::{Concat, Pad, Reduce, Slice, Transpose};
use crate::{Graph, Op, Size, ValueId};

/// With so few channels or lines this long, vectors are better used along a plane's lines.
const FEW_CHANNELS: usize = 8;
const LONG_LINE: usize = 160;

/// The same for windows of floats that skip no more than every other pixel.
const DENSE_LINE: usize = 32;

/// Turns `op(transpose(x))` into `transpose(op(x))`, and joins transposes that meet.
pub fn sink_transposes(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Transpose(transpose), &[x]) => cx.transpose(x, &transpose.axes).ok(),
        (Op::Reshape(reshape), &[x]) => reshape_pixels(cx, x, &reshape.shape),
        (Op::Normalize(norm), &[x]) => normalize_pixels(cx, *norm, x),
        _ => {
            let axes = node.operands.iter().find_map(|&operand| {
                let (Op::Transpose(Transpose { axes }), _) = cx.producer(operand)? else {
                    return None;
                };
                // A transposed weight is left for its product to absorb, or to be folded.
                (axes.len() == node.ty.rank() && !is_constant(cx, operand)).then(|| axes.clone())
            })?;
            sink(cx, node, &axes)
        }
    })
}

/// Turns transposes that move only axes of length 1 into reshapes, which cost nothing.
pub fn relax_transposes(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Transpose(transpose), &[x]) if keeps_order(&cx.ty(x).shape, &transpose.axes) => {
            cx.reshape(x, node.ty.shape.clone()).ok()
        }
        (Op::Reshape(reshape), &[x]) => cx.reshape(x, reshape.shape.clone()).ok(),
        _ => None,
    })
}

/// Pools each plane of a channels-first image by itself, where that is all its transposes are for.
pub fn pool_planes(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let (Op::Transpose(back), &[pooled]) = (node.op, node.operands) else { return None };
        let (Op::Pool(pool), operands) = cx.sole_producer(pooled)? else { return None };
        let [x] =
            cx.sole_operands(operands[0], Transpose { axes: Transpose::inverse(&back.axes) })?;
        let shape = cx.ty(x).shape.clone();
        let (channels, width) = (shape[1].fixed(), shape.last()?.fixed());
        let is_dense = node.ty.element == ElementType::F32 && *pool.window.strides.last()? <= 2;
        let long = if is_dense { DENSE_LINE } else { LONG_LINE };
        let pays =
            channels.is_some_and(|it| it < FEW_CHANNELS) || width.is_some_and(|it| it >= long);
        (back.is_channels_first() && pays).then_some(())?;
        let count = cx.sizes().mul(shape[0], shape[1]);
        let planes = cx.reshape(x, [&[count], &shape[2..], &[Size::ONE]].concat()).ok()?;
        let planes = cx.add_in_place_of(pooled, pool, &[planes])?;
        cx.reshape(planes, node.ty.shape.clone()).ok()
    })
}

/// Pads a channels-first input after its channels have moved last, where that can go band by band.
pub fn pad_pixels(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let (Op::Transpose(Transpose { axes }), &[padded]) = (node.op, node.operands) else {
            return None;
        };
        let is_channels_last = Transpose { axes: Transpose::inverse(axes) }.is_channels_first();
        let (Op::Pad(pad), mut operands) = cx.sole_producer(padded)? else { return None };
        is_channels_last.then_some(())?;
        let [before, after] = [&pad.before, &pad.after].map(|it| permute(it, axes).to_vec());
        operands[0] = cx.transpose(operands[0], axes).ok()?;
        cx.add_in_place_of(padded, Pad { mode: pad.mode, before, after }, &operands)
    })
}

fn sink(cx: &mut Rewriter, node: &Candidate<'_>, axes: &[usize]) -> Option<ValueId> {
    let inverse = Transpose::inverse(axes);
    let op: Op = match node.op {
        op if op.is_element_wise() => op.clone(),
        Op::Concat(concat) => Concat { axis: axes[concat.axis] }.into(),
        Op::Reduce(reduce) => {
            let mut moved = permute(axes, &reduce.axes).to_vec();
            moved.sort_unstable();
            Reduce { function: reduce.function, axes: moved }.into()
        }
        Op::Slice(slice) => Op::Slice(Slice {
            starts: permute(&slice.starts, &inverse).to_vec(),
            steps: permute(&slice.steps, &inverse).to_vec(),
            shape: permute(&slice.shape, &inverse).to_vec(),
        }),
        Op::Pad(pad) => Op::Pad(Pad {
            mode: pad.mode,
            before: permute(&pad.before, &inverse).to_vec(),
            after: permute(&pad.after, &inverse).to_vec(),
        }),
        _ => return None,
    };
    let operands = node.operands.iter().map(|&operand| untranspose(cx, operand, axes, &op));
    let operands: Vec<_> = operands.collect::<Option<_>>()?;
    let result = cx.add(op, &operands).ok()?;
    cx.transpose(result, axes).ok()
}

/// The value whose transpose by `axes` is `value`, if getting it costs nothing at run time.
fn untranspose(cx: &mut Rewriter, value: ValueId, axes: &[usize], reader: &Op) -> Option<ValueId> {
    let ty = cx.ty(value);
    if ty.fixed_len() == Some(1) && ty.rank() < axes.len() && !matches!(reader, Op::Concat(_)) {
        return Some(value);
    }
    let mut shape = vec![Size::ONE; axes.len().checked_sub(ty.rank())?];
    shape.extend(&ty.shape);
    let inverse = Transpose::inverse(axes);
    let cancels = matches!(cx.producer(value), Some((Op::Transpose(own), _)) if own.axes == axes);
    if !cancels && keeps_order(&shape, &inverse) {
        return cx.reshape(value, permute(&shape, &inverse).to_vec()).ok();
    }
    if !cancels && !is_constant(cx, value) {
        return None;
    }
    let full_rank = cx.reshape(value, shape).ok()?;
    cx.transpose(full_rank, &inverse).ok()
}

/// Whether `value` is a constant, or the transpose of one that is not folded yet.
fn is_constant(graph: &Graph, value: ValueId) -> bool {
    match graph.producer(value) {
        Some((Op::Transpose(_), &[source])) => graph.as_constant(source).is_some(),
        _ => graph.as_constant(value).is_some(),
    }
}

/// Whether the transpose leaves the elements in the same order.
fn keeps_order(shape: &[Size], axes: &[usize]) -> bool {
    axes.iter().filter(|&&axis| shape[axis] != Size::ONE).is_sorted()
}
