//! TfIdfVectorizer, which counts the n-grams in rows of integers.

use bayplan_graph::ops::{Binary, Gather, Reduction, Scatter, Search, Select, Update};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::{binary_size, filled, iota, merge_axes, reduce};
use super::{Lowered, Operator, operator};
use crate::node::{Node, required};

const ATTRIBUTES: &[&str] = &[
    "max_gram_length",
    "max_skip_count",
    "min_gram_length",
    "mode",
    "ngram_counts",
    "ngram_indexes",
    "pool_int64s",
    "weights",
];

pub(super) const OPERATORS: &[Operator] =
    &[operator("TfIdfVectorizer", 1, ATTRIBUTES, vectorize).note("Only integers are supported.")];

/// An n-gram, and the column that counts it.
type Entry<'a> = (&'a [i64], i64);

fn vectorize(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let ty = b.ty(x).clone();
    ensure!(ty.element.is_integer() && matches!(ty.rank(), 1 | 2), "{ty} is not rows of integers");
    let rows = b.cast(x, ElementType::I64)?;
    let rows = merge_axes(b, rows, 0..ty.rank() - 1)?;
    let batch = b.ty(rows).shape[0];
    let columns = required(node.counts("ngram_indexes")?, "ngram_indexes")?;
    let last = columns.into_iter().max().ok_or_else(|| invalid!("`ngram_indexes` is empty"))?;
    let width = b.sizes().add(last.into(), Size::ONE);
    let skips = required(node.int("max_skip_count")?, "max_skip_count")?;
    ensure!(skips >= 0, "`max_skip_count` is {skips}, but cannot be negative");

    let cells = b.sizes().mul(batch, width);
    let mut counts = filled(b, ElementType::F32, &[cells], 0)?;
    let starts = iota(b, batch, 2)?;
    let starts = binary_size(b, Binary::Mul, starts, width)?;
    for entries in dictionaries(node)? {
        let (columns, hits) = look_up(b, rows, &entries, skips)?;
        let positions = b.binary(Binary::Add, starts, columns)?;
        counts = b.add(Scatter { axis: 0, update: Update::Add }, &[counts, positions, hits])?;
    }
    let counts = b.reshape(counts, [&ty.shape[..ty.rank() - 1], &[width]].concat())?;
    weigh(b, node, counts)
}

/// The sorted n-grams of each length that is counted and has any.
fn dictionaries<'a>(node: &'a Node<'_>) -> Lowered<Vec<Vec<Entry<'a>>>> {
    let pool = required(node.ints("pool_int64s")?, "pool_int64s")?;
    let mut columns = required(node.ints("ngram_indexes")?, "ngram_indexes")?.iter().copied();
    let mut bounds = required(node.counts("ngram_counts")?, "ngram_counts")?;
    bounds.push(pool.len());
    ensure!(bounds.is_sorted(), "`ngram_counts` must increase, and lie within the pool");
    let shortest = required(node.int("min_gram_length")?, "min_gram_length")?;
    let longest = required(node.int("max_gram_length")?, "max_gram_length")?;

    let mut dictionaries = Vec::new();
    for (len, bounds) in (1..).zip(bounds.windows(2)) {
        let items = &pool[bounds[0]..bounds[1]];
        let mut entries: Vec<_> = items.chunks_exact(len).zip(&mut columns).collect();
        ensure!(entries.len() * len == items.len(), "the pool does not fit its counts and indexes");
        if !entries.is_empty() && (shortest..=longest).contains(&(len as i64)) {
            entries.sort_unstable();
            dictionaries.push(entries);
        }
    }
    Ok(dictionaries)
}

/// For each row, spacing and start, the column of the n-gram there, and 1 if it has one.
fn look_up(
    b: &mut Builder,
    rows: ValueId,
    entries: &[Entry<'_>],
    skips: i64,
) -> Lowered<(ValueId, ValueId)> {
    let (len, gram_len) = (b.ty(rows).shape[1], entries[0].0.len());
    let skips = b.sizes().min(Size::Fixed(if gram_len > 1 { skips } else { 0 }), len);
    let spacings = b.sizes().add(skips, Size::ONE);
    let (spacings, items) = (iota(b, spacings, 2)?, iota(b, gram_len.into(), 0)?);
    let spacings = b.binary_scalar(Binary::Add, spacings, 1)?;
    let (offsets, starts) = (b.binary(Binary::Mul, spacings, items)?, iota(b, len, 1)?);
    let indices = b.binary(Binary::Add, starts, offsets)?;
    let is_inside = binary_size(b, Binary::Less, indices, len)?;
    let zero = b.scalar(ElementType::I64, 0)?;
    let indices = b.add(Select, &[is_inside, indices, zero])?;
    let grams = b.add(Gather { axis: 1 }, &[rows, indices])?;

    let table: Vec<_> = entries.iter().flat_map(|(gram, _)| *gram).copied().collect();
    let table = b.constant(Tensor::new(&[entries.len(), gram_len], &table)?);
    let found = b.add(Search, &[table, grams])?;
    // A miss adds nothing, so any column will do.
    let columns: Vec<_> = entries.iter().map(|&(_, column)| column).chain([0]).collect();
    let columns = b.constant(Tensor::new(&[columns.len()], &columns)?);

    let is_known = binary_size(b, Binary::Less, found, entries.len().into())?;
    let is_whole = reduce(b, Reduction::Min, is_inside, [2])?;
    let is_whole = merge_axes(b, is_whole, 1..3)?;
    let hits = b.binary(Binary::And, is_known, is_whole)?;
    Ok((b.add(Gather { axis: 0 }, &[columns, found])?, b.cast(hits, ElementType::F32)?))
}

fn weigh(b: &mut Builder, node: &Node<'_>, counts: ValueId) -> Lowered {
    required(node.text("mode")?, "mode")?;
    let modes = [("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))];
    let (is_counted, is_weighted) = node.choice("mode", &modes)?;
    let scores = if is_counted { counts } else { b.binary_scalar(Binary::Min, counts, 1)? };
    let Some(weights) = node.floats("weights")?.filter(|_| is_weighted) else { return Ok(scores) };
    let width = b.ty(counts).shape[b.ty(counts).rank() - 1];
    let weights = b.constant(Tensor::new(&[weights.len()], weights)?);
    let weights = b.narrow(weights, 0, Size::ZERO, width)?;
    b.binary(Binary::Mul, scores, weights)
}
