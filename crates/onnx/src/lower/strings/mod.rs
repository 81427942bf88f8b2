//! Operators on strings.

mod normalizer;
mod tokens;

use bayplan_graph::ops::{
    Binary, Concat, CumSum, Expand, Matches, Measure, MurmurHash, Pattern, Reduction, SameText,
    Spell, Spelling,
};
use bayplan_graph::{Builder, ValueId, invalid};
use bayplan_tensor::ElementType;
use bayplan_tensor::strings::SPAN_START;

use super::arrays::{append_axes, flatten, pick, reduce};
use super::coded::{append_text, limit_text};
use super::{Inputs, Lowered, Operator, given, with_items};
use crate::item::Item;
use crate::node::{Node, required};

/// The spans and their text.
pub(super) type Texts = [ValueId; 2];

pub(super) const TABLES: &[&[Operator]] = &[OPERATORS, normalizer::OPERATORS, tokens::OPERATORS];

const OPERATORS: &[Operator] = &[
    with_items(
        "RegexFullMatch",
        1,
        &["pattern"],
        |_| true,
        |b, node, inputs| {
            let pattern = Pattern::new(&required(node.text("pattern")?, "pattern")?)?;
            Ok(vec![Item::Tensor(b.add(Matches(pattern), &strings(inputs, 0)?)?)])
        },
    ),
    with_items("StringConcat", 2, &[], |_| true, concat),
    with_items("com.microsoft.MurmurHash3", 1, &["positive", "seed"], |_| true, hash),
];

fn strings(inputs: &Inputs, index: usize) -> Lowered<Texts> {
    given(inputs, index)?
        .as_strings()
        .ok_or_else(|| invalid!("input {index} must be a tensor of strings"))
}

/// New strings, which lie one after another in a text of their own.
pub(super) fn spell(b: &mut Builder, spelling: Spelling, operands: &[ValueId]) -> Lowered<Texts> {
    let lengths = b.add(Measure(spelling), operands)?;
    let all = flatten(b, lengths)?;
    let total = reduce(b, Reduction::Sum, all, [0])?;
    let len = b.read_length(total)?;
    let text = b.add(Spell { spelling, len }, operands)?;
    limit_text(b, text)?;
    let starts = b.add(CumSum { exclusive: true, ..CumSum::default() }, &[all])?;
    let starts = b.binary_scalar(Binary::Mul, starts, SPAN_START)?;
    let spans = b.binary(Binary::Add, starts, all)?;
    Ok([b.reshape(spans, b.ty(lengths).shape.clone())?, text])
}

fn broadcast(b: &mut Builder, left: ValueId, right: ValueId) -> Lowered<[ValueId; 2]> {
    let left = b.add(Expand { shape: b.ty(right).shape.clone() }, &[left])?;
    let shape = b.ty(left).shape.clone();
    let right = b.add(Expand { shape: shape.clone() }, &[right])?;
    Ok([left, b.reshape(right, shape)?])
}

pub(super) fn equal(b: &mut Builder, left: Texts, right: Texts) -> Lowered {
    let [ours, theirs] = broadcast(b, left[0], right[0])?;
    b.add(SameText, &[ours, left[1], theirs, right[1]])
}

/// Each pair is copied side by side, and then has one span.
fn concat(b: &mut Builder, _: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let [left, earlier] = strings(inputs, 0)?;
    let [right, text] = append_text(b, earlier, strings(inputs, 1)?)?;
    let [left, right] = broadcast(b, left, right)?;
    let (axis, halves) = (b.ty(left).rank(), [append_axes(b, left, 1)?, append_axes(b, right, 1)?]);
    let pairs = b.add(Concat { axis }, &halves)?;
    let [pairs, text] = spell(b, Spelling::Same, &[pairs, text])?;
    let (first, second) = (pick(b, pairs, axis, 0)?, pick(b, pairs, axis, 1)?);
    let extra = b.binary_scalar(Binary::BitAnd, second, SPAN_START - 1)?;
    Ok(vec![Item::strings([b.binary(Binary::Add, first, extra)?, text])])
}

fn hash(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let operands = strings(inputs, 0).map(Vec::from).or_else(|_| node.all_inputs())?;
    let hashes = b.add(MurmurHash { seed: node.int("seed")?.unwrap_or(0) }, &operands)?;
    let to = if node.flag("positive", true)? { ElementType::U32 } else { ElementType::I32 };
    Ok(vec![Item::Tensor(b.cast(hashes, to)?)])
}
