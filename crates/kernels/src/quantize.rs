//! Quantisation: finding the range, rounding to bytes, and the way back.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i32x16};

use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{WIDE, Wide, load_partial, max_or_nan, min_or_nan, splat};
use crate::{Cpu, Isa};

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
    /// A whole number. It need not be a code.
    pub zero: f32,
    /// Whether the codes are `i8`.
    pub is_signed: bool,
}

impl Grid {
    /// Sets `codes` to those nearest to `values`, with ties to even. NaN gives 0.
    pub fn quantize(self, cpu: &Cpu, values: &[f32], codes: &mut [u8]) {
        cpu.threads.for_each_chunk(codes, 2 * CHUNK, |start, chunk| {
            self.quantize_here(cpu.isa, &values[start..][..chunk.len()], chunk);
        });
    }

    /// The same on this thread.
    pub fn quantize_here(self, isa: Isa, values: &[f32], codes: &mut [u8]) {
        vectorize!(isa, |simd| self.quantize_vectors(simd, values, codes));
    }

    #[inline(always)]
    fn quantize_vectors<S: Simd>(self, simd: S, values: &[f32], codes: &mut [u8]) {
        let ((vectors, rest), (codes, last)) =
            (values.as_chunks::<WIDE>(), codes.as_chunks_mut::<WIDE>());
        let rounder = Rounder::new(simd, self);
        for (codes, vector) in codes.iter_mut().zip(vectors) {
            *codes = rounder.nearest(Wide::load_array_ref(simd, vector));
        }
        last.copy_from_slice(&rounder.nearest(load_partial(simd, rest, 0.0))[..rest.len()]);
    }

    /// The number that a code stands for. A loop over it is vectorised.
    #[inline(always)]
    pub fn value(self, code: u8) -> f32 {
        let flip = u8::from(self.is_signed) << 7;
        (f32::from(code ^ flip) - (self.zero + f32::from(flip))) * self.scale
    }
}

/// A grid's numbers in registers.
#[derive(Clone, Copy)]
struct Rounder<S: Simd> {
    scale: Wide<S>,
    /// The quotients that give the code 0, the least code and the greatest.
    quotients: [Wide<S>; 3],
    origin: i32x16<S>,
    /// Saturating is the quick way to narrow, so `u8` goes through the range of `i8`.
    flip: i8,
}

/// Adding this rounds a small number to a whole one, which is then in the sum's low bits.
const ROUNDING: f32 = (3 << 22) as f32;
/// With a zero point up to this, every quotient that gives a code is small enough for that.
const FARTHEST_ZERO: f32 = ((1 << 22) - 256) as f32;

impl<S: Simd> Rounder<S> {
    #[inline(always)]
    fn new(simd: S, Grid { scale, zero, is_signed }: Grid) -> Self {
        let (low, offset) = if is_signed { (-128.0, 0) } else { (0.0, 128) };
        let zero = if zero.is_nan() { 0.0 } else { zero.clamp(-FARTHEST_ZERO, FARTHEST_ZERO) };
        let (least, origin) = (low - zero, ROUNDING.to_bits().cast_signed() - zero as i32 + offset);
        Self {
            scale: splat(simd, scale),
            quotients: [splat(simd, -zero), splat(simd, least), splat(simd, least + 255.0)],
            origin: i32x16::splat(simd, origin),
            flip: offset as i8,
        }
    }

    #[inline(always)]
    fn nearest(&self, x: Wide<S>) -> [u8; WIDE] {
        let ([of_nan, least, greatest], quotient) = (self.quotients, x / self.scale);
        self.code(quotient.simd_eq(quotient).select(quotient.max(least).min(greatest), of_nan))
    }

    /// The same for a quotient within [`FARTHEST_ZERO`], which needs no limits but those of narrowing.
    #[inline(always)]
    fn code(&self, quotient: Wide<S>) -> [u8; WIDE] {
        let (near, far) = ((quotient + ROUNDING).bitcast::<i32x16<S>>() - self.origin).split();
        let (near, far) = near.saturating_narrow(far).split();
        let bytes: i8x16<S> = near.saturating_narrow(far);
        bytemuck::cast((bytes ^ self.flip).to_array())
    }
}

/// Sets `output` to the codes of the sums or products of what two lists of codes stand for.
pub fn combine(
    isa: Isa,
    is_product: bool,
    from: [Grid; 2],
    codes: [&[u8]; 2],
    to: Grid,
    output: &mut [u8],
) {
    vectorize!(isa, |simd| combine_vectors(simd, is_product, from, codes, to, output));
}

#[inline(always)]
fn combine_vectors<S: Simd>(
    simd: S,
    is_product: bool,
    from: [Grid; 2],
    [a, b]: [&[u8]; 2],
    to: Grid,
    output: &mut [u8],
) {
    let (rounder, (vectors, last)) = (Rounder::new(simd, to), output.as_chunks_mut::<WIDE>());
    let [a_reach, b_reach] = from.map(|grid| (256.0 + grid.zero.abs()) * grid.scale.abs());
    let reach = if is_product { a_reach * b_reach } else { a_reach + b_reach };
    let is_small = (reach / to.scale).abs() <= FARTHEST_ZERO;
    let from = [Decoder::new(simd, from[0]), Decoder::new(simd, from[1])];
    macro_rules! combined {
        ($a:expr, $b:expr) => {{
            let (a, b) = (from[0].values($a), from[1].values($b));
            let x = if is_product { a * b } else { a + b };
            if is_small { rounder.code(x / rounder.scale) } else { rounder.nearest(x) }
        }};
    }
    let done = vectors.len() * WIDE;
    for ((codes, a), b) in vectors.iter_mut().zip(a.as_chunks().0).zip(b.as_chunks().0) {
        *codes = combined!(a, b);
    }
    if last.is_empty() {
        return;
    }
    let mut rests = [[0; WIDE]; 2];
    for (rest, all) in rests.iter_mut().zip([a, b]) {
        rest[..last.len()].copy_from_slice(&all[done..][..last.len()]);
    }
    last.copy_from_slice(&combined!(&rests[0], &rests[1])[..last.len()]);
}

/// Puts a code into the low bits of 2^23, so that one subtraction takes off that and the zero point.
#[derive(Clone, Copy)]
struct Decoder<S: Simd> {
    bits: i32x16<S>,
    origin: Wide<S>,
    scale: Wide<S>,
}

impl<S: Simd> Decoder<S> {
    #[inline(always)]
    fn new(simd: S, grid: Grid) -> Self {
        let power = (1 << 23 | i32::from(grid.is_signed) << 7) as f32;
        let bits = i32x16::splat(simd, power.to_bits().cast_signed());
        Self { bits, origin: splat(simd, power + grid.zero), scale: splat(simd, grid.scale) }
    }

    #[inline(always)]
    fn values(&self, codes: &[u8; WIDE]) -> Wide<S> {
        let words = i32x16::from_fn(
            self.bits.token(),
            #[inline(always)]
            |lane| codes[lane].into(),
        );
        ((words ^ self.bits).bitcast::<Wide<S>>() - self.origin) * self.scale
    }
}
