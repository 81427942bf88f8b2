//! The operators that put rows of the last axis in dictionary order, or find them in it.

use std::cmp::Ordering;

use bayplan_tensor::scalar::{ReadScalars, Scalar};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_axis, lengths, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType};

/// The indices of the first `len` rows in sorted order: `[.., rows, width]` gives `[.., len]`.
///
/// Equal rows keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ArgSort {
    pub len: Size,
    pub descending: bool,
}

impl Operator for ArgSort {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("len", &mut self.len);
        visit("descending", &mut self.descending);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x] = exactly(inputs)?;
        has_axis(x, 1)?;
        let (batch, matrix) = x.shape.split_at(x.rank() - 2);
        cx.require_lengths(&[self.len])?;
        cx.require("the length of the sorted axis", matrix[0], Relation::AtLeast, self.len)?;
        Ok(TensorType { element: ElementType::I64, shape: [batch, &[self.len]].concat() })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, len) = (&inputs[0], sizes.get(self.len) as usize);
        let &[rows, width] = x.shape().last_chunk().expect("the type rule asks for two axes");
        for (matrix, best) in output.into_slice::<i64>()?.chunks_exact_mut(len).enumerate() {
            let row = |index: i64| (x, matrix * rows + index as usize);
            keep_first(best, rows, |a, b| {
                let order = compare_rows(row(a), row(b), width);
                (if self.descending { order.reverse() } else { order }).then(a.cmp(&b))
            });
        }
        Ok(())
    }
}

/// Fills `best` with the first of the indices below `count`, in order.
fn keep_first(best: &mut [i64], count: usize, order: impl Fn(i64, i64) -> Ordering) {
    best.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
    if best.len() < count {
        // A list in reverse order is a heap, with the index that goes out next on top.
        best.sort_unstable_by(|&a, &b| order(b, a));
        for index in best.len() as i64..count as i64 {
            if order(index, best[0]).is_lt() {
                replace_top(best, index, &order);
            }
        }
    }
    best.sort_unstable_by(|&a, &b| order(a, b));
}

fn replace_top(heap: &mut [i64], new: i64, order: impl Fn(i64, i64) -> Ordering) {
    let mut hole = 0;
    loop {
        let children = 2 * hole + 1..heap.len().min(2 * hole + 3);
        let greater = children.max_by(|&a, &b| order(heap[a], heap[b]));
        let Some(child) = greater.filter(|&child| order(heap[child], new).is_gt()) else { break };
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = new;
}

/// For each row of the second operand, the index of an equal row of the first, which is a sorted
/// matrix. A row that is not there gets the number of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Search;

impl Operator for Search {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [table, keys] = exactly(inputs)?;
        same_element(inputs)?;
        has_axis(keys, 0)?;
        let ([_, width], (batch, key)) = (lengths(table)?, keys.shape.split_at(keys.rank() - 1));
        cx.require_equal("the widths of a table and of its keys", &[width], key)?;
        Ok(TensorType { element: ElementType::I64, shape: batch.to_vec() })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (table, keys) = (&inputs[0], &inputs[1]);
        let (rows, width) = (table.shape()[0], table.shape()[1]);
        for (key, found) in output.into_slice::<i64>()?.iter_mut().enumerate() {
            let mut left = 0..rows;
            *found = loop {
                if left.is_empty() {
                    break rows as i64;
                }
                let middle = left.start.midpoint(left.end);
                match compare_rows((table, middle), (keys, key), width) {
                    Ordering::Less => left.start = middle + 1,
                    Ordering::Equal => break middle as i64,
                    Ordering::Greater => left.end = middle,
                }
            };
        }
        Ok(())
    }
}

/// A tensor, and the index of one of its rows.
type Row<'a> = (&'a TensorView<'a>, usize);

fn compare_rows((a, row_a): Row<'_>, (b, row_b): Row<'_>, width: usize) -> Ordering {
    (0..width)
        .map(|column| total_order(a.get(row_a * width + column), b.get(row_b * width + column)))
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// The order of numbers, with NaN greater than all.
#[inline(always)]
pub(super) fn total_order(a: Scalar, b: Scalar) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}
