//! The standard Attention operator.

use bayplan_graph::ops::Binary;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::heads::{Attention, Memory, Scores, merge_heads, split_heads};
use super::masks::{HIDDEN, Mask, per_entry, positions_from};
use crate::lower::arrays::{binary_size, extend, widen};
use crate::lower::operands::{positive, shape_of, with_shape};
use crate::lower::{Lowered, Operator, with_outputs};
use crate::node::Node;
use crate::types::element_type;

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
        mask: mask(b, node, query, past_len, present.tokens(b)?)?,
        sinks: None,
        softmax_element,
    };
    let output = attention.attend(b, query, present)?;
    let output = if input.rank() == 3 { merge_heads(b, output)? } else { output };
    let mut outputs = vec![b.cast(output, input.element)?, present.key, present.value];
    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!((0..=3).contains(&mode), "`qk_matmul_output_mode` is {mode}, but must be 0 to 3");
    if node.has_output(3) {
        let Scores { scaled, capped, masked, weights, .. } = attention.scores(b, query, present)?;
        outputs.push(b.cast([scaled, capped, masked, weights][mode as usize], input.element)?);
    }
    Ok(outputs)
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

fn mask(
    b: &mut Builder,
    node: &Node<'_>,
    query: ValueId,
    past_len: Size,
    keys: Size,
) -> Lowered<Mask> {
    let [batch, _, queries, _] = shape_of(b, query, "Q")?;
    let mut mask = Mask::default();
    if let Some(given) = node.optional(3) {
        mask.biases.push(given_mask(b, given, keys)?);
    }
    let mut first = b.size_scalar(past_len)?;
    if let Some(lengths) = node.optional(6) {
        ensure!(node.optional(4).is_none(), "`nonpad_kv_seqlen` cannot go with `past_key`");
        let ends = per_entry(b, lengths, "nonpad_kv_seqlen", batch)?;
        mask.ends.push(ends);
        first = binary_size(b, Binary::Sub, ends, queries)?;
    }
    let limit = |name| -> Lowered<_> {
        let size = node.int(name)?.unwrap_or(-1);
        ensure!(size >= -1, "`{name}` is {size}, but must be at least -1");
        Ok((size >= 0).then_some(size))
    };
    let (back, mut ahead) = (limit("left_window_size")?, limit("right_window_size")?);
    if node.flag("is_causal", false)? {
        ahead = Some(0);
    }
    let positions = positions_from(b, first, queries)?;
    mask.add_window(b, positions, back, ahead)?;
    Ok(mask)
}

/// The keys that `mask` is too short for are hidden.
fn given_mask(b: &mut Builder, mask: ValueId, keys: Size) -> Lowered {
    let (mask, hidden) = match b.ty(mask).element {
        ElementType::Bool => (mask, 0.0),
        element if element.is_integer() => (b.cast(mask, ElementType::F32)?, HIDDEN),
        _ => (widen(b, mask)?, HIDDEN),
    };
    let last = b.ty(mask).rank().checked_sub(1);
    last.map_or(Ok(mask), |axis| extend(b, mask, axis, keys, hidden))
}
