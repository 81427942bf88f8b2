//! Finds the first elements of each row in sorted order, without sorting the others.
//!
//! An element's rank and its index make one integer, so that ties keep their order. Candidates
//! collect in a list. Whenever that is full, it is cut to the best, whose last is then the one to beat.

use bytemuck::Pod;

use crate::Cpu;
use crate::element::Element;
use crate::isa::autovectorize;
use crate::threads::CHUNK;

/// So many elements are compared at once with the one to beat.
const SCREENED: usize = 32;

/// Up to this many are kept in order as they come.
const FEW: usize = 32;

/// Up to so many comparisons, every element of a row is put in its place, with no screening.
const SHORT_WORK: usize = 96;

#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    pub row_len: usize,
    /// At least 1.
    pub wanted: usize,
    pub descending: bool,
}

trait Candidate: Pod + Ord {
    /// It comes after every real one.
    const LAST: Self;

    fn new(rank: u64, index: usize) -> Self;
    fn rank(self) -> u64;
    fn index(self) -> i64;
}

macro_rules! candidates {
    ($($own:ty: $half:ty),*) => {$(
        impl Candidate for $own {
            const LAST: Self = Self::MAX;

            #[inline(always)]
            fn new(rank: u64, index: usize) -> Self {
                Self::from(rank) << <$half>::BITS | index as Self
            }

            #[inline(always)]
            fn rank(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }

            #[inline(always)]
            fn index(self) -> i64 {
                self as $half as i64
            }
        }
    )*};
}

candidates!(u64: u32, u128: u64);

impl Ranking {
    fn capacity(self) -> usize {
        self.row_len.min(2 * self.wanted + 2 * SCREENED)
    }

    pub fn scratch_bytes(self, cpu: &Cpu) -> usize {
        cpu.threads.count() * self.capacity() * size_of::<u128>()
    }

    /// Fills `output` with the indices.
    pub fn run<T: Element>(self, cpu: &Cpu, input: &[T], scratch: &mut [u8], output: &mut [i64]) {
        let Self { row_len, wanted, .. } = self;
        let (chunk_len, scratch) =
            (CHUNK.div_ceil(row_len) * wanted, &mut scratch[..self.scratch_bytes(cpu)]);
        cpu.threads.for_each_chunk_with(output, chunk_len, scratch, |start, chunk, scratch| {
            let rows = input[start / wanted * row_len..].chunks_exact(row_len);
            for (row, indices) in rows.zip(chunk.chunks_exact_mut(wanted)) {
                if size_of::<T>() <= 4 && u32::try_from(row_len).is_ok() {
                    self.rank_row::<T, u64>(cpu, row, bytemuck::cast_slice_mut(scratch), indices);
                } else {
                    self.rank_row::<T, u128>(cpu, row, bytemuck::cast_slice_mut(scratch), indices);
                }
            }
        });
    }

    fn rank_row<T: Element, C: Candidate>(
        self,
        cpu: &Cpu,
        row: &[T],
        list: &mut [C],
        indices: &mut [i64],
    ) {
        let (wanted, list) = (self.wanted, &mut list[..self.capacity()]);
        let flip = if self.descending { u64::MAX >> (64 - 8 * size_of::<T>()) } else { 0 };
        let rank = move |x: T| x.rank() ^ flip;
        if row.len() * wanted <= SHORT_WORK {
            let best = &mut list[..wanted];
            best.fill(C::LAST);
            row.iter().enumerate().for_each(|(index, &x)| insert(best, C::new(rank(x), index)));
            return indices.iter_mut().zip(best).for_each(|(index, it)| *index = it.index());
        }
        let mut filled = if wanted <= FEW { wanted } else { list.len() };
        for (index, (slot, &x)) in list[..filled].iter_mut().zip(row).enumerate() {
            *slot = C::new(rank(x), index);
        }
        let mut to_beat = list[..filled].select_nth_unstable(wanted - 1).1.rank();
        if wanted <= FEW {
            list[..wanted].sort_unstable();
        }
        let blocks = (filled..).step_by(SCREENED).zip(row[filled..].chunks(SCREENED));
        filled = wanted;
        autovectorize!(
            cpu.isa,
            for (first, block) in blocks {
                let beats = |x: T| match size_of::<T>() {
                    ..=4 => (rank(x) as u32) < to_beat as u32,
                    _ => rank(x) < to_beat,
                };
                let mut hits = block
                    .iter()
                    .enumerate()
                    .fold(0_u32, |hits, (at, &x)| hits | u32::from(beats(x)) << at);
                while hits != 0 {
                    let at = hits.trailing_zeros() as usize;
                    let candidate = C::new(rank(block[at]), first + at);
                    hits &= hits - 1;
                    if wanted <= FEW {
                        insert(&mut list[..wanted], candidate);
                        to_beat = list[wanted - 1].rank();
                        continue;
                    }
                    if filled == list.len() {
                        (to_beat, filled) = (list.select_nth_unstable(wanted - 1).1.rank(), wanted);
                    }
                    (list[filled], filled) = (candidate, filled + 1);
                }
            }
        );
        list[..filled].select_nth_unstable(wanted - 1);
        list[..wanted].sort_unstable();
        indices.iter_mut().zip(list).for_each(|(index, candidate)| *index = candidate.index());
    }
}

/// Puts `new` in its place in a sorted list, which loses its last. It takes no branch on the values.
#[inline(always)]
fn insert<C: Candidate>(sorted: &mut [C], mut new: C) {
    for own in sorted {
        (*own, new) = (new.min(*own), new.max(*own));
    }
}
