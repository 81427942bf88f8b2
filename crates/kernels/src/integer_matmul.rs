//! Exact matrix products of 8-bit integers.
//!
//! Both factors are widened to 16 bits, less their zero points, a block at a time. One instruction
//! then multiplies two steps of depth and adds them, and nothing can saturate.

use fearless_simd::prelude::*;

use crate::Cpu;
use crate::isa::vectorize;
use crate::runs::Runs;
use crate::threads::Block;

/// The rows and columns of a task.
const BLOCK: [usize; 2] = [128, COLUMNS];
const COLUMNS: usize = 64;

/// The pairs of depth that are widened at once. That much of a task's columns fills the first
/// cache.
const PAIRS: usize = 96;

const TILE_ROWS: usize = 4;

/// Two `i16` that are neighbours in depth.
type Pair = i32;

/// The extents of `[batch..., rows, depth]` times `[batch..., depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct IntegerMatMul<'a> {
    pub batch: &'a [usize],
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

/// A stack of row-major matrices, and their zero points.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    pub codes: &'a [u8],
    /// One for each batch axis.
    pub strides: &'a [isize],
    pub zeros: &'a [u8],
    /// One for each axis of the result.
    pub zero_strides: &'a [isize],
    /// Whether the bytes are `i8`.
    pub is_signed: bool,
}

/// One matrix of a [`Factor`].
struct Matrix<'a> {
    codes: &'a [u8],
    zeros: &'a [u8],
    zero_stride: usize,
    /// Flipping the top bit adds 128 to an `i8`, which cancels in a difference.
    flip: u8,
}

impl<'a> Matrix<'a> {
    fn new(factor: Factor<'a>, [codes, zeros]: [isize; 2], line_axis: usize) -> Self {
        Self {
            // With a depth of 0 there is no data, whatever the strides say.
            codes: factor.codes.get(codes as usize..).unwrap_or_default(),
            zeros: &factor.zeros[zeros as usize..],
            zero_stride: factor.zero_strides[line_axis] as usize,
            flip: u8::from(factor.is_signed) << 7,
        }
    }

    /// The zero point of a row or column.
    #[inline(always)]
    fn zero(&self, line: usize) -> u8 {
        self.zeros[line * self.zero_stride]
    }

    #[inline(always)]
    fn center(&self, code: u8, zero: u8) -> i16 {
        i16::from(code ^ self.flip).wrapping_sub((zero ^ self.flip).into())
    }
}

impl IntegerMatMul<'_> {
    pub fn run(&self, cpu: &Cpu, lhs: Factor<'_>, rhs: Factor<'_>, output: &mut [i32]) {
        let axes = self.batch.len();
        let strides = [lhs.strides, lhs.zero_strides, rhs.strides, rhs.zero_strides];
        let batches = Runs::new(self.batch, strides);
        cpu.threads.for_each_block(output, [self.rows, self.columns], BLOCK, |block| {
            let [lhs_at, lhs_zero, rhs_at, rhs_zero] = batches.offsets(block.matrix);
            let lhs = Matrix::new(lhs, [lhs_at, lhs_zero], axes);
            let rhs = Matrix::new(rhs, [rhs_at, rhs_zero], axes + 1);
            vectorize!(cpu.isa, |simd| self.run_block(simd, &lhs, &rhs, block));
        });
    }

    #[inline(always)]
    fn run_block<S: Simd>(&self, simd: S, lhs: &Matrix, rhs: &Matrix, mut block: Block<'_, i32>) {
        let (rows, columns) = (block.rows.clone(), block.columns.clone());
        (0..rows.len()).for_each(|row| block.row(row).fill(0));
        let mut zeros = [0; COLUMNS];
        zeros.iter_mut().zip(columns.clone()).for_each(|(zero, column)| *zero = rhs.zero(column));
        let (mut panel, mut strip) = ([[0; COLUMNS]; PAIRS], [[0; PAIRS]; TILE_ROWS]);

        for start in (0..self.depth).step_by(2 * PAIRS) {
            let len = (self.depth - start).min(2 * PAIRS);
            let panel = &mut panel[..len.div_ceil(2)];
            for (index, pairs) in panel.iter_mut().enumerate() {
                // An odd depth ends with a row of zero points, which adds nothing.
                let [low, high] = [2 * index, 2 * index + 1].map(
                    #[inline(always)]
                    |k| match k < len {
                        true => &rhs.codes[(start + k) * self.columns..][columns.clone()],
                        false => &zeros[..],
                    },
                );
                for (((pair, &low), &high), &zero) in
                    pairs.iter_mut().zip(low).zip(high).zip(&zeros)
                {
                    let (low, high) = (rhs.center(low, zero), rhs.center(high, zero));
                    *pair = Pair::from(low.cast_unsigned()) | Pair::from(high) << 16;
                }
            }
            for top in (0..rows.len()).step_by(TILE_ROWS) {
                let height = TILE_ROWS.min(rows.len() - top);
                for (pairs, row) in strip[..height].iter_mut().zip(rows.start + top..) {
                    let (codes, zero) =
                        (&lhs.codes[row * self.depth + start..][..len], lhs.zero(row));
                    for (value, &code) in bytemuck::cast_slice_mut(pairs).iter_mut().zip(codes) {
                        *value = lhs.center(code, zero);
                    }
                }
                if height == TILE_ROWS {
                    add_products(simd, &strip, panel, &mut block, top);
                } else {
                    for (row, pairs) in (top..).zip(&strip[..height]) {
                        add_products(simd, std::array::from_ref(pairs), panel, &mut block, row);
                    }
                }
            }
        }
    }
}

/// Adds `strip` times `panel` to the block's rows from `top` on.
#[inline(always)]
fn add_products<S: Simd, const ROWS: usize>(
    simd: S,
    strip: &[[Pair; PAIRS]; ROWS],
    panel: &[[Pair; COLUMNS]],
    block: &mut Block<'_, i32>,
    top: usize,
) {
    let (lanes, width) = (S::i32s::LEN, block.columns.len().min(COLUMNS));
    for left in (0..width).step_by(2 * lanes) {
        let mut sums = [[S::i32s::splat(simd, 0); 2]; ROWS];
        for (index, pairs) in (0..PAIRS).zip(panel) {
            let (near, far) = pairs[left..][..2 * lanes].split_at(lanes);
            let near: S::i16s = S::i32s::from_slice(simd, near).bitcast();
            let far: S::i16s = S::i32s::from_slice(simd, far).bitcast();
            for (sums, row) in sums.iter_mut().zip(strip) {
                let factor: S::i16s = S::i32s::splat(simd, row[index]).bitcast();
                sums[0] += factor.pairwise_dot_product(near);
                sums[1] += factor.pairwise_dot_product(far);
            }
        }
        for (row, sums) in (top..).zip(sums) {
            for (totals, sum) in block.row(row)[left..].chunks_mut(lanes).zip(sums) {
                if totals.len() == lanes {
                    (S::i32s::from_slice(simd, totals) + sum).store_slice(totals);
                } else {
                    let ragged = totals.iter_mut().zip(sum.as_slice());
                    ragged.for_each(|(total, &sum)| *total = total.wrapping_add(sum));
                }
            }
        }
    }
}
