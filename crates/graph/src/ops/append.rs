//! Append: writes new rows into a cache that the output's memory already holds.
//!
//! The cache is stored with its slots as the first axis, so that it grows at the end. Where each
//! batch entry has its own start, new rows can replace old ones. The output then ends with an *undo
//! log*, from which a failed run is taken back: the replaced rows, and then a header with the starts.

use bayplan_tensor::{TensorView, TensorViewMut};

use super::update_cache::start_of;
use super::{Operator, Typing, Visitor};
use crate::size::{SizeValues, Sizes};
use crate::{Invalid, Size, TensorType, ensure, invalid};

/// The header has one more than each entry's start, or 0 if the entry is not written yet.
type HeaderWord = [u8; size_of::<usize>()];

/// An entry has at least one byte in each row, so this many rows have room for the header.
const HEADER_ROWS: usize = size_of::<HeaderWord>();

/// The operands are the new rows, with their tokens as the first axis, and optionally the starts, as
/// for [`UpdateCache`](super::UpdateCache). The batch is then axis 1.
///
/// Only [`append_in_place`](crate::passes::append_in_place) makes it, for a back end that computes
/// outputs in the caller's memory, on the host or on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Append {
    /// The slots before this run.
    pub past: Size,
    /// The slots after it.
    pub len: Size,
    /// The rows of the result: at least `len`, and those of any undo log.
    pub stored_rows: Size,
}

impl Append {
    /// The rows at which the undo log's replaced rows and its header begin.
    pub fn log_starts(&self, tokens: usize, sizes: &SizeValues) -> [usize; 2] {
        let header = sizes.get(self.stored_rows) as usize - HEADER_ROWS;
        [header - tokens.min(sizes.get(self.past) as usize), header]
    }

    /// The rows that the undo log takes, when so many tokens are written over `past` slots.
    pub(crate) fn log_rows(sizes: &mut Sizes, past: Size, tokens: Size) -> Size {
        let replaced = sizes.min(past, tokens);
        sizes.add(replaced, HEADER_ROWS.into())
    }

    pub fn write(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (rows, tokens) = (inputs[0].as_bytes(), inputs[0].shape()[0]);
        let Some(&starts) = inputs.get(1) else {
            let all = output.as_mut_bytes();
            let kept = all.len() - rows.len();
            all[kept..].copy_from_slice(rows);
            return Ok(());
        };
        let [past, len] = [self.past, self.len].map(|size| sizes.get(size) as usize);
        let shape = [output.shape()[0], output.shape()[1]];
        let stored = Stored::split(output.as_mut_bytes(), shape, past, tokens);
        stored.slots[past * stored.row_bytes..len * stored.row_bytes].fill(0);
        for entry in 0..shape[1] {
            let start = start_of(starts, entry, len)?;
            // A run that is tried again must keep the rows that its first try saved.
            let is_saved = stored.header[entry] != HeaderWord::default();
            for token in 0..tokens {
                let slot = (start + token) % len;
                let (from, to) = (stored.part(token, entry), stored.part(slot, entry));
                if slot < past && !is_saved {
                    stored.replaced[from.clone()].copy_from_slice(&stored.slots[to.clone()]);
                }
                stored.slots[to].copy_from_slice(&rows[from]);
            }
            stored.header[entry] = (start + 1).to_ne_bytes();
        }
        Ok(())
    }

    /// Empties the undo log before a run. `stored` is the output's memory, and has `shape`.
    pub fn clear_log(stored: &mut [u8], shape: &[usize]) {
        if !stored.is_empty() {
            Stored::split(stored, [shape[0], shape[1]], 0, 0).header.fill(HeaderWord::default());
        }
    }

    /// Puts back the rows that a failed run has replaced with `tokens` new ones, if it got so far.
    pub fn undo(&self, stored: &mut [u8], shape: &[usize], tokens: usize, sizes: &SizeValues) {
        if stored.is_empty() {
            return;
        }
        let past = sizes.get(self.past) as usize;
        let stored = Stored::split(stored, [shape[0], shape[1]], past, tokens);
        for entry in 0..shape[1] {
            let word = usize::from_ne_bytes(std::mem::take(&mut stored.header[entry]));
            let Some(start) = word.checked_sub(1) else { continue };
            for token in 0..tokens {
                let slot = (start + token) % sizes.get(self.len) as usize;
                if slot < past {
                    let (from, to) = (stored.part(token, entry), stored.part(slot, entry));
                    stored.slots[to].copy_from_slice(&stored.replaced[from]);
                }
            }
        }
    }
}

/// The parts of an output that has an undo log.
struct Stored<'a> {
    slots: &'a mut [u8],
    replaced: &'a mut [u8],
    header: &'a mut [HeaderWord],
    row_bytes: usize,
    /// The bytes of one batch entry in a row.
    entry_bytes: usize,
}

impl<'a> Stored<'a> {
    fn split(all: &'a mut [u8], [rows, batch]: [usize; 2], past: usize, tokens: usize) -> Self {
        let row_bytes = all.len() / rows;
        let (rest, header) = all.split_at_mut((rows - HEADER_ROWS) * row_bytes);
        let (slots, replaced) = rest.split_at_mut(rest.len() - past.min(tokens) * row_bytes);
        let header = &mut header.as_chunks_mut().0[..batch];
        Self { slots, replaced, header, row_bytes, entry_bytes: row_bytes / batch }
    }

    /// The bytes of `entry` in row number `row`.
    fn part(&self, row: usize, entry: usize) -> std::ops::Range<usize> {
        let start = row * self.row_bytes + entry * self.entry_bytes;
        start..start + self.entry_bytes
    }
}

impl Operator for Append {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("past", &mut self.past);
        visit("len", &mut self.len);
        visit("stored_rows", &mut self.stored_rows);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let (&[rows] | &[rows, _]) = inputs else {
            return Err(invalid!("expected 1 or 2 operands, found {}", inputs.len()));
        };
        ensure!(rows.rank() >= inputs.len(), "the new rows {rows} have too few axes");
        Ok(rows.with_shape([&[self.stored_rows], &rows.shape[1..]].concat()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        self.write(inputs, output, sizes)
    }
}
