//! Casts among numbers, strings and the small number types.

use bayplan_graph::ops::{Binary, BitCast, Encode, Gather, Parse, Rounding, Spelling};
use bayplan_graph::{Builder, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, SmallType, Tensor, ValueType};

use super::strings::spell;
use super::{Inputs, Lowered, Operator, given, with_items};
use crate::item::{Coding, Item};
use crate::node::{Node, required};
use crate::types::tensor_type;

pub(super) const OPERATORS: &[Operator] = &[
    with_items("BitCast", 1, &["to"], |_| true, bit_cast),
    with_items("Cast", 1, &["to", "saturate", "round_mode"], |_| true, |b, node, inputs| {
        let to = tensor_type(required(node.int("to")?, "to")?)?;
        Ok(vec![cast(b, node, given(inputs, 0)?, &to)?])
    })
    .note("A float becomes a string of 8 digits, as in ONNX Runtime. A string that is no number fails the run."),
    with_items("CastLike", 2, &["saturate", "round_mode"], |_| true, |b, node, inputs| {
        let to = type_of(b, given(inputs, 1)?)?;
        Ok(vec![cast(b, node, given(inputs, 0)?, &to)?])
    }),
];

/// The type of a tensor of any kind.
pub(super) fn type_of(b: &Builder, item: &Item) -> Lowered<ValueType> {
    Ok(match item {
        Item::Nibbles(nibbles) => ValueType::Small(nibbles.small_type()),
        Item::Coded(Coding::Text(_), inner) => inner.tensor().map(|_| ValueType::Strings)?,
        Item::Coded(Coding::Small(ty), inner) => inner.tensor().map(|_| ValueType::Small(*ty))?,
        _ => ValueType::Tensor(b.ty(item.tensor()?).element),
    })
}

pub(super) fn cast(b: &mut Builder, node: &Node<'_>, x: &Item, to: &ValueType) -> Lowered<Item> {
    if type_of(b, x)? == *to {
        return Ok(x.clone());
    }
    let x = match (x.as_strings(), to) {
        (Some(strings), &ValueType::Tensor(to)) => b.add(Parse { to }, &strings)?,
        (Some(strings), _) => b.add(Parse::default(), &strings)?,
        (None, _) => numbers(b, x)?,
    };
    match *to {
        ValueType::Tensor(to) => b.cast(x, to).map(Item::Tensor),
        ValueType::Small(to) => encode(b, node, x, to),
        _ => spell(b, Spelling::Number, &[x]).map(Item::strings),
    }
}

/// A tensor of numbers as it is, and one of codes as the numbers that they stand for.
pub(super) fn numbers(b: &mut Builder, x: &Item) -> Lowered {
    let Item::Coded(Coding::Small(ty), codes) = x.unpacked(b)? else { return x.tensor() };
    let table: Vec<_> = (0..=u8::MAX).map(|code| ty.value(code)).collect();
    let mut table = b.constant(Tensor::new(&[table.len()], &table)?);
    if ty.integer_range().is_some() {
        table = b.cast(table, ElementType::I8)?;
    }
    let indices = b.cast(codes.tensor()?, ElementType::I32)?;
    b.add(Gather { axis: 0 }, &[table, indices])
}

/// Integers wrap. Floats round as the node's attributes say.
pub(super) fn encode(b: &mut Builder, node: &Node<'_>, x: ValueId, to: SmallType) -> Lowered<Item> {
    let codes = if let Some(range) = to.integer_range() {
        let mut whole = b.cast(x, ElementType::I64)?;
        if b.ty(x).element.is_float() {
            whole = zero_outside(b, whole, range)?;
        }
        let bytes = b.cast(whole, ElementType::U8)?;
        b.binary_scalar(Binary::BitAnd, bytes, (1 << to.bits()) - 1)?
    } else {
        let modes =
            [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
        let (saturates, rounding) =
            (node.flag("saturate", true)?, node.choice("round_mode", &modes)?);
        let x = if b.ty(x).element == ElementType::F64 { x } else { b.cast(x, ElementType::F32)? };
        b.add(Encode { to, saturates, rounding }, &[x])?
    };
    Ok(Item::small(to, codes))
}

/// The specification leaves floats out of range undefined, and its tests expect 0.
fn zero_outside(b: &mut Builder, x: ValueId, [low, high]: [i8; 2]) -> Lowered {
    let raised = b.binary_scalar(Binary::Max, x, i64::from(low))?;
    let clipped = b.binary_scalar(Binary::Min, raised, i64::from(high))?;
    let is_inside = b.binary(Binary::Equal, clipped, x)?;
    let kept = b.cast(is_inside, ElementType::I64)?;
    b.binary(Binary::Mul, x, kept)
}

fn bit_cast(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let (x, bits) = match given(inputs, 0)?.unpacked(b)? {
        Item::Coded(Coding::Small(ty), codes) => (codes.tensor()?, ty.bits()),
        other => other.tensor().map(|x| (x, b.ty(x).element.bits()))?,
    };
    let to = tensor_type(required(node.int("to")?, "to")?)?;
    let (stored, to_bits) = match to {
        ValueType::Tensor(ElementType::Bool) => (ElementType::U8, 8),
        ValueType::Tensor(element) => (element, element.bits()),
        ValueType::Small(ty) => (ElementType::U8, ty.bits()),
        _ => return Err(invalid!("bits cannot be read as strings")),
    };
    ensure!(bits == to_bits, "elements of {bits} bits cannot be read as {to}");
    let y = b.add(BitCast { to: stored }, &[x])?;
    Ok(vec![match to {
        ValueType::Small(ty) => Item::small(ty, y),
        ValueType::Tensor(element) => Item::Tensor(b.cast(y, element)?),
        _ => unreachable!("it was refused"),
    }])
}
