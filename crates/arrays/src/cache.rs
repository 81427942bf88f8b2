//! Reads boxes of a chunked array, and keeps the chunks that were last used.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;

use bayplan_tensor::Tensor;
use bayplan_tensor::shape::{self, Dims, element_bytes};

use crate::Array;
use crate::boxes::{self, chunk_box, chunks_in, intersection, shape_of};

/// What keeping a chunk takes beside its elements.
const ENTRY_BYTES: usize = 512;

/// Chunks of one array.
#[derive(Debug, Default)]
pub struct ChunkCache {
    capacity: usize,
    bytes: usize,
    /// Each with the time of its last use.
    chunks: HashMap<Dims, (u64, Tensor)>,
    by_last_use: BTreeMap<u64, Dims>,
    clock: u64,
}

impl ChunkCache {
    /// It always keeps the chunk in use, even where that is larger than `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// The bytes that hold all chunks under any box of this shape.
    pub fn bytes_under(array: &dyn Array, lengths: &[usize]) -> usize {
        let Some(chunk) = array.chunk_shape() else { return 0 };
        let (mut count, mut elements) = (1_usize, 1_usize);
        for ((&len, &chunk), &whole) in lengths.iter().zip(chunk).zip(array.shape()) {
            let touched = (len.saturating_sub(1).div_ceil(chunk) + 1).min(whole.div_ceil(chunk));
            count = count.saturating_mul(touched);
            elements = elements.saturating_mul((touched * chunk).min(whole));
        }
        let bytes = elements.saturating_mul(element_bytes(array.element_type()));
        bytes.saturating_add(count.saturating_mul(ENTRY_BYTES))
    }

    /// Fills `bytes` with `part` of `array`, row-major.
    pub fn read(
        &mut self,
        array: &dyn Array,
        part: &[Range<usize>],
        bytes: &mut [u8],
    ) -> io::Result<()> {
        let Some(chunk) = array.chunk_shape() else { return array.read(part, bytes) };
        let (whole, width) = (shape::whole(array.shape()), element_bytes(array.element_type()));
        // Those that are here come first, or loading the others could push them out.
        let (kept, missing): (Vec<_>, Vec<_>) =
            chunks_in(part, chunk).partition(|index| self.chunks.contains_key(index));
        for index in kept.into_iter().chain(missing) {
            let held = intersection(&chunk_box(&index, chunk), &whole);
            let values = self.chunk(array, index, &held)?.view();
            boxes::copy(
                &intersection(&held, part),
                width,
                (values.as_bytes(), &held),
                (bytes, part),
            );
        }
        Ok(())
    }

    fn chunk(
        &mut self,
        array: &dyn Array,
        index: Dims,
        held: &[Range<usize>],
    ) -> io::Result<&Tensor> {
        let values = match self.chunks.remove(&index) {
            Some((last_use, values)) => {
                self.by_last_use.remove(&last_use);
                values
            }
            None => {
                let element = array.element_type();
                let bytes = boxes::volume(held) * element_bytes(element) + ENTRY_BYTES;
                self.make_room(bytes);
                let mut values =
                    Tensor::zeros(element, &shape_of(held)).map_err(io::Error::other)?;
                array.read(held, values.view_mut().as_mut_bytes())?;
                self.bytes += bytes;
                values
            }
        };
        self.clock += 1;
        self.by_last_use.insert(self.clock, index);
        Ok(&self.chunks.entry(index).or_insert((self.clock, values)).1)
    }

    fn make_room(&mut self, bytes: usize) {
        while self.bytes + bytes > self.capacity
            && let Some((_, oldest)) = self.by_last_use.pop_first()
            && let Some((_, values)) = self.chunks.remove(&oldest)
        {
            self.bytes -= values.view().as_bytes().len() + ENTRY_BYTES;
        }
    }
}
