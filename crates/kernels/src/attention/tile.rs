//! A strided matrix times a panel of sixteen columns.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Matrix;
use crate::vector::{WIDE, Wide, lanes, splat};

/// A row of a panel.
pub(super) type Lanes = [f32; WIDE];

/// The least rows whose sums keep the processor busy.
const SHORT: usize = 4;

/// Calls `finish` with each row of `output` and the same row of `matrix * panel`.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    matrix: Matrix<'_, f32>,
    panel: &[Lanes],
    output: &mut [Lanes],
    mut finish: impl FnMut(&mut Lanes, Wide<S>),
) {
    let mut done = 0;
    while done < output.len() {
        let (matrix, rest) = (matrix.from(done, 0), &mut output[done..]);
        done += match rest.len() {
            12.. if lanes(simd) == WIDE => tile::<S, 12>(simd, matrix, panel, rest, &mut finish),
            6 | 9.. => tile::<S, 6>(simd, matrix, panel, rest, &mut finish),
            _ => tile::<S, SHORT>(simd, matrix, panel, rest, &mut finish),
        };
    }
}

/// Does the first `ROWS` rows, and returns that number.
#[inline(always)]
fn tile<S: Simd, const ROWS: usize>(
    simd: S,
    matrix: Matrix<'_, f32>,
    panel: &[Lanes],
    output: &mut [Lanes],
    finish: &mut impl FnMut(&mut Lanes, Wide<S>),
) -> usize {
    let [down, across] = matrix.strides;
    let last = if ROWS == SHORT { output.len().min(ROWS) } else { ROWS } - 1;
    assert!(panel.is_empty() || last * down + (panel.len() - 1) * across < matrix.data.len());
    // Rows past the end repeat the last, and are dropped.
    let rows: [*const f32; ROWS] =
        std::array::from_fn(|row| matrix.data.as_ptr().wrapping_add(row.min(last) * down));
    let (mut sums, mut at) = ([splat(simd, 0.0); ROWS], 0);
    let (fours, rest) = panel.as_chunks::<4>();
    macro_rules! add_products {
        ($lines:expr) => {
            for &line in $lines {
                let line = Wide::load_array(simd, line);
                for (sum, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: the assertion covers the last element of the last row.
                    *sum = line.mul_add(unsafe { *row.add(at) }, *sum);
                }
                at += across;
            }
        };
    }
    for four in fours {
        add_products!(four);
    }
    add_products!(rest);
    for (row, sum) in sums.into_iter().enumerate() {
        if let Some(row) = output.get_mut(row) {
            finish(row, sum);
        }
    }
    ROWS
}
