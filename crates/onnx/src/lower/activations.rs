//! Activations that take attributes, or that are made of several primitives.

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, ValueId};
use bayplan_tensor::ElementType;

use super::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Celu", 1, &["alpha"], celu),
    operator("Elu", 1, &["alpha"], |b, node| {
        elu(b, node.input(0)?, node.float("alpha")?.unwrap_or(1.0))
    }),
    operator("Gelu", 1, &["approximate"], gelu),
    operator("HardSigmoid", 1, &["alpha", "beta"], hard_sigmoid),
    operator("LeakyRelu", 1, &["alpha"], leaky_relu),
    operator("Mish", 1, &[], mish),
    operator("PRelu", 2, &[], prelu),
    operator("Selu", 1, &["alpha", "gamma"], selu),
    operator("Shrink", 1, &["bias", "lambd"], shrink),
    operator("Softsign", 1, &[], softsign),
    operator("Swish", 1, &["alpha"], swish),
    operator("ThresholdedRelu", 1, &["alpha"], thresholded_relu),
];

fn celu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, alpha) = (node.input(0)?, node.float("alpha")?.unwrap_or(1.0));
    let scaled = b.binary_scalar(Binary::Div, x, alpha)?;
    let curve = b.unary(Unary::Expm1, scaled)?;
    let negative = b.binary_scalar(Binary::Mul, curve, alpha)?;
    where_negative(b, x, negative)
}

fn elu(b: &mut Builder, x: ValueId, alpha: f64) -> Lowered {
    let curve = b.unary(Unary::Expm1, x)?;
    let negative = b.binary_scalar(Binary::Mul, curve, alpha)?;
    where_negative(b, x, negative)
}

fn selu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let curve = elu(b, node.input(0)?, node.float("alpha")?.unwrap_or(1.673_263_192_176_818_8))?;
    b.binary_scalar(Binary::Mul, curve, node.float("gamma")?.unwrap_or(1.050_701_022_148_132_3))
}

fn mish(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    // `tanh(ln(1 + e))` is `n / (n + 2)` for `n = e (e + 2)`, which needs no logarithm. Past 20
    // that is 1 in any type, and the clip keeps `n` finite.
    let clipped = b.unary(Unary::Clip { low: f64::NEG_INFINITY, high: 20.0 }, x)?;
    let e = b.unary(Unary::Exp, clipped)?;
    let shifted = b.binary_scalar(Binary::Add, e, 2.0)?;
    let numerator = b.binary(Binary::Mul, e, shifted)?;
    let denominator = b.binary_scalar(Binary::Add, numerator, 2.0)?;
    let gate = b.binary(Binary::Div, numerator, denominator)?;
    b.binary(Binary::Mul, x, gate)
}

fn shrink(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let element = b.ty(node.input(0)?).element;
    // The attributes are floats also for integers.
    let working = if element.is_float() { element } else { ElementType::F64 };
    let x = b.cast(node.input(0)?, working)?;
    let (bias, limit) = (node.float("bias")?.unwrap_or(0.0), node.float("lambd")?.unwrap_or(0.5));
    let lowered = b.binary_scalar(Binary::Sub, x, bias)?;
    let raised = b.binary_scalar(Binary::Add, x, bias)?;
    let upper = where_above(b, x, limit, lowered)?;
    let is_below = b.binary_scalar(Binary::Less, x, -limit)?;
    let shrunk = b.add(Select, &[is_below, raised, upper])?;
    b.cast(shrunk, element)
}

fn softsign(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let magnitude = b.unary(Unary::Abs, x)?;
    let divisor = b.binary_scalar(Binary::Add, magnitude, 1.0)?;
    b.binary(Binary::Div, x, divisor)
}

fn thresholded_relu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    where_above(b, x, node.float("alpha")?.unwrap_or(1.0), x)
}

/// `above` where `x` is over the limit, and 0 elsewhere.
fn where_above(b: &mut Builder, x: ValueId, limit: f64, above: ValueId) -> Lowered {
    let element = b.ty(x).element;
    let (limit, zero) = (b.scalar(element, limit)?, b.scalar(element, 0.0)?);
    let is_above = b.binary(Binary::Less, limit, x)?;
    b.add(Select, &[is_above, above, zero])
}

fn prelu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let negative = b.binary(Binary::Mul, x, node.input(1)?)?;
    where_negative(b, x, negative)
}

fn where_negative(b: &mut Builder, x: ValueId, negative: ValueId) -> Lowered {
    let is_negative = b.binary_scalar(Binary::Less, x, 0.0)?;
    b.add(Select, &[is_negative, negative, x])
}

fn gelu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let function =
        node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?;
    b.unary(function, node.input(0)?)
}

fn hard_sigmoid(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let scaled =
        b.binary_scalar(Binary::Mul, node.input(0)?, node.float("alpha")?.unwrap_or(0.2))?;
    let shifted = b.binary_scalar(Binary::Add, scaled, node.float("beta")?.unwrap_or(0.5))?;
    b.unary(Unary::Clip { low: 0.0, high: 1.0 }, shifted)
}

fn leaky_relu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    b.unary(Unary::LeakyRelu { slope: node.float("alpha")?.unwrap_or(0.01) }, node.input(0)?)
}

fn swish(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let scaled = b.binary_scalar(Binary::Mul, x, node.float("alpha")?.unwrap_or(1.0))?;
    let gate = b.unary(Unary::Sigmoid, scaled)?;
    b.binary(Binary::Mul, x, gate)
}
