//! Products of `f32` with weights of 2, 4 or 8 bits, which are read as they are stored.
//!
//! Codes are taken a *word* of 32 bits at a time. A word never spans two blocks.

mod few_rows;
mod many_rows;

use std::ops::Range;

use crate::Cpu;

#[derive(Clone, Copy, Debug)]
pub enum ZeroPoints<'a> {
    /// The code halfway up the range.
    Middle,
    /// Each column's start in a new byte.
    Packed(&'a [u8]),
    Floats(&'a [f32]),
}

/// How a matrix is stored: column by column, in blocks that each have a scale and a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// 2, 4 or 8. Codes fill their bytes from the low bits up.
    pub bits: usize,
    /// A power of two, and at least 16.
    pub block_size: usize,
    pub depth: usize,
    pub columns: usize,
}

impl Format {
    /// What a product with so many rows needs.
    pub fn scratch_bytes(self, cpu: &Cpu, rows: usize) -> usize {
        let floats = match few_rows::suits(self, rows) {
            true => rows * few_rows::row_len(self, cpu.isa.lanes()),
            false => many_rows::band_rows(rows) * self.depth,
        };
        floats * size_of::<f32>()
    }

    fn codes_per_word(self) -> usize {
        32 / self.bits
    }

    fn words_per_block(self) -> usize {
        self.block_size / self.codes_per_word()
    }

    fn blocks(self) -> usize {
        self.depth.div_ceil(self.block_size)
    }

    /// How many of a column's words hold weights.
    fn words(self) -> usize {
        self.depth.div_ceil(self.codes_per_word())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PackedWeights<'a> {
    pub format: Format,
    pub codes: &'a [u8],
    pub scales: &'a [f32],
    pub zeros: ZeroPoints<'a>,
}

impl PackedWeights<'_> {
    /// Sets `output` to the row-major `lhs` times these weights.
    pub fn multiply(&self, cpu: &Cpu, lhs: &[f32], scratch: &mut [u8], output: &mut [f32]) {
        if self.format.depth == 0 || output.is_empty() {
            return output.fill(0.0);
        }
        let rows = output.len() / self.format.columns;
        let scratch =
            bytemuck::cast_slice_mut(&mut scratch[..self.format.scratch_bytes(cpu, rows)]);
        if few_rows::suits(self.format, rows) {
            few_rows::multiply(cpu, self, lhs, scratch, output);
        } else {
            many_rows::multiply(cpu, self, lhs, scratch, output);
        }
    }

    /// The zero point of one block, where each column has `blocks`.
    #[inline(always)]
    fn zero<const BITS: usize>(&self, blocks: usize, column: usize, block: usize) -> f32 {
        match self.zeros {
            ZeroPoints::Middle => middle::<BITS>(),
            ZeroPoints::Floats(all) => all[column * blocks + block],
            ZeroPoints::Packed(all) => {
                let per_byte = 8 / BITS;
                field::<BITS>(
                    all[column * blocks.div_ceil(per_byte) + block / per_byte],
                    block % per_byte,
                )
            }
        }
    }

    /// Writes the zero points of some of a column's blocks, of which the first starts a byte.
    #[inline(always)]
    fn read_zeros<const BITS: usize>(
        &self,
        column: usize,
        blocks: Range<usize>,
        zeros: &mut [f32],
    ) {
        let (zeros, per_column) = (&mut zeros[..blocks.len()], self.format.blocks());
        match self.zeros {
            ZeroPoints::Middle => zeros.fill(middle::<BITS>()),
            ZeroPoints::Floats(all) => zeros.copy_from_slice(&all[column * per_column..][blocks]),
            ZeroPoints::Packed(all) => {
                let per_byte = 8 / BITS;
                let bytes =
                    &all[column * per_column.div_ceil(per_byte) + blocks.start / per_byte..];
                let unpack = |zeros: &mut [f32], byte: u8| {
                    for (index, zero) in zeros.iter_mut().enumerate() {
                        *zero = field::<BITS>(byte, index);
                    }
                };
                let (whole, rest) = zeros.split_at_mut(blocks.len() / per_byte * per_byte);
                whole.chunks_exact_mut(per_byte).zip(bytes).for_each(|(to, &it)| unpack(to, it));
                if !rest.is_empty() {
                    unpack(rest, bytes[blocks.len() / per_byte]);
                }
            }
        }
    }
}

#[inline(always)]
fn middle<const BITS: usize>() -> f32 {
    (1 << (BITS - 1)) as f32
}

#[inline(always)]
fn field<const BITS: usize>(byte: u8, index: usize) -> f32 {
    (i32::from(byte) >> (index * BITS) & ((1 << BITS) - 1)) as f32
}

/// Runs the body with the width of a code as a constant.
macro_rules! with_bits {
    ($format:expr, |$bits:ident| $body:expr) => {
        $crate::quantised_tile::with_constant!($format.bits, [2, 4, 8], |$bits| $body)
    };
}
use with_bits;
