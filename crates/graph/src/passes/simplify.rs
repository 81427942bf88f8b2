//! Drops nodes that do nothing, and spells small powers as products.
//!
//! Only identities that hold for NaN, infinities and signed zeros are used. `x + 0` is one only for
//! integers.

use super::patterns::both_orders;
use super::rewrite::rewrite;
use crate::ops::{Binary, Slice, Unary};
use crate::{Graph, Op, Size};

pub fn simplify(graph: Graph) -> Graph {
    // An offer of an operand is declined if the node changes the type, by widening for example.
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::Cast(_) | Op::Expand(_) | Op::Concat(_), &[x]) => Some(x),
        (Op::Reshape(reshape), &[x]) => cx.reshape(x, reshape.shape.clone()).ok(),
        (Op::Slice(slice), &[x]) => (*slice == Slice::whole(&cx.ty(x).shape)).then_some(x),
        (Op::Pad(pad), &[x, _]) => {
            pad.before.iter().chain(&pad.after).all(|&len| len == Size::ZERO).then_some(x)
        }
        (Op::Binary(Binary::Add), &[a, b]) if !node.ty.element.is_float() => both_orders([a, b])
            .into_iter()
            .find_map(|(x, zero)| (cx.as_scalar(zero)?.to_int() == 0).then_some(x)),
        (Op::Binary(Binary::Mul), &[a, b]) => both_orders([a, b])
            .into_iter()
            .find_map(|(x, one)| (cx.as_scalar(one)?.to_f64() == 1.0).then_some(x)),
        (Op::Binary(Binary::Div), &[one, x]) if cx.number(one) == Some(1.0) => {
            cx.unary(Unary::Reciprocal, x).ok()
        }
        (Op::Binary(Binary::Div), &[x, one]) => (cx.number(one)? == 1.0).then_some(x),
        (Op::Binary(Binary::Pow), &[x, exponent]) => match cx.as_scalar(exponent)?.to_f64() {
            1.0 => Some(x),
            2.0 => cx.binary(Binary::Mul, x, x).ok(),
            3.0 => {
                let square = cx.binary(Binary::Mul, x, x).ok()?;
                cx.binary(Binary::Mul, square, x).ok()
            }
            _ => None,
        },
        _ => None,
    })
}
