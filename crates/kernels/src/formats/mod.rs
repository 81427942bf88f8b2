//! The narrow formats in which a product can read its weights. Each file is one kind of code.
//!
//! Packed codes come in *steps*. A step has one 32-bit word for each column of a panel, and so as
//! many rows as a word has codes. A format only says how to make a vector of floats from a step.

mod brain_float;
mod half;
mod integers;
mod tables;

pub use brain_float::BF16;
use fearless_simd::prelude::*;
pub use half::F16;
pub use integers::{I4, I8, U2, U4, U8};
pub use tables::{FP4, NF4};

use crate::vector::{Native, lanes};

pub(crate) trait Code: Sync + 'static {
    const BITS: usize;

    /// Present for integers, which alone have zero points. They are raised by this when they are
    /// packed, so that none is negative. Row `r` of a step is in byte `r % 4` of its word, so that a
    /// shift and a mask give four neighbouring rows as bytes.
    const RAISED_BY: Option<u32> = None;

    /// The rows of a step.
    const PER_WORD: usize = 32 / Self::BITS;

    /// Puts a step into the form that `decode` reads. It comes with each column's codes in that
    /// column's word, from the low bits up.
    fn arrange(_step: &mut [u32]) {}

    /// The code of a number that the format holds exactly. Only 16-bit floats are made from `f32`.
    fn encode(_value: f32) -> u32 {
        unreachable!("the codes of this format come from the model")
    }

    /// The first or the second `half` of one `row` of a step. The zero point is a whole number.
    fn decode<S: Simd>(
        simd: S,
        step: &[u32],
        row: usize,
        half: usize,
        zero_point: f32,
    ) -> Native<S>;
}

/// The words of the first or the second half of a step's columns.
#[inline(always)]
fn words<S: Simd>(simd: S, step: &[u32], half: usize) -> S::u32s {
    S::u32s::from_slice(simd, &step[half * lanes(simd)..][..lanes(simd)])
}
