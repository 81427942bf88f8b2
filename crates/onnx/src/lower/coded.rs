//! Lets the operators that only move elements move spans and codes too.

use bayplan_graph::ops::{Binary, Concat};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, ValueId, ensure, invalid};
use bayplan_tensor::strings::{MAX_TEXT_BYTES, SPAN_START};

use super::{Inputs, Lowered};
use crate::item::{Coding, Item};

/// All their outputs have their data's elements.
const MOVES: &[&str] = &[
    "CenterCropPad",
    "Compress",
    "Concat",
    "ConcatFromSequence",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "OneHot",
    "Pad",
    "Reshape",
    "ReverseSequence",
    "Scatter",
    "ScatterElements",
    "ScatterND",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceErase",
    "SequenceInsert",
    "Slice",
    "SpaceToDepth",
    "Split",
    "SplitToSequence",
    "Squeeze",
    "TensorScatter",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "Where",
    "ai.onnx.ml.ArrayFeatureExtractor",
];
/// They read no element.
const MEASURES: &[&str] = &["SequenceLength", "Shape", "Size"];

/// If the operator only moves elements, takes the codings off `inputs` and returns that of its outputs.
pub(super) fn uncode(
    b: &mut Builder,
    operator: &str,
    inputs: &mut Inputs,
) -> Lowered<Option<Coding>> {
    let is_coded = |item: &Item| matches!(item, Item::Coded(..) | Item::Nibbles(_));
    if !inputs.iter().flatten().any(is_coded)
        || !MOVES.iter().chain(MEASURES).any(|&it| it == operator)
    {
        return Ok(None);
    }
    let mut common = None;
    for item in inputs.iter_mut().flatten() {
        let Item::Coded(own, inner) = item.unpacked(b)? else { continue };
        *item = *inner;
        common = Some(match (common.unwrap_or(own), own) {
            (same, _) if same == own => own,
            (Coding::Text(earlier), Coding::Text(own)) => {
                let [spans, text] = append_text(b, earlier, [item.tensor()?, own])?;
                *item = Item::Tensor(spans);
                Coding::Text(text)
            }
            _ => return Err(invalid!("the operands must have one element type")),
        });
    }
    Ok(common.filter(|_| MOVES.contains(&operator)))
}

/// The same strings, in a text that begins with `earlier`.
pub(super) fn append_text(
    b: &mut Builder,
    earlier: ValueId,
    [spans, own]: [ValueId; 2],
) -> Lowered<[ValueId; 2]> {
    let text = b.add(Concat { axis: 0 }, &[earlier, own])?;
    limit_text(b, text)?;
    let start = b.size_scalar(b.ty(earlier).shape[0])?;
    ensure!(b.ty(spans).element == b.ty(start).element, "the operands must all be strings");
    let shift = b.binary_scalar(Binary::Mul, start, SPAN_START)?;
    Ok([b.binary(Binary::Add, spans, shift)?, text])
}

pub(super) fn limit_text(b: &mut Builder, text: ValueId) -> Lowered<()> {
    let len = b.ty(text).shape[0];
    b.require("the limit on the bytes of strings", MAX_TEXT_BYTES.into(), Relation::AtLeast, len)
}
