//! The micro-kernel: a few filters at some vectors of pixels, summed in registers.

use fearless_simd::prelude::*;

use crate::Isa;
use crate::isa::vectorize;
use crate::threads::Block;
use crate::vector::{Native, WIDE, lanes, load};

pub(super) const MAX_FILTERS: usize = 4;

/// The most pixels of a tile. A strip that is shorter still reads and writes a whole one.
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

/// Where a strip's results go.
pub(super) enum Results<'a, 'b> {
    /// Each filter has so many of these, which is room for any tile.
    Scratch(&'a mut [f32], usize),
    /// A block of planes, from this row and column on. The strip must be as long as any tile.
    Planes(&'a mut Block<'b, f32>, [usize; 2]),
}

impl Results<'_, '_> {
    #[inline(always)]
    pub fn of(&mut self, filter: usize) -> &mut [f32] {
        match self {
            Self::Scratch(all, len) => &mut all[filter * *len..],
            Self::Planes(block, [row, column]) => &mut block.row(*row + filter)[*column..],
        }
    }
}

impl Strip<'_> {
    /// Sets the results of the filters from number `first` on.
    pub fn run(&self, isa: Isa, results: &mut Results<'_, '_>, first: usize) {
        match self.weights.len() / self.offsets.len() {
            1 => vectorize!(isa, |simd| self.run_tiles::<_, 1, 8>(simd, results, first)),
            2 => vectorize!(isa, |simd| self.run_tiles::<_, 2, 4>(simd, results, first)),
            3 => vectorize!(isa, |simd| self.run_tiles::<_, 3, 3>(simd, results, first)),
            _ => vectorize!(isa, |simd| self.run_tiles::<_, MAX_FILTERS, 3>(simd, results, first)),
        }
    }

    #[inline(always)]
    fn run_tiles<S: Simd, const FILTERS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        results: &mut Results<'_, '_>,
        first_filter: usize,
    ) {
        let (depth, width) = (self.offsets.len(), VECTORS * lanes(simd));
        let (mut filters, mut biases) = ([self.weights; FILTERS], [-0.0; FILTERS]);
        for filter in 0..FILTERS {
            filters[filter] = &self.weights[filter * depth..][..depth];
            biases[filter] = self.bias.map_or(-0.0, |bias| bias[filter]);
        }
        // The last tile overlaps the one before.
        for first in (0..self.len).step_by(width).map(|it| it.min(self.len.saturating_sub(width))) {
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
                let own = results.of(first_filter + filter)[first..][..width]
                    .chunks_exact_mut(lanes(simd));
                for (sum, to) in sums.into_iter().zip(own) {
                    sum.mul_add(self.scale, biases[filter]).store_slice(to);
                }
            }
        }
    }
}
