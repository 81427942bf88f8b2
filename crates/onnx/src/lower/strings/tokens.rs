//! Operators that split strings, along a new last axis.

use bayplan_graph::ops::{
    Binary, CountTokens, Pad, PadMode, Pattern, Reduction, Select, Splitter, Splitting, Tokens,
};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::Strings;

use super::{Texts, strings};
use crate::item::Item;
use crate::literal::Literal;
use crate::lower::arrays::{append_axes, flatten, iota, pick, reduce};
use crate::lower::coded::append_text;
use crate::lower::{Inputs, Lowered, Operator, with_items};
use crate::node::{Node, required};

const TOKENIZER: &[&str] = &["mark", "mincharnum", "pad_value", "separators", "tokenexp"];

pub(super) const OPERATORS: &[Operator] = &[
    with_items("StringSplit", 1, &["delimiter", "maxsplit"], |_| true, split).note(
        "Without a delimiter it splits at all white space, where ONNX Runtime takes only spaces.",
    ),
    with_items("com.microsoft.Tokenizer", 1, TOKENIZER, |_| true, tokenize),
];

/// The tokens' spans, and their number for each string.
fn tokens(b: &mut Builder, splitter: Splitter, texts: Texts) -> Lowered<[ValueId; 2]> {
    let counts = b.add(CountTokens(splitter.clone()), &texts)?;
    let all = flatten(b, counts)?;
    let most = reduce(b, Reduction::Max, all, [0])?;
    let most = b.binary_scalar(Binary::Max, most, 0)?;
    let width = b.read_length(most)?;
    Ok([b.add(Tokens { splitter, width }, &texts)?, counts])
}

fn split(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let splits = node.int("maxsplit")?.and_then(|most| u32::try_from(most).ok());
    let mut splitter =
        Splitter { last_token: splits.map_or(0, |it| it as usize + 1), ..Splitter::default() };
    if let Some(delimiter) = node.text("delimiter")?.filter(|it| !it.is_empty()) {
        (splitter.splitting, splitter.patterns) =
            (Splitting::Separators, vec![Pattern::literal(&delimiter)?]);
    }
    let texts = strings(inputs, 0)?;
    let [spans, counts] = tokens(b, splitter, texts)?;
    Ok(vec![Item::strings([spans, texts[1]]), Item::Tensor(counts)])
}

fn splitter(node: &Node<'_>) -> Lowered<Splitter> {
    let least = required(node.int("mincharnum")?, "mincharnum")?;
    ensure!(least > 0, "`mincharnum` is {least}, but must be positive");
    let (splitting, sources, for_characters) = match node.texts("separators")? {
        Some(separators) => (Splitting::Separators, separators, ""),
        None => (Splitting::Matches, vec![required(node.text("tokenexp")?, "tokenexp")?], "."),
    };
    if sources == [for_characters] {
        ensure!(least == 1, "`mincharnum` is {least}, but each token is one character");
        return Ok(Splitter { splitting: Splitting::Characters, ..Splitter::default() });
    }
    let patterns = sources.iter().map(|it| Pattern::new(it)).collect::<Lowered<_>>()?;
    Ok(Splitter { splitting, patterns, least_characters: least as usize, last_token: 0 })
}

fn tokenize(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let texts = strings(inputs, 0)?;
    let [spans, counts] = tokens(b, splitter(node)?, texts)?;
    let filler = required(node.text("pad_value")?, "pad_value")?;
    let extras = Literal::Strings(Strings::new(&[3], [&filler, "\x02", "\x03"])?).item(b)?;
    let [extras, text] = append_text(b, texts[1], strings(&[Some(extras)], 0)?)?;
    let [filler, start, end] = [0, 1, 2].map(|at| pick(b, extras, 0, at));

    let (axis, counts) = (b.ty(counts).rank(), append_axes(b, counts, 1)?);
    let width = b.ty(spans).shape[axis];
    let (mut spans, mut ends) = (spans, counts);
    if node.flag("mark", false)? {
        // Where no string has a token, there are no marks either.
        let mut margins = vec![Size::ZERO; axis + 1];
        margins[axis] = b.sizes().min(width, Size::ONE);
        let pad = Pad { mode: PadMode::Constant, before: margins.clone(), after: margins };
        spans = b.add(pad, &[spans, start?])?;
        let (places, last) =
            (iota(b, b.ty(spans).shape[axis], 0)?, b.binary_scalar(Binary::Add, counts, 1)?);
        let is_end = b.binary(Binary::Equal, places, last)?;
        (spans, ends) =
            (b.add(Select, &[is_end, end?, spans])?, b.binary_scalar(Binary::Add, counts, 2)?);
    }
    let places = iota(b, b.ty(spans).shape[axis], 0)?;
    let is_token = b.binary(Binary::Less, places, ends)?;
    Ok(vec![Item::strings([b.add(Select, &[is_token, spans, filler?])?, text])])
}
