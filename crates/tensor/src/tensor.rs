//! Tensors that own their memory.

use std::fmt;
use std::ops::Range;
use std::sync::Weak;

use crate::error::Cause;
use crate::shape::{Dims, byte_len, check_byte_count};
use crate::spares::Shelf;
use crate::{Element, ElementType, Number, TensorError, TensorView, TensorViewMut};

const CACHE_LINE: usize = 64;

/// A row-major tensor that owns its memory. Two tensors are equal when their bits are.
pub struct Tensor {
    element: ElementType,
    shape: Dims,
    storage: Box<[u8]>,
    /// The part of `storage` in use, which starts on a cache line.
    range: Range<usize>,
    /// Where `storage` goes afterwards.
    shelf: Weak<Shelf>,
}

impl Tensor {
    /// Copies `values` into a tensor. Fails unless `shape` has that many elements.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self, TensorError> {
        Self::from_bytes(T::TYPE, shape, TensorView::new(shape, values)?.bytes)
    }

    /// Copies little-endian `bytes`, which need no alignment, into a tensor.
    pub fn from_bytes(
        element: ElementType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<Self, TensorError> {
        check_byte_count(element, shape, bytes.len())?;
        let mut tensor = Self::zeros(element, shape)?;
        tensor.view_mut().bytes.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A tensor of zeros.
    pub fn zeros(element: ElementType, shape: &[usize]) -> Result<Self, TensorError> {
        let len = byte_len(element, shape)?;
        let storage = bytemuck::try_zeroed_slice_box::<u8>(Self::storage_bytes(len))
            .map_err(|()| Cause::OutOfMemory(len))?;
        Ok(Self::in_storage(element, shape, storage))
    }

    pub(crate) fn storage_bytes(len: usize) -> usize {
        len + CACHE_LINE - 1
    }

    pub(crate) fn in_storage(element: ElementType, shape: &[usize], storage: Box<[u8]>) -> Self {
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let range = start..start + storage.len() - Self::storage_bytes(0);
        Self { element, shape: shape.iter().copied().collect(), storage, range, shelf: Weak::new() }
    }

    pub(crate) fn returning_to(mut self, shelf: Weak<Shelf>) -> Self {
        self.shelf = shelf;
        self
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Lends the tensor for reading, as an input.
    pub fn view(&self) -> TensorView<'_> {
        let bytes = &self.storage[self.range.clone()];
        TensorView { element: self.element, shape: self.shape, bytes }
    }

    /// Lends the tensor for writing, as an output.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        let bytes = &mut self.storage[self.range.clone()];
        TensorViewMut { element: self.element, shape: self.shape, bytes }
    }

    /// The elements. Fails unless `T` is the element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        self.view().as_slice()
    }

    /// The elements. Fails unless `T` is the element type.
    pub fn as_mut_slice<T: Number>(&mut self) -> Result<&mut [T], TensorError> {
        self.view_mut().into_slice()
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Some(shelf) = self.shelf.upgrade() {
            shelf.offer(std::mem::take(&mut self.storage));
        }
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        Self::from_bytes(self.element, &self.shape, self.view().bytes).expect("out of memory")
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.element == other.element
            && self.shape == other.shape
            && self.view().bytes == other.view().bytes
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
