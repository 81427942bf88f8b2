//! Weighted sums along the middle axis of `[outer, from, inner]`.

use crate::Cpu;
use crate::isa::autovectorize;
use crate::threads::CHUNK;

/// An offset in a block of `[from, inner]`, and its weight.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed(4))]
pub struct Tap {
    pub offset: usize,
    pub weight: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Resampling<'a> {
    pub from: usize,
    pub inner: usize,
    /// `count` for each element along the result's axis, and at least one.
    pub taps: &'a [Tap],
    pub count: usize,
}

impl Resampling<'_> {
    pub fn run(self, cpu: &Cpu, input: &[f32], output: &mut [f32]) {
        let Self { from, inner, taps, count } = self;
        let to = taps.len() / count;
        cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(inner), |start, mut rest| {
            let (mut block, mut first) = (start / inner / to, start / inner % to);
            while !rest.is_empty() {
                let lines;
                (lines, rest) = rest.split_at_mut(rest.len().min((to - first) * inner));
                let (values, taps) = (&input[block * from * inner..], &taps[first * count..]);
                // Lengths that are known here unroll the short loops.
                autovectorize!(
                    cpu.isa,
                    match (inner, count) {
                        (1, 2) => short_lines::<1>(values, taps, 2, lines),
                        (1, _) => short_lines::<1>(values, taps, count, lines),
                        (2, _) => short_lines::<2>(values, taps, count, lines),
                        (3, _) => short_lines::<3>(values, taps, count, lines),
                        (4, _) => short_lines::<4>(values, taps, count, lines),
                        _ => long_lines(values, taps, [count, inner], lines),
                    }
                );
                (block, first) = (block + 1, 0);
            }
        });
    }
}

#[inline(always)]
fn short_lines<const INNER: usize>(values: &[f32], taps: &[Tap], count: usize, lines: &mut [f32]) {
    for (line, taps) in lines.as_chunks_mut::<INNER>().0.iter_mut().zip(taps.chunks_exact(count)) {
        let mut sums = [-0.0; INNER];
        for &Tap { offset, weight } in taps {
            let own = &values[offset..offset + INNER];
            sums.iter_mut().zip(own).for_each(|(sum, value)| *sum += weight * value);
        }
        *line = sums;
    }
}

#[inline(always)]
fn long_lines(values: &[f32], taps: &[Tap], [count, inner]: [usize; 2], lines: &mut [f32]) {
    for (line, taps) in lines.chunks_exact_mut(inner).zip(taps.chunks_exact(count)) {
        let terms =
            |tap: Tap| values[tap.offset..][..inner].iter().map(move |value| tap.weight * value);
        let rest = match *taps {
            [first, second, ref rest @ ..] => {
                let pairs = terms(first).zip(terms(second));
                line.iter_mut().zip(pairs).for_each(|(sum, (a, b))| *sum = a + b);
                rest
            }
            _ => {
                line.fill(-0.0);
                taps
            }
        };
        for &tap in rest {
            line.iter_mut().zip(terms(tap)).for_each(|(sum, term)| *sum += term);
        }
    }
}
