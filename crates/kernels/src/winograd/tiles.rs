//! One tile on its way to the products, and back.

use fearless_simd::prelude::*;

use super::transforms;
use crate::Operand;
use crate::product::Epilogue;
use crate::threads::Block;
use crate::vector::{self, Native, lanes, load};

/// Writes each of a tile's `N * N` points, from the `N * N` pixels under it.
#[inline(always)]
pub(super) fn transform_tile<'a, S: Simd, const N: usize>(
    simd: S,
    channels: usize,
    pixel: impl Fn(usize, usize) -> &'a [f32],
    points: &mut [f32],
) {
    let mut pixels = [[&[][..]; N]; N];
    for (column, pixels) in pixels.iter_mut().enumerate() {
        for (row, own) in pixels.iter_mut().enumerate() {
            *own = &pixel(row, column)[..channels];
        }
    }
    let zero = Native::<S>::splat(simd, 0.0);
    for at in (0..channels).step_by(lanes(simd)) {
        let mut columns = [[zero; N]; N];
        for (column, pixels) in columns.iter_mut().zip(&pixels) {
            *column = transforms::input(
                #[inline(always)]
                |row| load(simd, pixels[row], at),
            );
        }
        for (row, points) in points.chunks_exact_mut(N * channels).take(N).enumerate() {
            let values: [_; N] = transforms::input(
                #[inline(always)]
                |column| columns[column][row],
            );
            for (column, value) in values.into_iter().enumerate() {
                value.store_slice(&mut points[column * channels + at..][..lanes(simd)]);
            }
        }
    }
}

/// What turns sums into the pixels of one block of the output.
pub(super) struct Finish<'a> {
    pub epilogue: &'a Epilogue<'a>,
    pub channels: usize,
    /// Where the block begins in the output, and how far apart its rows are.
    pub corner: usize,
    pub line: usize,
}

impl Finish<'_> {
    /// Writes those of a tile's `SIDE * SIDE` pixels that the block has, from its column `left` on.
    #[inline(always)]
    pub fn tile<S: Simd, const N: usize, const SIDE: usize>(
        &self,
        simd: S,
        sums: &[f32],
        left: usize,
        block: &mut Block<'_, f32>,
    ) {
        let Self { epilogue, channels, corner, line } = *self;
        let (zero, (clamp, _)) = (Native::<S>::splat(simd, 0.0), epilogue.split_activation());
        let width = (block.columns.len() - left) / channels;
        for at in (0..channels).step_by(lanes(simd)) {
            let mut columns = [[zero; SIDE]; N];
            for (index, column) in columns.iter_mut().enumerate() {
                *column = transforms::output(
                    #[inline(always)]
                    |row| load(simd, sums, (row * N + index) * channels + at),
                );
            }
            let bias = match epilogue.bias {
                Some(bias) => load(simd, bias, at),
                None => zero,
            };
            #[expect(clippy::needless_range_loop, reason = "it is the inner index")]
            for row in 0..SIDE.min(block.rows.len()) {
                let values: [_; SIDE] = transforms::output(
                    #[inline(always)]
                    |column| columns[column][row],
                );
                let pixels = block.row(row);
                for (column, sum) in values.into_iter().enumerate() {
                    if column >= width {
                        break;
                    }
                    let offset = left + column * channels + at;
                    let mut value = sum.mul_add(epilogue.scale, bias);
                    match epilogue.residual {
                        Some(Operand::Slice(all)) => {
                            value += load::<S, Native<S>>(simd, all, corner + row * line + offset)
                        }
                        Some(Operand::Output) => {
                            value += load::<S, Native<S>>(simd, pixels, offset)
                        }
                        None => {}
                    }
                    if let Some([low, high]) = clamp {
                        value = vector::clamp(value, low, high);
                    }
                    value.store_slice(&mut pixels[offset..][..lanes(simd)]);
                }
            }
        }
    }
}
