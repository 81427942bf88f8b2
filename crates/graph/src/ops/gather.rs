//! Gather: picks slices along one axis by index. Negative indices count from the end.

use bayplan_tensor::scalar::{ReadScalars, Scalar};
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{TensorView, TensorViewMut};

use super::typing::{around, exactly, has_axis, integers};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gather {
    pub axis: usize,
}

impl Operator for Gather {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("axis", &mut self.axis);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [data, indices] = exactly(inputs)?;
        has_axis(data, self.axis)?;
        integers(indices)?;
        let (before, after) = (&data.shape[..self.axis], &data.shape[self.axis + 1..]);
        Ok(data.with_shape([before, &indices.shape, after].concat()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (data, indices) = (inputs[0], inputs[1]);
        let (_, len, inner) = around(data.shape(), self.axis);
        let (from, to) = (data.as_bytes(), output.as_mut_bytes());
        // A width that is known here makes each copy one move instead of a call.
        match inner * element_bytes(data.element_type()) {
            4 => copy_slices(from, len, 4, indices, to),
            8 => copy_slices(from, len, 8, indices, to),
            width => copy_slices(from, len, width, indices, to),
        }
    }
}

/// `from` is made of blocks of `len` slices, and `to` of blocks with a slice for each index.
#[inline(always)]
fn copy_slices(
    from: &[u8],
    len: usize,
    width: usize,
    indices: TensorView<'_>,
    to: &mut [u8],
) -> Result<(), Invalid> {
    for (block, slices) in to.chunks_exact_mut(indices.len() * width).enumerate() {
        for (position, slice) in slices.chunks_exact_mut(width).enumerate() {
            let picked = block * len + resolve_index(indices.get(position), len)?;
            slice.copy_from_slice(&from[picked * width..][..width]);
        }
    }
    Ok(())
}

/// Counts an index from the front of an axis.
#[inline(always)]
pub fn resolve_index(index: Scalar, len: usize) -> Result<usize, Invalid> {
    let (index, end) = (index.to_int(), len as i128);
    ensure!(
        (-end..end).contains(&index),
        "index {index} is out of range for an axis of length {len}"
    );
    Ok((if index < 0 { index + end } else { index }) as usize)
}
