//! Finds rows that are cut in two and joined the other way round, as in rotary embeddings.

use bayplan_tensor::scalar;

use super::patterns::both_orders;
use super::rewrite::{Rewriter, rewrite};
use crate::ops::{Binary, Rotate, Slice, Unary};
use crate::{Graph, Op, Size, ValueId};

/// The signs of a row are stored, so its length is bounded.
const MAX_WIDTH: usize = 4096;

/// Turns `concat(-x[k..], x[..k]) * s` into `rotate(x) * (s * signs)`, whichever parts are negated.
/// The signs go to `s` because that is usually the smaller, and the same in every layer.
pub fn recognise_rotations(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Binary(Binary::Mul), &[a, b]) if node.ty.element.is_float() => {
            both_orders([a, b]).into_iter().find_map(|(joined, factor)| rotate(cx, joined, factor))
        }
        _ => None,
    })
}

fn rotate(cx: &mut Rewriter, joined: ValueId, factor: ValueId) -> Option<ValueId> {
    let (Op::Concat(concat), &[first, second]) = cx.producer(joined)? else { return None };
    let (tail, head) = (Part::of(cx, first)?, Part::of(cx, second)?);
    let (element, shape) = (cx.ty(tail.source).element, &cx.ty(tail.source).shape);
    let (width, by) = (shape.last()?.fixed()?, tail.start);
    let swaps = concat.axis + 1 == shape.len()
        && (head.source, head.start, head.len, by + tail.len) == (tail.source, 0, by, width)
        && (1..width).contains(&by);
    cx.sole_producer(joined).filter(|_| swaps && width <= MAX_WIDTH)?;

    let signs = (0..width).map(|at| if at < tail.len { tail.sign } else { head.sign }.into());
    let signs = cx.constant(scalar::collect(element, &[width], signs).ok()?);
    let signed = cx.binary(Binary::Mul, factor, signs).ok()?;
    let rotated = cx.add(Rotate { by }, &[tail.source]).ok()?;
    cx.binary(Binary::Mul, rotated, signed).ok()
}

/// The same stretch of every row of `source`.
struct Part {
    source: ValueId,
    start: usize,
    len: usize,
    sign: f64,
}

impl Part {
    fn of(graph: &Graph, value: ValueId) -> Option<Self> {
        let negated = graph.unary_operand(value, Unary::Neg);
        let (Op::Slice(slice), &[source]) = graph.producer(negated.unwrap_or(value))? else {
            return None;
        };
        let Slice { starts, steps, shape } = slice;
        let ((start, outer_starts), (len, outer)) = (starts.split_last()?, shape.split_last()?);
        let takes_all_rows = graph.ty(source).shape.starts_with(outer)
            && outer_starts.iter().all(|&start| start == Size::ZERO)
            && steps.iter().all(|&step| step == 1);
        let sign = if negated.is_some() { -1.0 } else { 1.0 };
        takes_all_rows.then_some(Self { source, start: start.fixed()?, len: len.fixed()?, sign })
    }
}
