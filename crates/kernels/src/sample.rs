//! Makes each pixel of a channels-last result a weighted sum of a few pixels of an image.

use crate::Cpu;
use crate::isa::autovectorize;
use crate::threads::CHUNK;

/// Four along each of three axes.
pub const MAX_TAPS: usize = 64;

/// A pixel of the images, and its weight.
pub type Tap = (usize, f32);

/// `find_taps` writes those of one point, and says how many they are.
pub fn sample(
    cpu: &Cpu,
    (images, channels): (&[f32], usize),
    find_taps: impl Fn(usize, &mut [Tap; MAX_TAPS]) -> usize + Sync,
    output: &mut [f32],
) {
    cpu.threads.for_each_chunk(output, (CHUNK / 4).next_multiple_of(channels), |start, chunk| {
        let mut taps = [(0, 0.0); MAX_TAPS];
        autovectorize!(
            cpu.isa,
            for (point, sums) in (start / channels..).zip(chunk.chunks_exact_mut(channels)) {
                let count = find_taps(point, &mut taps);
                let (vectors, rest) = sums.as_chunks_mut::<8>();
                let done = 8 * vectors.len();
                for (first, sums) in (0..).step_by(8).zip(vectors) {
                    *sums = weigh(&images[first..], channels, &taps[..count]);
                }
                if let Ok(colours) = <&mut [f32; 3]>::try_from(&mut *rest) {
                    *colours = weigh(&images[done..], channels, &taps[..count]);
                    continue;
                }
                for (channel, sum) in (done..).zip(rest) {
                    [*sum] = weigh(&images[channel..], channels, &taps[..count]);
                }
            }
        );
    });
}

#[inline(always)]
fn weigh<const N: usize>(images: &[f32], channels: usize, taps: &[Tap]) -> [f32; N] {
    let mut sums = [0.0; N];
    for &(pixel, weight) in taps {
        let values = &images[pixel * channels..][..N];
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
    }
    sums
}
