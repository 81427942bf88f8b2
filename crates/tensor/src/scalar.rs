//! Elements of any type, one at a time.
//!
//! This is slow and plain. It lets reference code be written once for every element type.

use std::fmt;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use half::{bf16, f16};

use crate::{ElementType, Tensor, TensorError, TensorView, TensorViewMut};

/// One element, widened without loss. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

impl Scalar {
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value, rounded towards zero.
    #[inline(always)]
    pub fn to_int(self) -> i128 {
        // Inlined, it is also called on an integer's padding, which Valgrind reports.
        #[inline(never)]
        fn truncate(value: f64) -> i128 {
            value as i128
        }
        match self {
            Self::Int(value) => value,
            Self::Float(value) => truncate(value),
        }
    }

    #[inline(always)]
    pub fn is_true(self) -> bool {
        match self {
            Self::Int(value) => value != 0,
            Self::Float(value) => value != 0.0,
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

pub trait ReadScalars {
    /// The element at a row-major position.
    fn get(&self, index: usize) -> Scalar;
}

pub trait WriteScalars {
    /// Stores `value` as the element type: floats round, and integers wrap.
    fn set(&mut self, index: usize, value: Scalar);

    /// Stores `values` from the first element on.
    fn fill(&mut self, values: impl IntoIterator<Item = Scalar>) {
        for (index, value) in values.into_iter().enumerate() {
            self.set(index, value);
        }
    }
}

/// A tensor that holds `values`, in row-major order.
pub fn collect(
    element: ElementType,
    shape: &[usize],
    values: impl IntoIterator<Item = Scalar>,
) -> Result<Tensor, TensorError> {
    let mut tensor = Tensor::zeros(element, shape)?;
    tensor.view_mut().fill(values);
    Ok(tensor)
}

/// The element at `index` of little-endian `bytes`, which need no alignment.
#[inline(always)]
pub fn read(element: ElementType, bytes: &[u8], index: usize) -> Scalar {
    fn at<T: Pod>(bytes: &[u8], index: usize) -> T {
        pod_read_unaligned(&bytes[index * size_of::<T>()..][..size_of::<T>()])
    }
    match element {
        ElementType::F32 => Scalar::Float(at::<f32>(bytes, index).into()),
        ElementType::F64 => Scalar::Float(at(bytes, index)),
        ElementType::F16 => Scalar::Float(at::<f16>(bytes, index).into()),
        ElementType::BF16 => Scalar::Float(at::<bf16>(bytes, index).into()),
        ElementType::I8 => Scalar::Int(at::<i8>(bytes, index).into()),
        ElementType::I16 => Scalar::Int(at::<i16>(bytes, index).into()),
        ElementType::I32 => Scalar::Int(at::<i32>(bytes, index).into()),
        ElementType::I64 => Scalar::Int(at::<i64>(bytes, index).into()),
        ElementType::U8 => Scalar::Int(bytes[index].into()),
        ElementType::U16 => Scalar::Int(at::<u16>(bytes, index).into()),
        ElementType::U32 => Scalar::Int(at::<u32>(bytes, index).into()),
        ElementType::U64 => Scalar::Int(at::<u64>(bytes, index).into()),
        ElementType::Bool => (bytes[index] != 0).into(),
    }
}

/// An `f32` that rounds to 16 bits as `x` does. The crate `half` drops the last digits of an `f64`
/// first, and so takes what is just above a tie for one.
#[inline(always)]
pub fn round_to_odd(x: f64) -> f32 {
    let near = x as f32;
    let (is_inexact, is_beyond) =
        (f64::from(near) != x && !x.is_nan(), f64::from(near).abs() > x.abs());
    f32::from_bits((near.to_bits() - u32::from(is_beyond)) | u32::from(is_inexact))
}

impl ReadScalars for TensorView<'_> {
    #[inline(always)]
    fn get(&self, index: usize) -> Scalar {
        read(self.element, self.bytes, index)
    }
}

impl WriteScalars for TensorViewMut<'_> {
    #[inline(always)]
    fn set(&mut self, index: usize, value: Scalar) {
        fn put<T: Pod>(bytes: &mut [u8], index: usize, value: T) {
            bytes[index * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytes_of(&value));
        }
        let bytes = &mut *self.bytes;
        match self.element {
            ElementType::F32 => put(bytes, index, value.to_f64() as f32),
            ElementType::F64 => put(bytes, index, value.to_f64()),
            ElementType::F16 => put(bytes, index, f16::from_f32(round_to_odd(value.to_f64()))),
            ElementType::BF16 => put(bytes, index, bf16::from_f32(round_to_odd(value.to_f64()))),
            ElementType::I8 | ElementType::U8 => put(bytes, index, value.to_int() as u8),
            ElementType::I16 | ElementType::U16 => put(bytes, index, value.to_int() as u16),
            ElementType::I32 | ElementType::U32 => put(bytes, index, value.to_int() as u32),
            ElementType::I64 | ElementType::U64 => put(bytes, index, value.to_int() as u64),
            ElementType::Bool => put(bytes, index, u8::from(value.is_true())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_just_above_a_tie_rounds_up() {
        for (element, step) in [(ElementType::BF16, 1.0 / 128.0), (ElementType::F16, 1.0 / 1024.0)]
        {
            let tie = 1.0 + step / 2.0;
            let given =
                [tie, tie + f64::from(f32::EPSILON), tie + f64::EPSILON, -tie - f64::EPSILON];
            let rounded = collect(element, &[4], given.map(Scalar::Float)).unwrap();
            assert_eq!(rounded.view().to_f64_vec(), [1.0, 1.0 + step, 1.0 + step, -1.0 - step]);
        }
    }
}
