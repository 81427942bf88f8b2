//! Finds numbers or strings among constant keys, and picks from constant tables.

use bayplan_graph::ops::{Find, Gather, Search};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::{Strings, Tensor};

use super::Lowered;
use super::arrays::append_axes;
use crate::item::Item;
use crate::literal::Literal;

/// For each element of `x`, the position of the last equal key, or else the number of keys. NaNs are equal.
pub(super) fn position_in(b: &mut Builder, x: &Item, keys: &Literal) -> Lowered {
    let (order, found) = match (x.as_strings(), keys) {
        (Some([spans, text]), Literal::Strings(keys)) => {
            let (order, sorted) = distinct(keys.iter(), |a, b| a.cmp(b));
            let sorted = Literal::Strings(Strings::new(&[order.len()], sorted)?).item(b)?;
            let [keys, key_text] = sorted.as_strings().expect("they are strings");
            (order, b.add(Find, &[spans, text, keys, key_text])?)
        }
        (None, Literal::Numbers(keys)) => {
            let (x, element) = (x.tensor()?, keys.element());
            let is_nan = |it: &Scalar| it.to_f64().is_nan();
            let (order, sorted) = distinct(keys.scalars(), |a, b| {
                a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b)))
            });
            ensure!(
                b.ty(x).element == element,
                "the keys are {element}, but the input is {}",
                b.ty(x)
            );
            let table = b.constant(scalar::collect(element, &[order.len(), 1], sorted)?);
            let rows = append_axes(b, x, 1)?;
            (order, b.add(Search, &[table, rows])?)
        }
        _ => return Err(invalid!("the input and the keys must both be strings, or both numbers")),
    };
    let positions = [order, vec![keys.element_count() as i64]].concat();
    let positions = b.constant(Tensor::new(&[positions.len()], &positions)?);
    b.add(Gather { axis: 0 }, &[positions, found])
}

/// The keys in order and each once, with the last position that each had.
fn distinct<T>(
    keys: impl Iterator<Item = T>,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> (Vec<i64>, Vec<T>) {
    let mut entries: Vec<_> = (0..).zip(keys).collect();
    entries.sort_unstable_by(|a: &(i64, T), b| order(&a.1, &b.1).then(b.0.cmp(&a.0)));
    entries.dedup_by(|a, b| order(&a.1, &b.1).is_eq());
    entries.into_iter().unzip()
}

/// The elements of `table`, taken as a vector, at `positions`.
pub(super) fn picked(b: &mut Builder, table: &Literal, positions: ValueId) -> Lowered<Item> {
    table.item(b)?.map_numbers(|all| {
        let all = b.reshape(all, vec![Size::from(table.element_count())])?;
        b.add(Gather { axis: 0 }, &[all, positions])
    })
}

/// One vector with the elements of both.
pub(super) fn joined(first: &Literal, second: &Literal) -> Lowered<Literal> {
    let len = [first.element_count() + second.element_count()];
    match (first, second) {
        (Literal::Strings(a), Literal::Strings(b)) => {
            Ok(Literal::Strings(Strings::new(&len, a.iter().chain(b.iter()))?))
        }
        (Literal::Numbers(a), Literal::Numbers(b)) => Ok(Literal::Numbers(
            scalar::collect(a.element(), &len, a.scalars().chain(b.scalars()))?.into(),
        )),
        _ => Err(invalid!("the values and their default must both be strings, or both numbers")),
    }
}
