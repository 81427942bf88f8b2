//! Operators on strings, each of which is [a span of a text](bayplan_tensor::strings). Their first
//! two operands are those spans and that text. Unlike other references, theirs may allocate.

mod inspect;
mod pattern;
mod spell;
mod split;

use bayplan_tensor::{ElementType, TensorView, strings};
pub use inspect::{Find, Matches, MurmurHash, Parse, SameText};
pub use pattern::Pattern;
pub use spell::{Measure, Spell, Spelling};
pub use split::{CountTokens, Splitter, Splitting, Tokens};

use super::typing::{exactly, has_element, lengths};
use crate::{Invalid, TensorType};

/// The type of the spans, if the operands are one tensor of strings.
fn spans_of<'a>(inputs: &[&'a TensorType]) -> Result<&'a TensorType, Invalid> {
    let [spans, text] = exactly(inputs)?;
    has_element(spans, ElementType::I64)?;
    has_element(text, ElementType::U8)?;
    let [_] = lengths(text)?;
    Ok(spans)
}

fn string_at<'a>(inputs: &[TensorView<'a>], index: usize) -> Result<&'a str, Invalid> {
    Ok(strings::read(inputs[1].as_bytes(), inputs[0].as_slice()?[index])?)
}
