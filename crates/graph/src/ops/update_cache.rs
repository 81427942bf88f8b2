//! UpdateCache: a copy of a cache, with the rows of some new tokens written into it.

use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{around, has_axis, has_element, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, Size, TensorType, ensure, invalid};

/// The operands are the past, the new rows and, optionally, the `i64` slot at which the new rows of
/// each batch entry start. Without that they follow the past. Rows wrap around at the end, and slots
/// that get neither an old nor a new row are zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UpdateCache {
    /// The axis of slots. If there are starts, the batch is axis 0.
    pub axis: usize,
    /// The slots in the result.
    pub len: Size,
    /// Whether an entry ends with its new rows. The slots after them are then unused: a copy has
    /// zeros there, and an update in place leaves them as they were.
    pub ends_with_new_rows: bool,
    /// Whether the result is state that may grow in place, and so must keep its element type.
    pub is_carried: bool,
}

impl UpdateCache {
    pub fn write(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (runs, len, _) = around(output.shape(), self.axis);
        let (past, new) = (inputs[0].as_bytes(), inputs[1].as_bytes());
        let (past_run, new_run) = (past.len() / runs, new.len() / runs);
        let (runs_per_entry, output) = (runs / output.shape()[0].max(1), output.as_mut_bytes());
        let row_bytes = output.len() / (runs * len);
        for (run, slots) in output.chunks_exact_mut(len * row_bytes).enumerate() {
            let start = match inputs.get(2) {
                Some(&starts) => start_of(starts, run / runs_per_entry, len)? * row_bytes,
                None => past_run,
            };
            let kept = if self.ends_with_new_rows { past_run.min(start) } else { past_run };
            slots[..kept].copy_from_slice(&past[run * past_run..][..kept]);
            slots[kept..].fill(0);
            let rows = &new[run * new_run..][..new_run];
            let (first, wrapped) = rows.split_at(new_run.min(slots.len() - start));
            slots[start..][..first.len()].copy_from_slice(first);
            slots[..wrapped.len()].copy_from_slice(wrapped);
        }
        Ok(())
    }
}

/// The slot at which the new rows of batch entry `entry` start, in a cache of `len` slots.
pub fn start_of(starts: TensorView<'_>, entry: usize, len: usize) -> Result<usize, Invalid> {
    let start = starts.as_slice::<i64>()?[entry];
    let slot = usize::try_from(start).ok().filter(|&slot| slot <= len);
    slot.ok_or_else(|| invalid!("new rows cannot start at {start} in a cache of length {len}"))
}

impl Operator for UpdateCache {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
        visit("len", &mut self.len);
        visit("ends_with_new_rows", &mut self.ends_with_new_rows);
        visit("is_carried", &mut self.is_carried);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let (&[past, new] | &[past, new, _]) = inputs else {
            return Err(invalid!("expected 2 or 3 operands, found {}", inputs.len()));
        };
        same_element(&[past, new])?;
        has_axis(past, self.axis)?;
        ensure!(past.rank() == new.rank(), "{past} and {new} must have the same rank");
        let mut shape = past.shape.clone();
        for (axis, (len, &other)) in shape.iter_mut().zip(&new.shape).enumerate() {
            if axis == self.axis {
                for part in [*len, other] {
                    cx.require("the length of the cache", self.len, Relation::AtLeast, part)?;
                }
                *len = self.len;
            } else {
                cx.require(
                    "the lengths of a cache and its new rows",
                    *len,
                    Relation::Equal,
                    other,
                )?;
                // A fixed length sorts first, and says more than a free one.
                *len = other.min(*len);
            }
        }
        if let Some(starts) = inputs.get(2) {
            has_element(starts, ElementType::I64)?;
            ensure!(self.axis > 0, "the axis of slots cannot be the batch axis");
            cx.require_equal(
                "the lengths of the starts and the batch",
                &starts.shape,
                &shape[..1],
            )?;
        }
        Ok(past.with_shape(shape))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        self.write(inputs, output)
    }
}
