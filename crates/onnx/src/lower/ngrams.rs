//! TfIdfVectorizer, which counts the n-grams in rows of integers or strings.

use std::collections::HashMap;

use bayplan_graph::ops::{Binary, Gather, Scatter, Search, Select, Update};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::{binary_size, filled, iota, merge_axes, pick};
use super::lookup::position_in;
use super::{Inputs, Lowered, Operator, given, with_items};
use crate::item::Item;
use crate::literal::Literal;
use crate::node::{Node, required};

const ATTRIBUTES: &[&str] = &[
    "max_gram_length",
    "max_skip_count",
    "min_gram_length",
    "mode",
    "ngram_counts",
    "ngram_indexes",
    "pool_int64s",
    "pool_strings",
    "weights",
];

pub(super) const OPERATORS: &[Operator] =
    &[with_items("TfIdfVectorizer", 1, ATTRIBUTES, |_| true, vectorize)];

const ITEMS: Gather = Gather { axis: 0 };

/// An n-gram, and its number in the pool.
type Entry<'a> = (&'a [i64], i64);

/// A word is taken for its last position in the pool.
fn vectorize(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let (x, pool) = match node.literal("pool_strings")? {
        Some(ref pool @ Literal::Strings(ref words)) if pool.element_count() > 0 => {
            let numbers: HashMap<_, _> = words.iter().zip(0..).collect();
            (
                position_in(b, given(inputs, 0)?, pool)?,
                words.iter().map(|word| numbers[word]).collect(),
            )
        }
        _ => (
            given(inputs, 0)?.tensor()?,
            required(node.ints("pool_int64s")?, "pool_int64s")?.to_vec(),
        ),
    };
    Ok(vec![Item::Tensor(count(b, node, x, &pool)?)])
}

fn count(b: &mut Builder, node: &Node<'_>, x: ValueId, pool: &[i64]) -> Lowered {
    let ty = b.ty(x).clone();
    ensure!(ty.element.is_integer() && matches!(ty.rank(), 1 | 2), "{ty} is not rows of integers");
    let rows = b.cast(x, ElementType::I64)?;
    let rows = merge_axes(b, rows, 0..ty.rank() - 1)?;
    let columns = required(node.ints("ngram_indexes")?, "ngram_indexes")?;
    ensure!(columns.iter().all(|&column| column >= 0), "`ngram_indexes` cannot be negative");
    let width = columns.iter().max().map_or(0, |last| last.saturating_add(1));
    let (update, weights) = scoring(node, columns.len())?;

    // A miss is numbered -1, which finds these last items and so a spare column.
    let columns = b.constant(Tensor::new(&[columns.len() + 1], &[columns, &[width]].concat())?);
    let weights = b.constant(Tensor::new(&[weights.len() + 1], &[&weights[..], &[0.0]].concat())?);
    let (batch, width) = (b.ty(rows).shape[0], Size::Fixed(width));
    let stride = b.sizes().add(width, Size::ONE);
    let (cells, starts) = (b.sizes().mul(batch, stride), iota(b, batch, 2)?);
    let starts = binary_size(b, Binary::Mul, starts, stride)?;
    let mut scores = filled(b, ElementType::F32, &[cells], 0)?;
    for entries in dictionaries(node, pool)? {
        let found = look_up(b, node, rows, &entries)?;
        let (columns, weights) =
            (b.add(ITEMS, &[columns, found])?, b.add(ITEMS, &[weights, found])?);
        let positions = b.binary(Binary::Add, starts, columns)?;
        scores = b.add(Scatter { axis: 0, update }, &[scores, positions, weights])?;
    }
    let scores = b.reshape(scores, [&ty.shape[..ty.rank() - 1], &[stride]].concat())?;
    b.narrow(scores, ty.rank() - 1, Size::ZERO, width)
}

/// What an occurrence does to its column, and the weight of each of the pool's `count` n-grams.
fn scoring(node: &Node<'_>, count: usize) -> Lowered<(Update, Vec<f32>)> {
    required(node.text("mode")?, "mode")?;
    let given = node.floats("weights")?;
    let modes = [
        ("TF", (Update::Add, None)),
        ("IDF", (Update::Replace, given)),
        ("TFIDF", (Update::Add, given)),
    ];
    let (update, weights) = node.choice("mode", &modes)?;
    let weights = weights.map_or_else(|| vec![1.0; count], <[f32]>::to_vec);
    ensure!(weights.len() == count, "{} weights do not fit {count} n-grams", weights.len());
    Ok((update, weights))
}

/// The sorted n-grams of each length that is counted and has any.
fn dictionaries<'a>(node: &Node<'_>, pool: &'a [i64]) -> Lowered<Vec<Vec<Entry<'a>>>> {
    let mut numbers = 0..required(node.ints("ngram_indexes")?, "ngram_indexes")?.len() as i64;
    let mut bounds = required(node.counts("ngram_counts")?, "ngram_counts")?;
    bounds.push(pool.len());
    ensure!(bounds.is_sorted(), "`ngram_counts` must increase, and lie within the pool");
    let shortest = required(node.int("min_gram_length")?, "min_gram_length")?;
    let longest = required(node.int("max_gram_length")?, "max_gram_length")?;

    let mut dictionaries = Vec::new();
    for (len, bounds) in (1..).zip(bounds.windows(2)) {
        let items = &pool[bounds[0]..bounds[1]];
        let mut entries: Vec<_> = items.chunks_exact(len).zip(&mut numbers).collect();
        ensure!(entries.len() * len == items.len(), "the pool does not fit its counts and indexes");
        if !entries.is_empty() && (shortest..=longest).contains(&(len as i64)) {
            entries.sort_unstable();
            dictionaries.push(entries);
        }
    }
    Ok(dictionaries)
}

/// For each row, spacing and start, the number of the n-gram there, or -1.
fn look_up(b: &mut Builder, node: &Node<'_>, rows: ValueId, entries: &[Entry<'_>]) -> Lowered {
    let (len, gram_len) = (b.ty(rows).shape[1], entries[0].0.len());
    let skips = required(node.int("max_skip_count")?, "max_skip_count")?;
    ensure!(skips >= 0, "`max_skip_count` is {skips}, but cannot be negative");
    let skips = b.sizes().min(Size::Fixed(if gram_len > 1 { skips } else { 0 }), len);
    let spacings = b.sizes().add(skips, Size::ONE);
    let (spacings, items) = (iota(b, spacings, 2)?, iota(b, gram_len.into(), 0)?);
    let spacings = b.binary_scalar(Binary::Add, spacings, 1)?;
    let (offsets, starts) = (b.binary(Binary::Mul, spacings, items)?, iota(b, len, 1)?);
    let indices = b.binary(Binary::Add, starts, offsets)?;
    let is_inside = binary_size(b, Binary::Less, indices, len)?;
    let last = b.scalar(ElementType::I64, -1)?;
    let indices = b.add(Select, &[is_inside, indices, last])?;
    let grams = b.add(Gather { axis: 1 }, &[rows, indices])?;

    let table: Vec<_> = entries.iter().flat_map(|(gram, _)| *gram).copied().collect();
    let table = b.constant(Tensor::new(&[entries.len(), gram_len], &table)?);
    let numbers: Vec<_> = entries.iter().map(|&(_, number)| number).chain([-1]).collect();
    let numbers = b.constant(Tensor::new(&[numbers.len()], &numbers)?);
    let found = b.add(Search, &[table, grams])?;
    let found = b.add(ITEMS, &[numbers, found])?;
    let is_whole = pick(b, is_inside, 2, gram_len - 1)?;
    b.add(Select, &[is_whole, found, last])
}
