//! Fast Fourier transforms in Stockham's form, which needs no reordering. Short signals go side by
//! side, one in each lane.

use bytemuck::cast_slice_mut;

use crate::isa::autovectorize;
use crate::threads::CHUNK;
use crate::{Cpu, Isa};

const MAX_RADIX: usize = 31;
const LANES: usize = 8;
/// Longer signals would leave the cache if they went side by side.
const MAX_ABREAST_LEN: usize = 1 << 12;

/// The real and the imaginary parts of `N` signals.
#[derive(Clone, Copy)]
struct Complex<const N: usize>([f32; N], [f32; N]);

type Stored<const N: usize> = [[f32; N]; 2];

impl<const N: usize> Complex<N> {
    #[inline(always)]
    fn zip(self, other: Self, f: impl Fn([f32; 2], [f32; 2]) -> [f32; 2]) -> Self {
        let mut result = self;
        for lane in 0..N {
            [result.0[lane], result.1[lane]] =
                f([self.0[lane], self.1[lane]], [other.0[lane], other.1[lane]]);
        }
        result
    }

    #[inline(always)]
    fn plus(self, factor: f32, other: Self) -> Self {
        self.zip(other, |[a, b], [c, d]| [a + factor * c, b + factor * d])
    }

    /// Adds `other` times `factor * i`.
    #[inline(always)]
    fn plus_turned(self, factor: f32, other: Self) -> Self {
        self.zip(other, |[a, b], [c, d]| [a - factor * d, b + factor * c])
    }

    #[inline(always)]
    fn times(self, [c, d]: [f32; 2]) -> Stored<N> {
        let product = self.zip(self, |[a, b], _| [a * c - b * d, a * d + b * c]);
        [product.0, product.1]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    /// It has no prime factor over 31.
    pub len: usize,
    pub signals: usize,
}

impl Fourier {
    fn lanes(self) -> usize {
        if self.len <= MAX_ABREAST_LEN && self.signals > 1 { LANES } else { 1 }
    }

    pub fn scratch_bytes(self, cpu: &Cpu) -> usize {
        let threads = if self.signals > self.lanes() { cpu.threads.count() } else { 1 };
        threads * (2 * self.len * self.lanes() * size_of::<[f32; 2]>()).next_multiple_of(64)
    }

    /// `roots` are the powers of a root of unity.
    pub fn run(
        self,
        cpu: &Cpu,
        roots: &[[f32; 2]],
        input: &[[f32; 2]],
        scratch: &mut [u8],
        output: &mut [[f32; 2]],
    ) {
        let group_len = self.lanes() * self.len;
        let task = |start: usize, chunk: &mut [[f32; 2]], scratch: &mut [u8]| {
            for (spectra, signals) in
                chunk.chunks_mut(group_len).zip(input[start..].chunks(group_len))
            {
                let transform = if self.lanes() == 1 { transform::<1> } else { transform::<LANES> };
                transform(cpu.isa, roots, signals, scratch, spectra);
            }
        };
        if self.signals <= self.lanes() {
            return task(0, output, scratch);
        }
        let scratch = &mut scratch[..self.scratch_bytes(cpu)];
        cpu.threads.for_each_chunk_with(
            output,
            (CHUNK / 2).next_multiple_of(group_len),
            scratch,
            task,
        );
    }
}

fn transform<const N: usize>(
    isa: Isa,
    roots: &[[f32; 2]],
    signals: &[[f32; 2]],
    scratch: &mut [u8],
    spectra: &mut [[f32; 2]],
) {
    let len = roots.len();
    let floats: &mut [f32] = &mut cast_slice_mut(scratch)[..4 * len * N];
    let (mut from, mut to) = floats.as_chunks_mut::<N>().0.as_chunks_mut::<2>().0.split_at_mut(len);
    // Lanes without a signal take the first again.
    for (lane, signal) in signals.chunks_exact(len).cycle().take(N).enumerate() {
        from.iter_mut().zip(signal).for_each(|(own, &it)| [own[0][lane], own[1][lane]] = it);
    }
    let mut stride = 1;
    while stride < len {
        let left = len / stride;
        let mut radices = [4].into_iter().chain(2..=MAX_RADIX);
        let radix = radices.find(|&it| left.is_multiple_of(it)).expect("the factors are small");
        autovectorize!(
            isa,
            match radix {
                2 => pass::<N, 2>(2, stride, roots, from, to),
                3 => pass::<N, 3>(3, stride, roots, from, to),
                4 => pass::<N, 4>(4, stride, roots, from, to),
                5 => pass::<N, 5>(5, stride, roots, from, to),
                _ => pass::<N, MAX_RADIX>(radix, stride, roots, from, to),
            }
        );
        (from, to, stride) = (to, from, stride * radix);
    }
    for (lane, spectrum) in spectra.chunks_exact_mut(len).enumerate() {
        spectrum.iter_mut().zip(&*from).for_each(|(it, own)| *it = [own[0][lane], own[1][lane]]);
    }
}

/// Splits each of `stride` interleaved transforms into `radix`, which is at most `MOST`.
#[inline(always)]
fn pass<const N: usize, const MOST: usize>(
    radix: usize,
    stride: usize,
    roots: &[[f32; 2]],
    from: &[Stored<N>],
    to: &mut [Stored<N>],
) {
    let (part, zero) = (roots.len() / radix, Complex([0.0; N], [0.0; N]));
    let (mut own_roots, mut twiddles, mut terms) =
        ([[0.0; 2]; MOST], [[0.0; 2]; MOST], [zero; MOST]);
    (0..radix).for_each(|power| own_roots[power] = roots[power * part]);
    for (first, to) in (0..part).step_by(stride).zip(to.chunks_exact_mut(radix * stride)) {
        (0..radix).for_each(|bin| twiddles[bin] = roots[first * bin]);
        for at in 0..stride {
            for (index, term) in terms.iter_mut().enumerate().take(radix) {
                let [real, imaginary] = from[first + at + index * part];
                *term = Complex(real, imaginary);
            }
            let mut store = |bin: usize, sum: Complex<N>| {
                to[bin * stride + at] =
                    if bin == 0 { [sum.0, sum.1] } else { sum.times(twiddles[bin]) };
            };
            match terms[..radix] {
                [a, b] => {
                    store(0, a.plus(1.0, b));
                    store(1, a.plus(-1.0, b));
                }
                [a, b, c, d] => {
                    let (even, odd, turn) =
                        (a.plus(1.0, c), b.plus(1.0, d), own_roots[1][1].signum());
                    store(0, even.plus(1.0, odd));
                    store(2, even.plus(-1.0, odd));
                    let (even, odd) = (a.plus(-1.0, c), b.plus(-1.0, d));
                    store(1, even.plus_turned(turn, odd));
                    store(3, even.plus_turned(-turn, odd));
                }
                // Mirrored terms have conjugate roots, and so have mirrored bins.
                _ => {
                    for bin in 0..=radix / 2 {
                        let (mut even, mut odd) = (terms[0], zero);
                        for index in 1..=radix / 2 {
                            let (near, far) = (terms[index], terms[radix - index]);
                            let [cos, sin] = own_roots[index * bin % radix];
                            even = even.plus(cos, near.plus(1.0, far));
                            odd = odd.plus(sin, near.plus(-1.0, far));
                        }
                        if bin == 0 {
                            store(0, even);
                        } else {
                            store(bin, even.plus_turned(1.0, odd));
                            store(radix - bin, even.plus_turned(-1.0, odd));
                        }
                    }
                }
            }
        }
    }
}
