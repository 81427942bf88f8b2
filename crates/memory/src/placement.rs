//! Packs lifetimes into as few bytes as it can.
//!
//! The problem is NP-hard. Lifetimes are placed one by one in the lowest gap that fits, largest
//! first. If that misses the floor, those that stick out move up the order and it tries again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// How often the order is improved before the best result so far is taken.
const ATTEMPTS: usize = 24;

/// With more overlaps than this for each lifetime, listing them would take quadratic time.
const OVERLAPS_PER_LIFETIME: usize = 128;

/// Bytes that are needed from step `first` to step `last`, inclusive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    pub first: usize,
    pub last: usize,
    pub bytes: usize,
    /// The offset that an earlier stage gave it.
    pub pinned: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Placer {
    /// For each lifetime, those that are live at the same time.
    overlaps: Vec<Vec<usize>>,
    order: Vec<usize>,
    priorities: Vec<f64>,
    trial: Vec<Option<usize>>,
    taken: Vec<(usize, usize)>,
    best: Vec<usize>,
}

impl Placer {
    /// The offset of each lifetime, and the arena's size. `lifetimes` are sorted by `first`.
    pub fn place(&mut self, lifetimes: &[Lifetime], floor: usize) -> (&[usize], usize) {
        if !self.list_overlaps(lifetimes) {
            let arena = place_in_step_order(lifetimes, &mut self.best);
            return (&self.best, arena);
        }
        self.priorities.clear();
        self.priorities.extend(lifetimes.iter().map(|life| life.bytes as f64));
        let mut best_arena = usize::MAX;
        for _ in 0..ATTEMPTS {
            let arena = self.place_by_priority(lifetimes);
            if arena < best_arena {
                best_arena = arena;
                self.best.clear();
                self.best.extend(self.trial.iter().flatten());
            }
            // Another round costs more time at each new shape than a sliver of memory is worth.
            if best_arena <= floor + floor / 50 {
                break;
            }
            for (index, offset) in self.trial.iter().flatten().enumerate() {
                if offset + lifetimes[index].bytes > floor {
                    self.priorities[index] *= 2.5;
                }
            }
        }
        (&self.best, best_arena)
    }

    /// Returns false, with the lists unfinished, if there are too many overlaps.
    fn list_overlaps(&mut self, lifetimes: &[Lifetime]) -> bool {
        self.overlaps.resize_with(lifetimes.len(), Vec::new);
        self.overlaps.iter_mut().for_each(Vec::clear);
        // The pinned ones come first, and are known to keep clear of each other.
        let (pinned_count, mut total) =
            (lifetimes.partition_point(|life| life.pinned.is_some()), 0);
        for (index, life) in lifetimes.iter().enumerate() {
            let later = (index + 1).max(pinned_count)..lifetimes.len();
            for other in later.take_while(|&other| lifetimes[other].first <= life.last) {
                self.overlaps[index].push(other);
                self.overlaps[other].push(index);
                total += 1;
            }
            if total > OVERLAPS_PER_LIFETIME * lifetimes.len() {
                return false;
            }
        }
        true
    }

    fn place_by_priority(&mut self, lifetimes: &[Lifetime]) -> usize {
        self.order.clear();
        self.order.extend((0..lifetimes.len()).filter(|&at| lifetimes[at].pinned.is_none()));
        // The bits of positive floats sort as the floats do.
        self.order.sort_unstable_by_key(|&at| (Reverse(self.priorities[at].to_bits()), at));
        self.trial.clear();
        self.trial.extend(lifetimes.iter().map(|life| life.pinned));

        let mut arena = pinned_end(lifetimes);
        for &index in &self.order {
            self.taken.clear();
            self.taken.extend(self.overlaps[index].iter().filter_map(|&other| {
                self.trial[other].map(|start| (start, start + lifetimes[other].bytes))
            }));
            self.taken.sort_unstable();
            let bytes = lifetimes[index].bytes;
            let mut offset = 0;
            for &(start, end) in &self.taken {
                if offset + bytes <= start {
                    break;
                }
                offset = offset.max(end);
            }
            self.trial[index] = Some(offset);
            arena = arena.max(offset + bytes);
        }
        arena
    }
}

fn pinned_end(lifetimes: &[Lifetime]) -> usize {
    lifetimes.iter().filter_map(|life| Some(life.pinned? + life.bytes)).max().unwrap_or(0)
}

/// Allocates and frees as a best-fit heap would, in `n log n` time however many overlap.
fn place_in_step_order(lifetimes: &[Lifetime], offsets: &mut Vec<usize>) -> usize {
    let mut deaths: Vec<usize> = (0..lifetimes.len()).collect();
    deaths.sort_unstable_by_key(|&index| lifetimes[index].last);
    let mut deaths = deaths.into_iter().peekable();
    let mut gaps = Gaps::default();
    let mut arena = pinned_end(lifetimes);
    gaps.insert(arena, usize::MAX - arena);

    offsets.clear();
    for life in lifetimes {
        while let Some(dead) = deaths.next_if(|&dead| lifetimes[dead].last < life.first) {
            gaps.give_back(offsets[dead], lifetimes[dead].bytes);
        }
        let offset = life.pinned.unwrap_or_else(|| gaps.take(life.bytes));
        offsets.push(offset);
        arena = arena.max(offset + life.bytes);
    }
    arena
}

/// Free ranges, found by their start or by their length.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn take(&mut self, bytes: usize) -> usize {
        let &(len, start) = self.by_len.range((bytes, 0)..).next().expect("the top gap is endless");
        self.remove(start);
        if len > bytes {
            self.insert(start + bytes, len - bytes);
        }
        start
    }

    fn give_back(&mut self, start: usize, bytes: usize) {
        let end = start + bytes + self.remove(start + bytes);
        let start = match self.by_start.range(..start).next_back() {
            Some((&before, &len)) if before + len == start => before,
            _ => start,
        };
        self.remove(start);
        self.insert(start, end - start);
    }

    fn insert(&mut self, start: usize, len: usize) {
        self.by_start.insert(start, len);
        self.by_len.insert((len, start));
    }

    /// Returns the length of the gap that began at `start`, or 0 if there was none.
    fn remove(&mut self, start: usize) -> usize {
        let len = self.by_start.remove(&start).unwrap_or(0);
        self.by_len.remove(&(len, start));
        len
    }
}
