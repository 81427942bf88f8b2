//! Sequences. The graph sees only the tensors that they are made of.

mod cut;
mod map;
mod packed;
pub(super) mod passage;
mod sequence;

use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, ValueType};

pub(crate) use self::sequence::Sequence;
use super::arrays::zeros;
use super::operands::indices;
use super::{Inputs, Lowered, Operator, VARIADIC, with_items};
use crate::item::{Coding, Item};
use crate::node::{Node, required};
use crate::types::{element_type, tensor_type};

const RANKS: &str = "To be read inside the model, a sequence's tensors must agree in rank if \
    its length depends on the run, or it has over 256.";

pub(super) const OPERATORS: &[Operator] = &[
    with_items("ConcatFromSequence", 1, &["axis", "new_axis"], is_first, concat),
    with_items("SequenceAt", 2, &[], is_first, |b, node, inputs| {
        let position = position(b, node.input(1)?)?;
        let position = with_known_rank(b, node, sequence(inputs)?, position)?;
        Ok(vec![Item::Tensor(sequence(inputs)?.at(b, position)?)])
    }),
    with_items(
        "SequenceConstruct",
        VARIADIC,
        &[],
        |_| false,
        |b, node, _| {
            let tensors = node.all_inputs()?;
            Ok(vec![Item::Sequence(Sequence::of(b, b.ty(tensors[0]).element, tensors)?)])
        },
    )
    .note(RANKS),
    with_items(
        "SequenceEmpty",
        0,
        &["dtype"],
        |_| false,
        |b, node, _| {
            let empty = |element| Item::Sequence(Sequence::List(element, Vec::new()));
            Ok(vec![match node.int("dtype")?.unwrap_or(1) {
                code if tensor_type(code)? == ValueType::Strings => {
                    let text = zeros(b, ElementType::U8, &[Size::ZERO])?;
                    Item::Coded(Coding::Text(text), empty(ElementType::I64).into())
                }
                code => empty(element_type(code)?),
            }])
        },
    )
    .note(RANKS),
    with_items("SequenceErase", 2, &[], is_first, |b, node, inputs| {
        let position = node.optional(1).map(|given| position(b, given)).transpose()?;
        Ok(vec![Item::Sequence(sequence(inputs)?.erase(b, position)?)])
    }),
    with_items("SequenceInsert", 3, &[], is_first, |b, node, inputs| {
        let position = node.optional(2).map(|given| position(b, given)).transpose()?;
        Ok(vec![Item::Sequence(sequence(inputs)?.insert(b, node.input(1)?, position)?)])
    })
    .note("In a loop, each insertion copies the sequence."),
    with_items("SequenceMap", VARIADIC, &["body"], |_| true, map::map),
    with_items("SequenceLength", 1, &[], is_first, |b, _, inputs| {
        let count = sequence(inputs)?.count(b);
        Ok(vec![Item::Tensor(b.size_scalar(count)?)])
    }),
    with_items(
        "SplitToSequence",
        2,
        &["axis", "keepdims"],
        |_| false,
        |b, node, _| Ok(vec![Item::Sequence(cut::split(b, node)?)]),
    )
    .note("As in ONNX Runtime, `keepdims` also applies where `split` is the number 1."),
];

fn is_first(input: usize) -> bool {
    input == 0
}

fn sequence(inputs: &Inputs) -> Lowered<&Sequence> {
    match inputs.first() {
        Some(Some(Item::Sequence(sequence))) => Ok(sequence),
        _ => Err(invalid!("input 0 must be a sequence")),
    }
}

/// An `i64` with no axes. PyTorch also writes vectors of one element.
fn position(b: &mut Builder, given: ValueId) -> Lowered {
    let position = indices(b, given, "position")?;
    b.reshape(position, Vec::new()).map_err(|_| invalid!("`position` must be one number"))
}

/// In a list of several ranks, the position is guessed.
fn with_known_rank(b: &mut Builder, node: &Node<'_>, all: &Sequence, position: ValueId) -> Lowered {
    match all {
        Sequence::List(_, list)
            if list.iter().any(|&it| b.ty(it).rank() != b.ty(list[0]).rank()) =>
        {
            let (index, candidates) =
                (b.read_sizes(position)?[0], Vec::from_iter(0..list.len() as i64));
            let index = node.guess(b, 0, index, &candidates);
            b.size_scalar(Size::Fixed(index))
        }
        _ => Ok(position),
    }
}

fn concat(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let (axis, new_axis) = (required(node.int("axis")?, "axis")?, node.int("new_axis")?);
    ensure!(matches!(new_axis, None | Some(0 | 1)), "`new_axis` must be 0 or 1");
    Ok(vec![Item::Tensor(sequence(inputs)?.join(b, axis, new_axis == Some(1))?)])
}
