//! StringNormalizer, which drops stop words and changes the case of the rest.

use bayplan_graph::ops::{Binary, Gather, Spelling};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ensure};
use bayplan_tensor::Strings;

use super::{spell, strings};
use crate::item::Item;
use crate::literal::Literal;
use crate::lower::arrays::extend;
use crate::lower::filters::non_zero_positions;
use crate::lower::lookup::position_in;
use crate::lower::{Inputs, Lowered, Operator, with_items};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[with_items(
    "StringNormalizer",
    1,
    &["case_change_action", "is_case_sensitive", "locale", "stopwords"],
    |_| true,
    normalize,
)
.note("The locales `C` and `POSIX` change the case of ASCII only, and all others by Unicode's rules. None needs installing.")];

fn normalize(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let [mut spans, text] = strings(inputs, 0)?;
    let shape = b.ty(spans).shape.clone();
    ensure!(matches!(shape.len(), 1 | 2), "the strings must be a vector or one row");
    let axis = shape.len() - 1;
    shape[..axis].iter().try_for_each(|&len| {
        b.require("the number of rows and 1", len, Relation::Equal, Size::ONE)
    })?;
    let [lower, upper] = match node.text("locale")?.as_deref() {
        Some("C" | "POSIX") => [Spelling::AsciiLower, Spelling::AsciiUpper],
        _ => [Spelling::Lower, Spelling::Upper],
    };

    if let Some(words) = node.texts("stopwords")?.filter(|words| !words.is_empty()) {
        let case = if node.flag("is_case_sensitive", false)? { Spelling::Same } else { lower };
        let respelled =
            words.iter().map(|word| word.chars().map(|it| case.character(it)).collect::<String>());
        let keys = Literal::Strings(Strings::new(&[words.len()], respelled)?);
        let all = b.reshape(spans, vec![shape[axis]])?;
        let compared =
            if case == Spelling::Same { [all, text] } else { spell(b, case, &[all, text])? };
        let positions = position_in(b, &Item::strings(compared), &keys)?;
        let is_kept = b.binary_scalar(Binary::Equal, positions, words.len() as i64)?;
        let kept = non_zero_positions(b, is_kept)?;
        spans = b.add(Gather { axis }, &[spans, kept])?;
    }
    // Where nothing is left, there is one empty string.
    let len = b.ty(spans).shape[axis];
    let len = b.sizes().max(len, Size::ONE);
    let spans = extend(b, spans, axis, len, 0.0)?;
    let actions = [("NONE", None), ("LOWER", Some(lower)), ("UPPER", Some(upper))];
    let action = node.choice("case_change_action", &actions)?;
    Ok(vec![Item::strings(
        action.map_or(Ok([spans, text]), |case| spell(b, case, &[spans, text]))?,
    )])
}
