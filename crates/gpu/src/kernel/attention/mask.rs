//! A mask's description as functions of a shader.

use bayplan_graph::ops::{Attention, KeySpan, ScoreChange};

use crate::shader::literal;

/// The functions of the mask's description. `MaskStarts` has the offset of a head's matrix in each of
/// the `count` operands after the values.
pub(super) fn masking(attention: &Attention, count: usize) -> String {
    let element = |at: usize, column: &str| {
        format!("operand{at}(operand{at}_offset(starts[{}], row, {column}))", at - 3)
    };
    let keys_in = |span: KeySpan| {
        let limit = |number: usize| {
            let limit = element(attention.limit_positions().start + number, "0u");
            format!("u32(clamp({limit}, 0.0, f32(given.keys)))")
        };
        let [from, before] = span.limits();
        let start = from.map(limit).fold("0u".to_owned(), |a, b| format!("max({a}, {b})"));
        let end = before.map(limit).fold("given.keys".to_owned(), |a, b| format!("min({a}, {b})"));
        format!("vec2u({start}, {end})")
    };
    let mut steps = String::new();
    for (step, position) in attention.steps_with_positions() {
        let operand = position.map(|at| element(at, "key")).unwrap_or_default();
        let mut changed = match step.change {
            ScoreChange::Scale(factor) => format!("score * {}", literal(factor)),
            ScoreChange::Tanh => "tanh_of(score)".to_owned(),
            ScoreChange::Add => format!("score + {operand}"),
            ScoreChange::Replace { when, fill } => {
                format!("select(score, {}, ({operand} != 0.0) == {when})", literal(fill))
            }
        };
        if step.span != KeySpan::default() {
            changed = format!("select(score, {changed}, is_within(key, {}))", keys_in(step.span));
        }
        steps += &format!("    score = {changed};\n");
    }
    // An array cannot be empty.
    let walks = (3..3 + count).map(|at| format!("walk_operand{at}(matrix)")).chain(["0u".into()]);
    let sink = attention.sinks_position().map_or("LOWEST".to_owned(), |at| element(at, "0u"));
    format!(
        "alias MaskStarts = array<u32, {}>;
const HAS_SINKS = {};
fn mask_starts_of(matrix: u32) -> MaskStarts {{ return MaskStarts({}); }}
fn visible_keys(starts: MaskStarts, row: u32) -> vec2u {{ return {}; }}
fn sink(starts: MaskStarts, row: u32) -> f32 {{ return {sink}; }}
fn masked(product: f32, starts: MaskStarts, row: u32, key: u32) -> f32 {{
    var score = product * {};
{steps}    return score;
}}",
        count + 1,
        attention.sinks,
        Vec::from_iter(walks).join(", "),
        keys_in(attention.visible),
        literal(attention.scale),
    )
}
