//! The standard Attention operator.

use bayplan_graph::ops::Binary;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::heads::{Attention, Memory, merge_heads, split_heads};
use super::masks::{HIDDEN, Reach, is_before, per_entry, positions_from, unless};
use crate::lower::arrays::{binary_size, extend, widen};
use crate::lower::operands::{positive, shape_of, with_shape};
use crate::lower::{Lowered, Operator, with_outputs};
use crate::node::Node;
use crate::tensors::element_type;

pub(super) const OPERATORS: &[Operator] = &[with_outputs(
    "Attention",
    7,
    &[
        "is_causal",
        "kv_num_heads",
        "left_window_size",
        "q_num_heads",
        "qk_matmul_output_mode",
        "right_window_size",
        "scale",
        "softcap",
        "softmax_precision",
    ],
    attention,
)];

fn attention(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let input = b.ty(node.input(0)?).clone();
    let query = heads(b, node, 0, "Q", "q_num_heads")?;
    let key = heads(b, node, 1, "K", "kv_num_heads")?;
    let value = heads(b, node, 2, "V", "kv_num_heads")?;
    let past = Memory::past(node.optional(4), node.optional(5))?;
    let (present, past_len) = Memory { key, value }.after(b, past)?;

    let softmax_element = node.int("softmax_precision")?.map(element_type).transpose()?;
    let attention = Attention {
        scale: node.float("scale")?,
        softcap: node.float("softcap")?.unwrap_or(0.0),
        masks: masks(b, node, query, past_len, present.tokens(b)?)?,
        sinks: None,
        softmax_element,
    };
    let attended = attention.attend(b, query, present)?;
    let output = if input.rank() == 3 { merge_heads(b, attended.output)? } else { attended.output };
    let scores = match node.int("qk_matmul_output_mode")?.unwrap_or(0) {
        0 => attended.scaled,
        1 => attended.capped,
        2 => attended.masked,
        3 => attended.weights,
        mode => return Err(invalid!("`qk_matmul_output_mode` is {mode}, but must be 0 to 3")),
    };
    let (output, scores) = (b.cast(output, input.element)?, b.cast(scores, input.element)?);
    Ok(vec![output, present.key, present.value, scores])
}

/// An input with an axis for its heads, whose number the attribute `count` gives.
fn heads(b: &mut Builder, node: &Node<'_>, index: usize, name: &str, count: &str) -> Lowered {
    let x = node.input(index)?;
    if b.ty(node.input(0)?).rank() == 3 {
        return split_heads(b, x, name, positive(node, count)?);
    }
    let [batch, heads, tokens, head_size] = shape_of(b, x, name)?;
    let heads = node.int(count)?.map_or(heads, Size::Fixed);
    with_shape(b, x, name, &[batch, heads, tokens, head_size])
}

fn masks(
    b: &mut Builder,
    node: &Node<'_>,
    query: ValueId,
    past_len: Size,
    keys: Size,
) -> Lowered<Vec<ValueId>> {
    let [batch, _, queries, _] = shape_of(b, query, "Q")?;
    let mut masks = Vec::new();
    if let Some(mask) = node.optional(3) {
        masks.push(given_mask(b, mask, keys)?);
    }
    let mut first = b.size_scalar(past_len)?;
    if let Some(lengths) = node.optional(6) {
        ensure!(node.optional(4).is_none(), "`nonpad_kv_seqlen` cannot go with `past_key`");
        let ends = per_entry(b, lengths, "nonpad_kv_seqlen", batch)?;
        let is_token = is_before(b, keys, ends)?;
        masks.push(unless(b, is_token, HIDDEN)?);
        first = binary_size(b, Binary::Sub, ends, queries)?;
    }
    let limit = |name| -> Lowered<_> {
        let size = node.int(name)?.unwrap_or(-1);
        ensure!(size >= -1, "`{name}` is {size}, but must be at least -1");
        Ok((size >= 0).then_some(size))
    };
    let mut reach = Reach { back: limit("left_window_size")?, ahead: limit("right_window_size")? };
    if node.flag("is_causal", false)? {
        reach.ahead = Some(0);
    }
    let positions = positions_from(b, first, queries)?;
    masks.extend(reach.masks(b, positions, keys)?);
    Ok(masks)
}

/// The keys that `mask` is too short for are hidden.
fn given_mask(b: &mut Builder, mask: ValueId, keys: Size) -> Lowered {
    let mask = match b.ty(mask).element {
        ElementType::Bool => unless(b, mask, HIDDEN)?,
        element if element.is_integer() => b.cast(mask, ElementType::F32)?,
        _ => widen(b, mask)?,
    };
    let last = b.ty(mask).rank().checked_sub(1);
    last.map_or(Ok(mask), |axis| extend(b, mask, axis, keys, HIDDEN))
}
