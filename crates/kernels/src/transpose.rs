//! Transposes a matrix of 32-bit words.

use fearless_simd::prelude::*;
use fearless_simd::u32x4;

use crate::Isa;
use crate::isa::vectorize;
use crate::product::Unaligned;

/// The side of the squares that are transposed in registers.
const SIDE: usize = 4;

/// Rows of the output that are written together: a cache line of each row of the input.
const BAND: usize = 16;

/// `output[row * output_stride + column] = input[column * input_stride + row]`.
pub(crate) fn transpose(
    isa: Isa,
    [rows, columns]: [usize; 2],
    (input, input_stride): (&[Unaligned], usize),
    (output, output_stride): (&mut [Unaligned], usize),
) {
    let (square_rows, square_columns) = (rows - rows % SIDE, columns - columns % SIDE);
    vectorize!(isa, |simd| {
        for band in (0..square_rows).step_by(BAND) {
            let band = band..square_rows.min(band + BAND);
            for column in (0..square_columns).step_by(SIDE) {
                let line = |index: usize| {
                    input[(column + index) * input_stride..][band.clone()].as_chunks().0
                };
                let lines = [line(0), line(1), line(2), line(3)];
                for (index, row) in band.clone().step_by(SIDE).enumerate() {
                    let square = transpose_square(simd, lines.map(|line| line[index]));
                    for (row, words) in (row..).zip(square) {
                        output[row * output_stride + column..][..SIDE].copy_from_slice(&words);
                    }
                }
            }
        }
    });
    for column in square_columns..columns {
        let line = &input[column * input_stride..][..square_rows];
        output.chunks_mut(output_stride).zip(line).for_each(|(row, word)| row[column] = *word);
    }
    for row in square_rows..rows {
        for column in 0..columns {
            output[row * output_stride + column] = input[column * input_stride + row];
        }
    }
}

#[inline(always)]
fn transpose_square<S: Simd>(
    simd: S,
    square: [[Unaligned; SIDE]; SIDE],
) -> [[Unaligned; SIDE]; SIDE] {
    let [a, b, c, d]: [[u32; SIDE]; SIDE] = bytemuck::cast(square);
    let (ac_low, ac_high) = u32x4::load_array(simd, a).interleave(u32x4::load_array(simd, c));
    let (bd_low, bd_high) = u32x4::load_array(simd, b).interleave(u32x4::load_array(simd, d));
    let ((first, second), (third, fourth)) =
        (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
    bytemuck::cast([*first, *second, *third, *fourth])
}
