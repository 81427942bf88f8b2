//! Arithmetic, comparisons and casts.

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, ValueId, ensure};

use super::casts::numbers;
use super::{Inputs, Lowered, Operator, VARIADIC, given, operator, strings, with_items};
use crate::item::Item;
use crate::node::{Node, required};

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
    unary!("Acos", Acos),
    unary!("Acosh", Acosh),
    unary!("Asin", Asin),
    unary!("Asinh", Asinh),
    unary!("Atan", Atan),
    unary!("Atanh", Atanh),
    unary!("Ceil", Ceil),
    unary!("Cos", Cos),
    unary!("Cosh", Cosh),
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
    unary!("Sinh", Sinh),
    unary!("Softplus", Softplus),
    unary!("Sqrt", Sqrt),
    unary!("Tan", Tan),
    unary!("Tanh", Tanh),
    binary!("Add", Add),
    binary!("And", And),
    binary!("BitwiseAnd", BitAnd),
    binary!("BitwiseOr", BitOr),
    binary!("BitwiseXor", BitXor),
    binary!("Div", Div),
    binary!("Greater", Less, 1, 0),
    binary!("GreaterOrEqual", LessEqual, 1, 0),
    binary!("Less", Less),
    binary!("LessOrEqual", LessEqual),
    binary!("Mul", Mul),
    binary!("Or", Or),
    binary!("Pow", Pow),
    binary!("Sub", Sub),
    operator("BitShift", 2, &["direction"], bit_shift),
    operator("BitwiseNot", 1, &[], |b, node| b.binary_scalar(Binary::BitXor, node.input(0)?, -1)),
    operator("Clip", 3, &["min", "max"], clip),
    with_items("Equal", 2, &[], |_| true, equal),
    with_items("IsInf", 1, &["detect_negative", "detect_positive"], |_| true, is_inf),
    with_items(
        "IsNaN",
        1,
        &[],
        |_| true,
        |b, _, inputs| {
            let x = numbers(b, given(inputs, 0)?)?;
            Ok(vec![Item::Tensor(differ(b, x, x)?)])
        },
    ),
    operator("Max", VARIADIC, &[], |b, node| fold(b, node, Binary::Max)),
    operator("Mean", VARIADIC, &[], mean),
    operator("Min", VARIADIC, &[], |b, node| fold(b, node, Binary::Min)),
    operator("Mod", 2, &["fmod"], modulo),
    operator("Sum", VARIADIC, &[], |b, node| fold(b, node, Binary::Add)),
    operator("Where", 3, &[], |b, node| b.add(Select, &node.all_inputs()?)),
    operator("Xor", 2, &[], |b, node| differ(b, node.input(0)?, node.input(1)?)),
];

fn equal(b: &mut Builder, _: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let (left, right) = (given(inputs, 0)?, given(inputs, 1)?);
    let result = match left.as_strings().zip(right.as_strings()) {
        Some((left, right)) => strings::equal(b, left, right)?,
        None => b.binary(Binary::Equal, left.tensor()?, right.tensor()?)?,
    };
    Ok(vec![Item::Tensor(result)])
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

fn bit_shift(b: &mut Builder, node: &Node<'_>) -> Lowered {
    required(node.text("direction")?, "direction")?;
    let directions = [("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)];
    b.binary(node.choice("direction", &directions)?, node.input(0)?, node.input(1)?)
}

fn is_inf(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let x = numbers(b, given(inputs, 0)?)?;
    ensure!(b.ty(x).element.is_float(), "expected floats, found {}", b.ty(x));
    let (x, sought) =
        match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
            (true, true) => (b.unary(Unary::Abs, x)?, f64::INFINITY),
            (true, false) => (x, f64::NEG_INFINITY),
            (false, true) => (x, f64::INFINITY),
            // Nothing is equal to NaN.
            (false, false) => (x, f64::NAN),
        };
    Ok(vec![Item::Tensor(b.binary_scalar(Binary::Equal, x, sought)?)])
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
