//! The two passes of dynamic quantisation: finding the range, and rounding to bytes.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i32x16};

use crate::Cpu;
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{WIDE, Wide, clamp, load_partial, max_or_nan, min_or_nan, splat};

/// A search is cut into at most so many tasks, however many threads there are.
const MAX_PIECES: usize = 64;

/// The least and the greatest of `values`. Both are NaN if any value is.
pub fn extremes(cpu: &Cpu, values: &[f32]) -> [f32; 2] {
    let (mut pieces, len) =
        ([[0.0; 2]; MAX_PIECES], values.len().div_ceil(MAX_PIECES).max(4 * CHUNK));
    let pieces = &mut pieces[..values.len().div_ceil(len)];
    cpu.threads.for_each_chunk(pieces, 1, |index, found| {
        let piece = &values[index * len..values.len().min((index + 1) * len)];
        found[0] = vectorize!(cpu.isa, |simd| extremes_of_piece(simd, piece));
    });
    pieces.iter().fold([f32::INFINITY, f32::NEG_INFINITY], |[least, greatest], &[low, high]| {
        [min_or_nan(least, low), max_or_nan(greatest, high)]
    })
}

#[inline(always)]
fn extremes_of_piece<S: Simd>(simd: S, values: &[f32]) -> [f32; 2] {
    let (vectors, rest) = values.as_chunks::<WIDE>();
    let last: Wide<S> = load_partial(simd, rest, values[0]);
    let (mut least, mut greatest, mut nan) = (last, last, last.is_nan());
    for vector in vectors {
        let x = Wide::load_array_ref(simd, vector);
        (least, greatest, nan) = (least.min(x), greatest.max(x), nan | x.is_nan());
    }
    if nan.any_true() { [f32::NAN; 2] } else { [least.reduce_min(), greatest.reduce_max()] }
}

/// The code `q` stands for `(q - zero) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub scale: f32,
    pub zero: f32,
    /// Whether the codes are `i8`.
    pub is_signed: bool,
}

impl Grid {
    /// Sets `codes` to those nearest to `values`, with ties to even. NaN gives 0.
    pub fn quantize(self, cpu: &Cpu, values: &[f32], codes: &mut [u8]) {
        cpu.threads.for_each_chunk(codes, 2 * CHUNK, |start, chunk| {
            let (vectors, rest) = values[start..][..chunk.len()].as_chunks::<WIDE>();
            let (codes, last) = chunk.as_chunks_mut::<WIDE>();
            vectorize!(cpu.isa, |simd| {
                for (codes, vector) in codes.iter_mut().zip(vectors) {
                    *codes = self.nearest(simd, Wide::load_array_ref(simd, vector));
                }
                last.copy_from_slice(
                    &self.nearest(simd, load_partial(simd, rest, 0.0))[..rest.len()],
                );
            });
        });
    }

    #[inline(always)]
    fn nearest<S: Simd>(self, simd: S, x: Wide<S>) -> [u8; WIDE] {
        let low = if self.is_signed { -128.0 } else { 0.0 };
        let code = clamp((x / self.scale).round_ties_even() + self.zero, low, low + 255.0);
        let whole: i32x16<S> = code.is_nan().select(splat(simd, 0.0), code).to_int();
        // Saturating is the quick way to narrow, so `u8` goes through the range of `i8`.
        let offset = low as i32 + 128;
        let (near, far) = (whole - offset).split();
        let (near, far) = near.saturating_narrow(far).split();
        let bytes: i8x16<S> = near.saturating_narrow(far);
        bytemuck::cast((bytes ^ offset as i8).to_array())
    }
}
