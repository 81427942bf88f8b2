//! Arithmetic, comparisons, activations and casts.

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, ValueId};

use super::{Lowered, Operator, VARIADIC, operator};
use crate::node::{Node, required};
use crate::tensors::element_type;

macro_rules! unary {
    ($name:literal, $function:ident) => {
        operator($name, 1, &[], |b, node| b.unary(Unary::$function, node.input(0)?))
    };
}

macro_rules! binary {
    ($name:literal, $function:ident) => {
        binary!($name, $function, 0, 1)
    };
    ($name:literal, $function:ident, $left:literal, $right:literal) => {
        operator($name, 2, &[], |b, node| {
            b.binary(Binary::$function, node.input($left)?, node.input($right)?)
        })
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    unary!("Abs", Abs),
    unary!("Ceil", Ceil),
    unary!("Cos", Cos),
    unary!("Erf", Erf),
    unary!("Exp", Exp),
    unary!("Expm1", Expm1),
    unary!("Floor", Floor),
    unary!("HardSwish", HardSwish),
    unary!("Log", Log),
    unary!("Log1p", Log1p),
    unary!("Neg", Neg),
    unary!("Not", Not),
    unary!("Reciprocal", Reciprocal),
    unary!("Relu", Relu),
    unary!("Round", Round),
    unary!("Sigmoid", Sigmoid),
    unary!("Sign", Sign),
    unary!("Sin", Sin),
    unary!("Softplus", Softplus),
    unary!("Sqrt", Sqrt),
    unary!("Tanh", Tanh),
    binary!("Add", Add),
    binary!("And", And),
    binary!("Div", Div),
    binary!("Equal", Equal),
    binary!("Greater", Less, 1, 0),
    binary!("GreaterOrEqual", LessEqual, 1, 0),
    binary!("Less", Less),
    binary!("LessOrEqual", LessEqual),
    binary!("Mul", Mul),
    binary!("Or", Or),
    binary!("Pow", Pow),
    binary!("Sub", Sub),
    // `saturate` and `round_mode` affect only casts to 8-bit floats, and those types are refused.
    operator("Cast", 1, &["to", "saturate", "round_mode"], cast),
    operator("CastLike", 2, &["saturate", "round_mode"], cast_like),
    operator("Clip", 3, &["min", "max"], clip),
    operator("Elu", 1, &["alpha"], elu),
    operator("Gelu", 1, &["approximate"], gelu),
    operator("HardSigmoid", 1, &["alpha", "beta"], hard_sigmoid),
    operator("Identity", 1, &[], |_, node| node.input(0)),
    operator("IsNaN", 1, &[], |b, node| differ(b, node.input(0)?, node.input(0)?)),
    operator("LeakyRelu", 1, &["alpha"], leaky_relu),
    operator("Max", VARIADIC, &[], |b, node| fold(b, node, Binary::Max)),
    operator("Mean", VARIADIC, &[], mean),
    operator("Min", VARIADIC, &[], |b, node| fold(b, node, Binary::Min)),
    operator("Mod", 2, &["fmod"], modulo),
    operator("PRelu", 2, &[], prelu),
    operator("Sum", VARIADIC, &[], |b, node| fold(b, node, Binary::Add)),
    operator("Swish", 1, &["alpha"], swish),
    operator("Where", 3, &[], |b, node| b.add(Select, &node.all_inputs()?)),
    operator("Xor", 2, &[], |b, node| differ(b, node.input(0)?, node.input(1)?)),
];

fn cast(b: &mut Builder, node: &Node<'_>) -> Lowered {
    b.cast(node.input(0)?, element_type(required(node.int("to")?, "to")?)?)
}

fn cast_like(b: &mut Builder, node: &Node<'_>) -> Lowered {
    b.cast(node.input(0)?, b.ty(node.input(1)?).element)
}

fn clip(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    // Before opset 11 the bounds are attributes, and default to the range of `f32`.
    let widest = if node.opset < 11 { f32::MAX.into() } else { f64::INFINITY };
    let bound = |index, name, default| -> Lowered<Option<f64>> {
        Ok(match node.optional(index) {
            Some(value) => b.as_scalar(value).map(|bound| bound.to_f64()).filter(|x| !x.is_nan()),
            None => Some(node.float(name)?.unwrap_or(default)),
        })
    };
    match (bound(1, "min", -widest)?, bound(2, "max", widest)?) {
        (Some(low), Some(high)) if b.ty(x).element.is_float() => {
            b.unary(Unary::Clip { low, high }, x)
        }
        _ => {
            [(1, Binary::Max), (2, Binary::Min)].into_iter().try_fold(x, |x, (index, function)| {
                let Some(bound) = node.optional(index) else { return Ok(x) };
                let bound = b.reshape(bound, Vec::new())?;
                b.binary(function, x, bound)
            })
        }
    }
}

fn elu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let curve = b.unary(Unary::Expm1, x)?;
    let negative = b.binary_scalar(Binary::Mul, curve, node.float("alpha")?.unwrap_or(1.0))?;
    where_negative(b, x, negative)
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

fn modulo(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let function = if node.flag("fmod", false)? { Binary::Rem } else { Binary::Mod };
    b.binary(function, node.input(0)?, node.input(1)?)
}

fn mean(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let sum = fold(b, node, Binary::Add)?;
    b.binary_scalar(Binary::Div, sum, node.inputs.len() as f64)
}

fn fold(b: &mut Builder, node: &Node<'_>, function: Binary) -> Lowered {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &next| b.binary(function, total, next))
}

fn differ(b: &mut Builder, left: ValueId, right: ValueId) -> Lowered {
    let equal = b.binary(Binary::Equal, left, right)?;
    b.unary(Unary::Not, equal)
}
