//! Einsum, as matrix products from left to right.

use std::collections::BTreeMap;

use bayplan_graph::ops::{Binary, MatMul, Reduction};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};

use super::arrays::{diagonal, merge_axes, reduce};
use super::shapes::drop_axes;
use super::{Lowered, Operator, VARIADIC, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[operator("Einsum", VARIADIC, &["equation"], einsum)
    .note("Operands are multiplied from left to right.")];

/// The name of an axis. They sort as in an implicit result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// One that an ellipsis stands for, counted back from its end.
    Unnamed(isize),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

fn einsum(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let equation = required(node.text("equation")?, "equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let inputs = node.all_inputs()?;
    ensure!(left.split(',').count() == inputs.len(), "`{equation}` does not fit the inputs");
    let mut terms = Vec::new();
    // How many axes of the result, and of the terms still to come, have each label.
    let mut uses = BTreeMap::new();
    for (text, value) in left.split(',').zip(inputs) {
        let rank = b.ty(value).rank();
        let labels = labels(text, rank.saturating_sub(text.len().saturating_sub(3)))?;
        ensure!(labels.len() == rank, "`{text}` does not fit {}", b.ty(value));
        labels.iter().for_each(|&label| *uses.entry(label).or_insert(0) += 1);
        terms.push(Term { value, labels });
    }
    let result = result_labels(right, &uses)?;
    result.iter().for_each(|&label| *uses.entry(label).or_insert(0) += 1);

    let mut product: Option<Term> = None;
    for (position, term) in terms.into_iter().enumerate() {
        term.labels.iter().for_each(|&label| *uses.entry(label).or_insert(0) -= 1);
        let (term, is_needed) = (term.take_diagonals(b)?, |label| uses[&label] > 0);
        product = Some(match product {
            Some(product) => {
                let [product, term] =
                    settle_broadcasts(b, (node, position), [product, term], is_needed)?;
                contract(b, product, term, is_needed)?
            }
            None => term.sum(b, |label| !is_needed(label))?,
        });
    }
    product.expect("there is at least one input").arrange(b, &result)
}

/// The labels of one term, in which an ellipsis stands for `unnamed` axes.
fn labels(text: &str, unnamed: usize) -> Lowered<Vec<Label>> {
    let (before, after, unnamed) =
        text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, unnamed));
    let is_letters = |text: &str| text.chars().all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_letters(before) && is_letters(after), "`{text}` is not letters and one ellipsis");
    let middle = (-(unnamed as isize)..0).map(Label::Unnamed);
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(middle)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

fn result_labels(text: Option<&str>, uses: &BTreeMap<Label, usize>) -> Lowered<Vec<Label>> {
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let Some(text) = text else {
        return Ok(uses
            .keys()
            .copied()
            .filter(|label| is_unnamed(label) || uses[label] == 1)
            .collect());
    };
    let labels = labels(text, uses.keys().filter(|label| is_unnamed(label)).count())?;
    let is_wrong =
        |at: usize| !uses.contains_key(&labels[at]) || labels[..at].contains(&labels[at]);
    match (0..labels.len()).any(is_wrong) {
        true => Err(invalid!("the result `{text}` repeats a letter, or has one that no input has")),
        false => Ok(labels),
    }
}

/// A summed axis is guessed to have one length in both terms. Where one is 1 instead, it is fixed so.
fn settle_broadcasts(
    b: &mut Builder,
    (node, position): (&Node<'_>, usize),
    mut terms: [Term; 2],
    is_needed: impl Fn(Label) -> bool,
) -> Lowered<[Term; 2]> {
    for label in terms[0].select(|label| !is_needed(label) && terms[1].has(label)) {
        for side in [0, 1] {
            let (own, other) = (terms[side].len(b, label), terms[1 - side].len(b, label));
            if own.fixed().is_some() || other == Size::ONE {
                continue;
            }
            let (is_one, differs) = (b.sizes().equal(own, Size::ONE), b.sizes().differ(own, other));
            let is_broadcast = b.sizes().min(is_one, differs);
            if node.guess(b, (position, label, side), is_broadcast, &[0]) == 1 {
                let mut shape = b.ty(terms[side].value).shape.clone();
                shape[terms[side].axis(label)] = Size::ONE;
                terms[side].value = b.reshape(terms[side].value, shape)?;
            }
        }
    }
    Ok(terms)
}

/// Multiplies two terms, and sums over the labels that are not needed later.
fn contract(
    b: &mut Builder,
    lhs: Term,
    rhs: Term,
    is_needed: impl Fn(Label) -> bool,
) -> Lowered<Term> {
    // A sum along which the other term is constant need not wait for the product.
    let varies = |term: &Term, label| term.has(label) && term.len(b, label) != Size::ONE;
    let in_both = lhs.select(|label| varies(&lhs, label) && varies(&rhs, label));
    let lhs = lhs.sum(b, |label| !is_needed(label) && !in_both.contains(&label))?;
    let rhs = rhs.sum(b, |label| !is_needed(label) && !lhs.has(label))?;

    let inner = lhs.select(|label| !is_needed(label));
    let batch = lhs.select(|label| is_needed(label) && rhs.has(label));
    let (rows, columns) =
        (lhs.select(|label| !rhs.has(label)), rhs.select(|label| !lhs.has(label)));
    for &label in &inner {
        let (left, right) = (lhs.len(b, label), rhs.len(b, label));
        b.require("the lengths of a summed axis", left, Relation::Equal, right)?;
    }
    let left = lhs.matrices(b, &batch, &rows, &inner)?;
    let right = rhs.matrices(b, &batch, &inner, &columns)?;
    let product = match inner.is_empty() {
        true => b.binary(Binary::Mul, left, right)?,
        false => b.add(MatMul::default(), &[left, right])?,
    };

    let mut shape = b.ty(product).shape[..batch.len()].to_vec();
    shape.extend(rows.iter().map(|&label| lhs.len(b, label)));
    shape.extend(columns.iter().map(|&label| rhs.len(b, label)));
    Ok(Term { value: b.reshape(product, shape)?, labels: [batch, rows, columns].concat() })
}

impl Term {
    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    fn axis(&self, label: Label) -> usize {
        self.labels.iter().position(|&own| own == label).expect("only its own labels are asked for")
    }

    fn len(&self, b: &Builder, label: Label) -> Size {
        b.ty(self.value).shape[self.axis(label)]
    }

    fn select(&self, test: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| test(label)).collect()
    }

    /// The tensor with its axes in the order of `labels`.
    fn arrange(&self, b: &mut Builder, labels: &[Label]) -> Lowered {
        let order: Vec<_> = labels.iter().map(|&label| self.axis(label)).collect();
        b.transpose(self.value, &order)
    }

    fn matrices(
        &self,
        b: &mut Builder,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Lowered {
        let x = self.arrange(b, &[batch, rows, columns].concat())?;
        let x = merge_axes(b, x, batch.len()..batch.len() + rows.len())?;
        merge_axes(b, x, batch.len() + 1..batch.len() + 1 + columns.len())
    }

    fn sum(self, b: &mut Builder, is_summed: impl Fn(Label) -> bool) -> Lowered<Self> {
        let axes: Vec<_> =
            self.select(&is_summed).into_iter().map(|label| self.axis(label)).collect();
        let sums = reduce(b, Reduction::Sum, self.value, axes.clone())?;
        Ok(Self {
            value: drop_axes(b, sums, &axes)?,
            labels: self.select(|label| !is_summed(label)),
        })
    }

    /// The same term with no label twice.
    fn take_diagonals(self, b: &mut Builder) -> Lowered<Self> {
        let axes = 0..self.labels.len();
        let mut pairs = axes.clone().map(|axis| [self.axis(self.labels[axis]), axis]);
        let Some(pair) = pairs.find(|[first, second]| first != second) else { return Ok(self) };
        let order: Vec<_> = axes.filter(|axis| !pair.contains(axis)).chain(pair).collect();
        let square = b.transpose(self.value, &order)?;
        let labels = order[..order.len() - 1].iter().map(|&axis| self.labels[axis]).collect();
        Self { value: diagonal(b, square)?, labels }.take_diagonals(b)
    }
}
