//! Shapes, their limits, and walks over strided memory.

use tinyvec::ArrayVec;

use crate::error::Cause;
use crate::{ElementType, TensorError};

/// The most axes that a tensor may have. A limit lets shapes live on the stack.
pub const MAX_RANK: usize = 12;

/// The most bytes that one tensor may have.
pub const MAX_BYTES: u64 = 1 << 40;

/// One item for each axis of a tensor.
pub type PerAxis<T> = ArrayVec<[T; MAX_RANK]>;

/// The length of each axis.
pub type Dims = PerAxis<usize>;

/// How many elements apart the neighbours along each axis are.
pub type Strides = PerAxis<isize>;

/// The bytes in one element.
pub const fn element_bytes(element: ElementType) -> usize {
    element.bytes()
}

/// The bytes that a tensor takes, if it is within the limits.
///
/// Empty axes count as 1 towards the limit, so no product of an accepted shape's axes overflows.
pub fn byte_len(element: ElementType, shape: &[usize]) -> Result<usize, TensorError> {
    if shape.len() > MAX_RANK {
        return Err(Cause::Rank(shape.len()).into());
    }
    let extent = shape.iter().try_fold(element.bytes(), |bytes, &n| bytes.checked_mul(n.max(1)));
    match extent {
        Some(bytes) if bytes as u64 <= MAX_BYTES => Ok(if shape.contains(&0) { 0 } else { bytes }),
        _ => Err(Cause::TooLarge(element, shape.to_vec()).into()),
    }
}

/// The strides of a row-major tensor.
pub fn strides(shape: &[usize]) -> Strides {
    broadcast_strides(shape, shape)
}

/// The strides that read a row-major tensor of shape `from` as if it were broadcast to `to`.
pub fn broadcast_strides(from: &[usize], to: &[usize]) -> Strides {
    let mut strides: Strides = to.iter().map(|_| 0).collect();
    let mut step = 1;
    for ((stride, &wide), &own) in strides.iter_mut().zip(to).rev().zip(from.iter().rev()) {
        *stride = if own == wide { step } else { 0 };
        step *= own as isize;
    }
    strides
}

/// Picks one item for each of `axes`.
pub fn permute<T: Copy + Default>(items: &[T], axes: &[usize]) -> PerAxis<T> {
    axes.iter().map(|&axis| items[axis]).collect()
}

/// The index along each axis of the element at row-major position `flat`.
pub fn unravel(mut flat: usize, shape: &[usize]) -> Dims {
    let mut index: Dims = shape.iter().map(|_| 0).collect();
    for (index, &len) in index.iter_mut().zip(shape).rev() {
        *index = flat % len;
        flat /= len;
    }
    index
}

/// The offset of every element of a strided tensor, in row-major order.
#[derive(Clone, Debug)]
pub struct Offsets {
    shape: Dims,
    strides: Strides,
    index: Dims,
    offset: isize,
    remaining: usize,
}

impl Offsets {
    pub fn new(shape: &[usize], strides: &[isize], start: usize) -> Self {
        Self {
            shape: shape.iter().copied().collect(),
            strides: strides.iter().copied().collect(),
            index: shape.iter().map(|_| 0).collect(),
            offset: start as isize,
            remaining: shape.iter().product(),
        }
    }

    /// Walks a row-major tensor of shape `from` as if it were broadcast to `to`.
    pub fn broadcast(from: &[usize], to: &[usize]) -> Self {
        Self::new(to, &broadcast_strides(from, to), 0)
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset as usize;
        for axis in (0..self.shape.len()).rev() {
            if self.index[axis] + 1 < self.shape[axis] {
                self.index[axis] += 1;
                self.offset += self.strides[axis];
                break;
            }
            self.offset -= self.strides[axis] * self.index[axis] as isize;
            self.index[axis] = 0;
        }
        Some(current)
    }
}
