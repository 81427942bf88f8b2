//! The usual kernel widths and strides, where each input that is loaded serves all its taps.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Row;
use crate::vector::{self, Native, lanes, load_unchecked};
use crate::{Axis, Operand, Window};

/// Their sums, seven weights and an input fill sixteen registers.
const PIXELS: usize = 8;

impl Row<'_> {
    /// Computes the row if its window is a usual one. Returns whether it did.
    #[inline(always)]
    pub(super) fn slide<S: Simd>(&self, simd: S, output: &mut [f32]) -> bool {
        let Axis { kernel, stride, dilation, .. } = self.window.x;
        let slide = match (kernel, stride) {
            _ if self.planes != 1 => return false,
            _ if dilation != 1 || !self.channels.is_multiple_of(lanes(simd)) => return false,
            (3, 1) => Self::slide_with::<S, 3, 1>,
            (3, 2) => Self::slide_with::<S, 3, 2>,
            (5, 1) => Self::slide_with::<S, 5, 1>,
            (5, 2) => Self::slide_with::<S, 5, 2>,
            (7, 1) => Self::slide_with::<S, 7, 1>,
            _ => return false,
        };
        slide(self, simd, output);
        true
    }

    fn slide_with<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        output: &mut [f32],
    ) {
        let (x, span) = (self.window.x, (PIXELS - 1) * STRIDE + TAPS);
        assert_eq!(output.len(), x.output * self.channels);
        simd.vectorize(
            #[inline(always)]
            || {
                for column in (0..x.output).step_by(PIXELS) {
                    let left = (column * STRIDE).wrapping_sub(x.before);
                    let is_inside = |at: usize| left.wrapping_add(at) < x.input;
                    if is_inside(0) && is_inside(span - 1) && column + PIXELS <= x.output {
                        self.tile::<S, TAPS, STRIDE>(simd, column, PIXELS, u32::MAX, output);
                    } else {
                        let inside = (0..span).map(|at| u32::from(is_inside(at)) << at).sum();
                        let pixels = PIXELS.min(x.output - column);
                        self.tile::<S, TAPS, STRIDE>(simd, column, pixels, inside, output);
                    }
                }
            },
        );
    }

    /// Computes `pixels` from `column` on. `inside` has a bit for each column under them that is in
    /// the image.
    #[inline(always)]
    fn tile<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        column: usize,
        pixels: usize,
        inside: u32,
        output: &mut [f32],
    ) {
        let Self { window: &Window { y, x, .. }, channels, scale, clamp: [low, high], .. } = *self;
        let (y_taps, zero) = (y.taps(self.y), Native::<S>::splat(simd, 0.0));
        let top = if y_taps.is_empty() { 0 } else { y.source(self.y, y_taps.start) };
        let corner =
            (top * x.input + column * STRIDE).wrapping_sub(x.before).wrapping_mul(channels);
        let output = output[column * channels..][..pixels * channels].as_mut_ptr();
        let residual = self.residual.map(|residual| match residual {
            Operand::Slice(all) => all[column * channels..][..pixels * channels].as_ptr(),
            Operand::Output => output.cast_const(),
        });

        for channel in (0..channels).step_by(lanes(simd)) {
            let mut line = self.image.as_ptr().wrapping_add(corner).wrapping_add(channel);
            let mut sums = [zero; PIXELS];
            for y_tap in y_taps.clone() {
                let mut weights = [zero; TAPS];
                for (tap, weight) in weights.iter_mut().enumerate() {
                    let at = (y_tap * TAPS + tap) * channels + channel;
                    // SAFETY: `convolve` checked that each tap has weights for all channels.
                    *weight = unsafe { load_unchecked(simd, self.weights.as_ptr().add(at)) };
                }
                unrolled!(at in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18] {
                    if at < (PIXELS - 1) * STRIDE + TAPS && inside & (1 << at) != 0 {
                        let pixel = line.wrapping_add(at * channels);
                        // SAFETY: the line is one of the image's, and so is the column.
                        let value = unsafe { load_unchecked(simd, pixel) };
                        for (tap, weight) in weights.into_iter().enumerate() {
                            let start = at.wrapping_sub(tap);
                            if start % STRIDE == 0 && start / STRIDE < PIXELS {
                                sums[start / STRIDE] = value.mul_add(weight, sums[start / STRIDE]);
                            }
                        }
                    }
                });
                line = line.wrapping_add(y.dilation * x.input * channels);
            }

            let bias = match self.bias {
                Some(bias) => vector::load(simd, bias, channel),
                None => zero,
            };
            unrolled!(pixel in [0 1 2 3 4 5 6 7] {
                if pixel < pixels {
                    let at = pixel * channels + channel;
                    let mut sum = sums[pixel].mul_add(scale, bias);
                    // SAFETY: the output and the residual were cut to these pixels.
                    unsafe {
                        if let Some(residual) = residual {
                            sum += load_unchecked(simd, residual.add(at));
                        }
                        vector::store_unchecked(vector::clamp(sum, low, high), output.add(at));
                    }
                }
            });
        }
    }
}

/// Repeats a block for each number. The compiler would leave so long a loop rolled, and with it the
/// sums in memory.
macro_rules! unrolled {
    ($index:ident in [$($value:literal)*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}
use unrolled;
