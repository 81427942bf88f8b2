//! The memory of one carried value.

use bayplan_graph::ops::Append;
use bayplan_graph::size::SizeValues;
use bayplan_memory::GrowingBytes;
use bayplan_tensor::shape::{Dims, byte_len, element_bytes};

use super::carried::Carried;
use super::device_rows::DeviceRows;
use super::on_gpu::{DeviceTensor, Keeps};
use crate::{ElementType, Error, ErrorKind, Result, Tensor, TensorView, TensorViewMut};

/// Addresses are reserved for this many rows, within the bounds below.
const RESERVED_ROWS: usize = 1 << 18;
const RESERVED_BYTES: [usize; 2] = [64 << 20, 1 << 30];

pub(super) struct Held {
    pub carried: Carried,
    element: ElementType,
    /// In the model's order. It is not known before the first run.
    pub shape: Option<Dims>,
    /// A cache that is updated in place, with its axis of slots first.
    rows: GrowingBytes,
    /// In place of `rows`, if a GPU updates the cache.
    pub on_device: Option<DeviceRows>,
    /// The shape of `rows` while a run may write an undo log at their end.
    logged_shape: Option<Dims>,
    /// Any other value, and the memory of the one before it, which the next run may write.
    whole: Option<Tensor>,
    spare: Option<Tensor>,
    pub bytes_copied: u64,
}

impl Held {
    pub fn new(carried: Carried, element: ElementType, on_device: Option<DeviceRows>) -> Self {
        Self {
            carried,
            element,
            shape: None,
            rows: GrowingBytes::default(),
            on_device,
            logged_shape: None,
            whole: None,
            spare: None,
            bytes_copied: 0,
        }
    }

    pub fn reset(&mut self) {
        self.on_device.iter_mut().for_each(DeviceRows::free);
        let empty = Self::new(self.carried, self.element, self.on_device.take());
        *self = Self { bytes_copied: self.bytes_copied, ..empty };
    }

    pub fn memory_bytes(&self) -> usize {
        let tensors = self.whole.iter().chain(&self.spare);
        let rows = self.on_device.as_ref().map_or(self.rows.len(), DeviceRows::capacity);
        rows + tensors.map(|it| it.view().as_bytes().len()).sum::<usize>()
    }

    /// The bytes that it takes once it has room for a value that is stored in this shape.
    pub fn memory_bytes_for(&self, stored: &[usize]) -> Result<usize> {
        let needed = byte_len(self.element, stored)?;
        Ok(match &self.on_device {
            Some(rows) => rows.capacity_for(needed, stored[0], self.carried.axis().is_some()),
            None => self.memory_bytes().max(needed),
        })
    }

    /// The length along the growing axis, if there is one.
    pub fn len(&self) -> Option<usize> {
        self.carried.axis().map(|axis| self.shape.map_or(0, |shape| shape[axis]))
    }

    /// The input and the memory for the output, of a run in which they have these shapes. The
    /// output's is that of the graph, and is missing if it depends on data. A cache on a GPU goes into
    /// `keeps`, and both views are empty.
    pub fn lend(
        &mut self,
        input: &[usize],
        output: Option<Dims>,
        keeps: &mut Keeps,
    ) -> Result<(TensorView<'_>, Option<TensorViewMut<'_>>)> {
        if let Some(output) = output.filter(|_| self.on_device.is_some()) {
            let (element, position) = (self.element, self.carried.output);
            keeps.insert(position, self.room_on_device(&output, self.value_bytes())?);
            let unwritten = TensorViewMut::from_bytes(element, &[0], &mut [])?;
            return Ok((TensorView::from_bytes(element, &[0], &[])?, Some(unwritten)));
        }
        if let Some((output, (_, in_place))) = output.zip(self.carried.in_place()) {
            let (element, len) = (self.element, self.room_for(&output)?.len());
            let rows = &mut self.rows[..len];
            if in_place.logged_tokens.is_some() {
                Append::clear_log(rows, &output);
                self.logged_shape = Some(output);
            }
            let unread = TensorView::from_bytes(element, &[0], &[])?;
            return Ok((unread, Some(TensorViewMut::from_bytes(element, &output, rows)?)));
        }
        if self.shape.is_none() {
            self.whole = Some(Tensor::zeros(self.element, input)?);
        }
        self.spare.take_if(|spare| Some(spare.shape()) != output.as_deref());
        let whole = self.whole.as_ref().expect("a value with a shape is held").view();
        Ok((whole, self.spare.as_mut().map(Tensor::view_mut)))
    }

    /// Takes the output of a run that succeeded, which is `fresh` unless its memory was lent.
    pub fn advance(&mut self, output: Option<Dims>, fresh: Option<Tensor>, sizes: &SizeValues) {
        if let Some((mut shape, (axis, in_place))) = output.zip(self.carried.in_place()) {
            (shape[0], self.logged_shape) = (sizes.get(in_place.append.len) as usize, None);
            shape[..=axis].rotate_left(1);
            self.on_device.iter_mut().for_each(|rows| rows.settle(true));
            self.shape = Some(shape);
            return;
        }
        let new = fresh.or(self.spare.take()).expect("the run gave every output");
        self.shape = Some(new.shape().iter().copied().collect());
        let old = self.whole.replace(new);
        self.bytes_copied += old.as_ref().map_or(0, |old| old.view().as_bytes().len() as u64);
        self.spare = old.filter(|old| Some(old.shape()) == self.shape.as_deref());
    }

    /// Restores the value after a run that failed.
    pub fn roll_back(&mut self, sizes: &SizeValues) {
        if let Some((shape, (_, in_place))) = self.logged_shape.take().zip(self.carried.in_place())
            && let Some(tokens) = in_place.logged_tokens
        {
            let len = shape.iter().product::<usize>() * element_bytes(self.element);
            in_place.append.undo(&mut self.rows[..len], &shape, sizes.get(tokens) as usize, sizes);
        }
        self.on_device.iter_mut().for_each(|rows| rows.settle(false));
        if self.shape.is_none() {
            // A first run relies on fresh memory being zeros.
            self.rows = GrowingBytes::default();
            self.on_device.iter_mut().for_each(DeviceRows::free);
        }
        self.trim();
    }

    pub fn get(&self) -> Result<Option<Tensor>> {
        let Some((shape, axis)) = self.shape.zip(self.axis_in_place()) else {
            return Ok(self.shape.and_then(|_| self.whole.clone()));
        };
        let (mut value, outer) = (Tensor::zeros(self.element, &shape)?, outer(&shape, axis));
        let mut fill =
            |rows: &[u8]| swap_axes(rows, value.view_mut().as_mut_bytes(), [shape[axis], outer]);
        match self.on_device.as_ref().and_then(|rows| rows.tensor.as_ref()) {
            Some(tensor) => tensor.read(self.value_bytes(), fill)?,
            None => fill(&self.rows),
        }
        Ok(Some(value))
    }

    pub fn set(&mut self, value: TensorView<'_>) -> Result<()> {
        let shape: Dims = value.shape().iter().copied().collect();
        if let Some(axis) = self.axis_in_place() {
            let mut stored = shape;
            stored[..=axis].rotate_right(1);
            let fill = |rows: &mut [u8]| {
                swap_axes(value.as_bytes(), rows, [outer(&shape, axis), shape[axis]])
            };
            if self.on_device.is_some() {
                let mut rows = Tensor::zeros(self.element, &stored)?;
                fill(rows.view_mut().as_mut_bytes());
                let outcome =
                    self.room_on_device(&stored, 0).and_then(|it| it.write(rows.view().as_bytes()));
                self.on_device.iter_mut().for_each(|rows| rows.settle(outcome.is_ok()));
                outcome?;
            } else {
                fill(self.room_for(&stored)?);
            }
        } else {
            self.whole = Some(Tensor::from_bytes(self.element, &shape, value.as_bytes())?);
        }
        self.shape = Some(shape);
        self.trim();
        Ok(())
    }

    /// Keeps at most `len` rows of the growing axis.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        let both = self.shape.zip(self.carried.axis());
        let Some((mut shape, axis)) = both.filter(|&(shape, axis)| len < shape[axis]) else {
            return Ok(());
        };
        shape[axis] = len;
        if let Some(old) = &self.whole {
            let mut new = Tensor::zeros(self.element, &shape)?;
            let (mut view, from) = (new.view_mut(), old.view().as_bytes());
            let (to, count) = (view.as_mut_bytes(), outer(&shape, axis).max(1));
            let (old_run, new_run) = (from.len() / count, to.len() / count);
            for run in 0..count {
                to[run * new_run..][..new_run].copy_from_slice(&from[run * old_run..][..new_run]);
            }
            self.bytes_copied += to.len() as u64;
            self.whole = Some(new);
        }
        self.shape = Some(shape);
        self.trim();
        Ok(())
    }

    /// Gives back the memory of rows past the value's last.
    fn trim(&mut self) {
        self.rows.truncate(self.value_bytes());
    }

    fn value_bytes(&self) -> usize {
        self.shape.map_or(0, |shape| shape.iter().product()) * element_bytes(self.element)
    }

    fn axis_in_place(&self) -> Option<usize> {
        self.carried.in_place().map(|(axis, _)| axis)
    }

    /// The tensor on the GPU, with room for the shape `stored` and with its first `kept` bytes.
    fn room_on_device(&mut self, stored: &[usize], kept: usize) -> Result<&DeviceTensor> {
        let bytes = [byte_len(self.element, stored)?, self.memory_bytes_for(stored)?];
        let rows = self.on_device.as_mut().expect("the cache is on a GPU");
        self.bytes_copied += rows.grow(bytes, kept)? as u64;
        Ok(rows.tensor.as_ref().expect("it has just grown"))
    }

    fn room_for(&mut self, stored: &[usize]) -> Result<&mut [u8]> {
        let (len, [least, most]) = (byte_len(self.element, stored)?, RESERVED_BYTES);
        let room = (len / stored[0].max(1)).saturating_mul(RESERVED_ROWS).clamp(least, most);
        let copied = self.rows.grow(len, room.max(len.saturating_mul(8)));
        self.bytes_copied += copied.map_err(|it| Error::new(ErrorKind::Resources, it))? as u64;
        Ok(&mut self.rows[..len])
    }
}

fn outer(shape: &[usize], axis: usize) -> usize {
    shape[..axis].iter().product()
}

/// Fills `to` with `[b, a]` blocks from the `[a, b]` at the start of `from`.
fn swap_axes(from: &[u8], to: &mut [u8], [a, b]: [usize; 2]) {
    if !to.is_empty() {
        let block = to.len() / (a * b);
        for (index, to) in to.chunks_exact_mut(block).enumerate() {
            to.copy_from_slice(&from[(index % a * b + index / a) * block..][..block]);
        }
    }
}
