//! Decision trees, walked without branches. Several walks go side by side, so that each hides the
//! time that the others wait for memory: those of neighbouring rows, or for a few rows, of
//! neighbouring trees. The tables are those of the primitive `forest`.

use bytemuck::{Pod, cast_slice_mut};

use crate::Cpu;

const WALKS: usize = 8;
/// A task takes each tree into the cache once, for as many rows as have this many bytes of keys.
const KEY_BYTES: usize = 256 << 10;
const MAX_TASK_ROWS: usize = 2048;
/// Fewer walks than this are not worth another thread.
const LEAST_TASK_WALKS: usize = 4096;

/// A float, with the integers that its tests compare.
pub trait Feature: Pod + Send + Sync {
    type Key: Pod + Ord + Send + Sync;

    const LEAST: Self::Key;

    fn key(self, is_nan_above: bool) -> Self::Key;
    fn index(key: Self::Key) -> usize;
}

macro_rules! features {
    ($($float:ty: $key:ty, $unsigned:ty;)*) => {$(
        impl Feature for $float {
            type Key = $key;

            const LEAST: $key = <$key>::MIN;

            #[inline(always)]
            fn key(self, is_nan_above: bool) -> $key {
                let magnitude = self.abs().to_bits().cast_signed();
                let number = if self < 0.0 { -magnitude } else { magnitude };
                let nan = if is_nan_above { <$key>::MAX } else { <$key>::MIN };
                if self.is_nan() { nan } else { number }
            }

            #[inline(always)]
            fn index(key: $key) -> usize {
                key as $unsigned as usize
            }
        }
    )*};
}

features! {
    f32: i32, u32;
    f64: i64, u64;
}

#[derive(Debug)]
pub struct Forest<'a, T: Feature> {
    pub columns: &'a [[i32; 2]],
    pub nodes: &'a [[T::Key; 3]],
    pub trees: &'a [[i32; 3]],
    pub leaves: &'a [T],
    /// The lengths of a row of the features, of the leaves and of the result.
    pub features: usize,
    pub width: usize,
    pub targets: usize,
}

fn task_rows(cpu: &Cpu, [rows, trees, row_bytes]: [usize; 3]) -> usize {
    let most = (KEY_BYTES / row_bytes.max(1)).clamp(WALKS, MAX_TASK_ROWS);
    let tasks = rows.div_ceil(most).next_multiple_of(cpu.threads.count()).max(1);
    let least = (LEAST_TASK_WALKS / trees.max(1)).min(rows).clamp(1, most);
    rows.div_ceil(tasks).max(least).next_multiple_of(WALKS)
}

/// For so many rows, trees, and bytes of one row's keys.
pub fn scratch_bytes(cpu: &Cpu, extents: [usize; 3]) -> usize {
    cpu.threads.count() * (task_rows(cpu, extents) * extents[2]).next_multiple_of(64)
}

impl<T: Feature> Forest<'_, T> {
    /// Combines each tree's scores into `totals`.
    pub fn run(
        &self,
        cpu: &Cpu,
        x: &[T],
        combine: impl Fn(T, T) -> T + Copy + Sync,
        scratch: &mut [u8],
        totals: &mut [T],
    ) {
        let (columns, targets) = (self.columns.len(), self.targets);
        let extents = [totals.len() / targets, self.trees.len(), columns * size_of::<T>()];
        let (len, scratch) =
            (task_rows(cpu, extents) * targets, &mut scratch[..scratch_bytes(cpu, extents)]);
        cpu.threads.for_each_chunk_with(totals, len, scratch, |start, totals, scratch| {
            let (groups, x) =
                (totals.len() / targets / WALKS, &x[start / targets * self.features..]);
            let (many, few) = totals.split_at_mut(groups * WALKS * targets);
            let keys: &mut [T::Key] = cast_slice_mut(scratch);
            let grouped = &mut keys.as_chunks_mut::<WALKS>().0[..groups * columns];
            for (group, keys) in grouped.chunks_exact_mut(columns).enumerate() {
                self.read_keys(&x[group * WALKS * self.features..], keys);
            }
            self.walk_rows(grouped, combine, many);
            for (row, totals) in (groups * WALKS..).zip(few.chunks_exact_mut(targets)) {
                let keys = keys[..columns].as_chunks_mut::<1>().0;
                self.read_keys(&x[row * self.features..], keys);
                self.walk_trees(keys, combine, totals);
            }
        });
    }

    fn read_keys<const ROWS: usize>(&self, x: &[T], keys: &mut [[T::Key; ROWS]]) {
        keys[0] = [T::LEAST; ROWS];
        for (keys, &[feature, is_nan_above]) in keys.iter_mut().zip(self.columns).skip(1) {
            *keys = std::array::from_fn(|row| {
                x[row * self.features + feature as usize].key(is_nan_above == 1)
            });
        }
    }

    fn walk_rows(
        &self,
        keys: &[[T::Key; WALKS]],
        combine: impl Fn(T, T) -> T + Copy,
        totals: &mut [T],
    ) {
        for &[root, depth, target] in self.trees {
            let groups = totals.chunks_exact_mut(WALKS * self.targets);
            for (keys, totals) in keys.chunks_exact(self.columns.len()).zip(groups) {
                let leaves = self.walk([root as usize; WALKS], depth, keys);
                for (row, leaf) in leaves.into_iter().enumerate() {
                    self.score(leaf, combine, &mut totals[row * self.targets + target as usize..]);
                }
            }
        }
    }

    fn walk_trees(
        &self,
        keys: &[[T::Key; 1]],
        combine: impl Fn(T, T) -> T + Copy,
        totals: &mut [T],
    ) {
        for trees in self.trees.chunks(WALKS) {
            let roots = std::array::from_fn(|at| trees[at.min(trees.len() - 1)][0] as usize);
            let depth = trees.iter().map(|tree| tree[1]).max().unwrap_or(0);
            for (leaf, tree) in self.walk(roots, depth, keys).into_iter().zip(trees) {
                self.score(leaf, combine, &mut totals[tree[2] as usize..]);
            }
        }
    }

    /// A walk that has reached its leaf stays there, until all have.
    #[inline(always)]
    fn walk<const ROWS: usize>(
        &self,
        mut nodes: [usize; WALKS],
        depth: i32,
        keys: &[[T::Key; ROWS]],
    ) -> [usize; WALKS] {
        for _ in 0..depth {
            let mut any_column = 0;
            for (walk, node) in nodes.iter_mut().enumerate() {
                let [threshold, column, next] = self.nodes[*node];
                any_column |= T::index(column);
                *node =
                    T::index(next) + usize::from(keys[T::index(column)][walk % ROWS] > threshold);
            }
            if any_column == 0 {
                break;
            }
        }
        nodes
    }

    #[inline(always)]
    fn score(&self, node: usize, combine: impl Fn(T, T) -> T, totals: &mut [T]) {
        let leaf = T::index(self.nodes[node][0]);
        if self.width == 1 {
            totals[0] = combine(totals[0], self.leaves[leaf]);
        } else {
            let scores = &self.leaves[leaf * self.width..][..self.width];
            totals
                .iter_mut()
                .zip(scores)
                .for_each(|(total, &score)| *total = combine(*total, score));
        }
    }
}
