//! Nodes of opsets 1 to 6, in the terms of opset 7.

use std::borrow::Cow;

use bayplan_graph::{Builder, Invalid, Size, ensure};
use bayplan_tensor::ValueType;

use crate::item::Item;
use crate::proto::{AttributeProto, AttributeType, NodeProto};

const FIRST_MODERN: i64 = 7;
const ARITHMETIC: &[&str] =
    &["Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"];
/// They are about memory or training, or show in the node's operands and outputs.
const DROPPED: &[&str] = &["broadcast", "consumed_inputs", "is_test", "output_sequence"];

pub(crate) fn upgrade(old: &NodeProto, opset: i64) -> Cow<'_, NodeProto> {
    if opset >= FIRST_MODERN {
        return Cow::Borrowed(old);
    }
    let (mut node, operator) = (old.clone(), old.op_type.as_str());
    let int = |name: &str, i| AttributeProto { i, ..attribute(name, AttributeType::Int) };
    node.attribute.retain(|it| !DROPPED.contains(&&*it.name));
    for own in &mut node.attribute {
        let named = || {
            ValueType::ONNX_TENSORS.iter().find(|it| own.s.eq_ignore_ascii_case(it.1.as_bytes()))
        };
        match (operator, &*own.name) {
            ("Cast", "to") if !own.s.is_empty() => *own = int("to", named().map_or(0, |it| it.0)),
            ("GlobalLpPool" | "LpPool", "p") if own.f != 0.0 && own.f.fract() == 0.0 => {
                *own = int("p", own.f as i64)
            }
            ("Pad", "paddings") => own.name = "pads".to_owned(),
            ("Upsample", "mode") if own.s == "bilinear" => own.s = "linear".into(),
            _ => {}
        }
    }
    match (operator, find(old, "height_scale").zip(find(old, "width_scale"))) {
        ("Concat", _) if find(old, "axis").is_none() => node.attribute.push(int("axis", 1)),
        ("Upsample", Some((height, width))) => {
            let floats = vec![1.0, 1.0, height.f, width.f];
            node.attribute.retain(|it| !it.name.ends_with("_scale"));
            node.attribute
                .push(AttributeProto { floats, ..attribute("scales", AttributeType::Floats) });
        }
        _ if ARITHMETIC.contains(&operator) => node.attribute.retain(|it| it.name != "axis"),
        _ => {}
    }
    Cow::Owned(node)
}

/// An old node says at which axis of its first operand the second begins. Today their ends meet.
pub(crate) fn align_operands(
    b: &mut Builder,
    old: &NodeProto,
    opset: i64,
    items: &mut [Option<Item>],
) -> Result<(), Invalid> {
    let (true, [Some(Item::Tensor(x)), Some(Item::Tensor(y))]) = (opset < FIRST_MODERN, items)
    else {
        return Ok(());
    };
    let (rank, mut shape) = (b.ty(*x).rank() as i64, b.ty(*y).shape.clone());
    let axis = match (&*old.op_type, find(old, "axis")) {
        ("PRelu", _) if shape.len() == 1 && rank > 2 => 1,
        (name, Some(axis))
            if ARITHMETIC.contains(&name) && find(old, "broadcast").is_some_and(|it| it.i != 0) =>
        {
            if axis.i < 0 {
                axis.i + rank
            } else {
                axis.i
            }
        }
        _ => return Ok(()),
    };
    ensure!(
        (0..=rank - shape.len() as i64).contains(&axis),
        "{} does not fit {} at axis {axis}",
        b.ty(*y),
        b.ty(*x)
    );
    shape.resize((rank - axis) as usize, Size::ONE);
    *y = b.reshape(*y, shape)?;
    Ok(())
}

fn find<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|it| it.name == name)
}

fn attribute(name: &str, ty: AttributeType) -> AttributeProto {
    AttributeProto { name: name.to_owned(), r#type: ty as i32, ..AttributeProto::default() }
}
