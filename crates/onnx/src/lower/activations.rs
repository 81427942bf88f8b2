//! Activations that take attributes, or that are made of several primitives.

use bayplan_graph::Builder;
use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_tensor::ElementType;

use super::named_activations::{Activation, where_above, where_negative};
use super::{Lowered, Operator, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Celu", 1, &["alpha"], |b, node| by_name(b, node, "Celu")),
    operator("Elu", 1, &["alpha"], |b, node| by_name(b, node, "Elu")),
    operator("Gelu", 1, &["approximate"], gelu),
    operator("HardSigmoid", 1, &["alpha", "beta"], |b, node| by_name(b, node, "HardSigmoid")),
    operator("LeakyRelu", 1, &["alpha"], |b, node| by_name(b, node, "LeakyRelu")),
    operator("Mish", 1, &[], mish),
    operator("PRelu", 2, &[], prelu),
    operator("Selu", 1, &["alpha", "gamma"], |b, node| by_name(b, node, "Selu")),
    operator("Shrink", 1, &["bias", "lambd"], shrink),
    operator("Softsign", 1, &[], |b, node| by_name(b, node, "Softsign")),
    operator("Swish", 1, &["alpha"], swish),
    operator("ThresholdedRelu", 1, &["alpha"], |b, node| by_name(b, node, "ThresholdedRelu")),
];

fn by_name(b: &mut Builder, node: &Node<'_>, activation: &str) -> Lowered {
    let number = |name: &str, default| required(node.float(name)?.or(default), name);
    Activation::named(activation, number)?.apply(b, node.input(0)?)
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

fn prelu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let negative = b.binary(Binary::Mul, x, node.input(1)?)?;
    where_negative(b, x, negative)
}

fn gelu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let function =
        node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?;
    b.unary(function, node.input(0)?)
}

fn swish(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let scaled = b.binary_scalar(Binary::Mul, x, node.float("alpha")?.unwrap_or(1.0))?;
    let gate = b.unary(Unary::Sigmoid, scaled)?;
    b.binary(Binary::Mul, x, gate)
}
