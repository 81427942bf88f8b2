//! The micro-kernel: a few filters at some vectors of pixels, summed in registers.

use fearless_simd::prelude::*;

use crate::Isa;
use crate::isa::vectorize;
use crate::vector::{Native, WIDE, lanes, load};

pub(super) const MAX_FILTERS: usize = 4;

/// The most pixels of a tile. The last tile may read and write almost so many too many.
pub(super) const MAX_PIXELS: usize = 8 * WIDE;

/// Up to [`MAX_FILTERS`] of one group, at `len` pixels of its staged planes.
pub(super) struct Strip<'a> {
    pub planes: &'a [f32],
    pub offsets: &'a [usize],
    pub weights: &'a [f32],
    pub scale: f32,
    pub bias: Option<&'a [f32]>,
    pub len: usize,
}

impl Strip<'_> {
    /// Each filter has an equal part of `sums`.
    pub fn run(&self, isa: Isa, sums: &mut [f32]) {
        match self.weights.len() / self.offsets.len() {
            1 => vectorize!(isa, |simd| self.run_tiles::<_, 1, 8>(simd, sums)),
            2 => vectorize!(isa, |simd| self.run_tiles::<_, 2, 4>(simd, sums)),
            3 => vectorize!(isa, |simd| self.run_tiles::<_, 3, 3>(simd, sums)),
            _ => vectorize!(isa, |simd| self.run_tiles::<_, MAX_FILTERS, 3>(simd, sums)),
        }
    }

    #[inline(always)]
    fn run_tiles<S: Simd, const FILTERS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        results: &mut [f32],
    ) {
        let (depth, width, stride) =
            (self.offsets.len(), VECTORS * lanes(simd), results.len() / FILTERS);
        let (mut filters, mut biases) = ([self.weights; FILTERS], [-0.0; FILTERS]);
        for filter in 0..FILTERS {
            filters[filter] = &self.weights[filter * depth..][..depth];
            biases[filter] = self.bias.map_or(-0.0, |bias| bias[filter]);
        }
        for first in (0..self.len).step_by(width) {
            let (planes, zero) = (&self.planes[first..], Native::<S>::splat(simd, 0.0));
            let mut sums = [[zero; VECTORS]; FILTERS];
            for (index, &offset) in self.offsets.iter().enumerate() {
                let (pixels, mut values) = (&planes[offset..][..width], [zero; VECTORS]);
                for (vector, value) in values.iter_mut().enumerate() {
                    *value = load(simd, pixels, vector * lanes(simd));
                }
                for (sums, filter) in sums.iter_mut().zip(filters) {
                    for (sum, value) in sums.iter_mut().zip(values) {
                        *sum = value.mul_add(filter[index], *sum);
                    }
                }
            }
            for (filter, sums) in sums.into_iter().enumerate() {
                let own = results[filter * stride + first..][..width].chunks_exact_mut(lanes(simd));
                for (sum, to) in sums.into_iter().zip(own) {
                    sum.mul_add(self.scale, biases[filter]).store_slice(to);
                }
            }
        }
    }
}
