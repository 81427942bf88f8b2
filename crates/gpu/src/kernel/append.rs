//! Append, in a cache that stays on the device. It rotates and rounds the new rows as it writes them.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Append;
use bayplan_tensor::ElementType;

use super::expression::{Expression, Reach};
use super::{Kernel, Launch, Selector, least_volume, volume};
use crate::shader::{Given, Width, half_name, is_half};

const THREADS: usize = 64;

/// `None` unless each batch entry's part of a row is whole words of floats.
pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    &append: &Append,
    operands: &[ValueId],
) -> Option<Kernel> {
    let (rows, starts) = (cx.shape(operands[0]), operands.get(1));
    let (entry_axis, has_log) = (operands.len(), starts.is_some());
    let (per_word, word) = match cx.element(value) {
        ElementType::F32 => (1, "bitcast<u32>(new_element(at))".to_owned()),
        element if is_half(element) && least_volume(&rows[entry_axis..]).0.is_multiple_of(2) => {
            let narrow = format!("to_{}", half_name(element));
            (
                2,
                format!(
                    "{narrow}(new_element(at * 2u)) | ({narrow}(new_element(at * 2u + 1u)) << 16u)"
                ),
            )
        }
        _ => return None,
    };
    let expression = Expression::reading(cx, operands[0], Reach::Arithmetic, 2);
    let shader = (cx.shader(include_str!("wgsl/append.wgsl"), THREADS).result_of_words())
        .flag("HAS_LOG", has_log)
        .constant("HEADER_WORDS", size_of::<usize>() / size_of::<u32>())
        .text(format!("fn new_word(at: u32) -> u32 {{ return {word}; }}"));
    let shader = match starts {
        Some(&starts) => (shader.read("starts", cx.memory_of(starts), Width::Single))
            .text("fn start_of(entry: u32) -> u32 { return starts_word(entry * 2u); }"),
        None => shader.text("fn start_of(entry: u32) -> u32 { return given.len - given.tokens; }"),
    };
    let shader = expression.add_to(shader, "new_element").build();
    Some(Kernel::new("append in place", [shader], move |sizes| {
        let (rows, [past, len]) =
            (sizes.dims(&rows), [append.past, append.len].map(|it| sizes.get(it) as usize));
        let (tokens, row_words) = (rows[0], volume(&rows[1..]) / per_word);
        let (cleared, [replaced_row, header_row]) =
            if has_log { (len - past, append.log_starts(tokens, sizes)) } else { (0, [0; 2]) };
        let count = (tokens + cleared) * row_words;
        let given = (expression.give(Given::default(), sizes))
            .number("past", past)
            .number("len", len)
            .number("replaced_row", replaced_row)
            .number("header_row", header_row)
            .number("count", count)
            .number("tokens", tokens)
            .number("row_words", row_words)
            .number("entry_words", volume(&rows[entry_axis..]) / per_word);
        Ok(Launch::single(count.div_ceil(THREADS), given))
    }))
}
