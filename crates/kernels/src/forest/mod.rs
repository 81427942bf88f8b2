//! Decision trees, walked without branches. Several walks go side by side, so that each hides the
//! time that the others wait for memory: those of neighbouring rows, or for a few rows, of
//! neighbouring trees. The tables are those of the primitive `forest`.

mod selection;

use bytemuck::{Pod, cast, cast_slice_mut};

use self::selection::Selection;
use crate::Cpu;
use crate::isa::vectorize;

const WALKS: usize = 8;
/// The keys of so many rows lie together.
const GROUP: usize = 32;
/// A row on its own walks so many trees side by side.
const TREES_AT_ONCE: usize = 256;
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
    fn of_index(index: usize) -> Self::Key;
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

            #[inline(always)]
            fn of_index(index: usize) -> $key {
                index as $key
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
    let most = (KEY_BYTES / row_bytes.max(1)).clamp(GROUP, MAX_TASK_ROWS);
    let tasks = rows.div_ceil(most).next_multiple_of(cpu.threads.count()).max(1);
    let least = (LEAST_TASK_WALKS / trees.max(1)).min(rows).clamp(1, most);
    rows.div_ceil(tasks).max(least).next_multiple_of(GROUP).min(rows.max(1))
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
                (totals.len() / targets / GROUP, &x[start / targets * self.features..]);
            let (many, few) = totals.split_at_mut(groups * GROUP * targets);
            let keys: &mut [T::Key] = cast_slice_mut(scratch);
            let grouped = &mut keys.as_chunks_mut::<GROUP>().0[..groups * columns];
            for (group, keys) in grouped.chunks_exact_mut(columns).enumerate() {
                self.read_keys(&x[group * GROUP * self.features..], keys);
            }
            if groups > 0 {
                vectorize!(cpu.isa, |_simd| self.score_groups(grouped, combine, many));
            }
            for (row, totals) in (groups * GROUP..).zip(few.chunks_exact_mut(targets)) {
                let keys = keys[..columns].as_chunks_mut::<1>().0;
                self.read_keys(&x[row * self.features..], keys);
                self.walk_trees(keys.as_flattened(), combine, totals);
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

    #[inline(always)]
    fn score_groups(
        &self,
        keys: &[[T::Key; GROUP]],
        combine: impl Fn(T, T) -> T + Copy,
        totals: &mut [T],
    ) {
        let (mut selection, has_one_target) =
            (Selection::<T>::new(), [self.targets, self.width] == [1, 1]);
        // With one target, the scores themselves are selected.
        let of_leaf = |node: usize| match has_one_target {
            true => cast(self.leaves[T::index(self.nodes[node][0])]),
            false => T::of_index(node),
        };
        for tree in self.trees {
            let [root, depth, target] = tree.map(|it| it as usize);
            let is_small = selection.take(self.nodes, [root, depth], of_leaf);
            let groups = totals.chunks_exact_mut(GROUP * self.targets);
            for (keys, totals) in keys.chunks_exact(self.columns.len()).zip(groups) {
                if !is_small {
                    self.walk_rows([root, depth], keys, combine, &mut totals[target..]);
                } else if has_one_target {
                    for (total, &score) in totals[..GROUP].iter_mut().zip(selection.evaluate(keys))
                    {
                        *total = combine(*total, cast(score));
                    }
                } else {
                    for (row, &leaf) in selection.evaluate(keys).iter().enumerate() {
                        self.score(
                            T::index(leaf),
                            combine,
                            &mut totals[row * self.targets + target..],
                        );
                    }
                }
            }
        }
    }

    /// A walk that has reached its leaf stays there, until all have. It is not inlined, since
    /// vectors would only add gathers.
    #[inline(never)]
    fn walk_rows(
        &self,
        [root, depth]: [usize; 2],
        keys: &[[T::Key; GROUP]],
        combine: impl Fn(T, T) -> T + Copy,
        totals: &mut [T],
    ) {
        for first in (0..GROUP).step_by(WALKS) {
            let mut nodes = [root; WALKS];
            for _ in 0..depth {
                let mut any_column = 0;
                for (walk, node) in nodes.iter_mut().enumerate() {
                    let [threshold, column, next] = self.nodes[*node];
                    let key = keys[T::index(column)][first..][..WALKS][walk];
                    any_column |= T::index(column);
                    *node = T::index(next) + usize::from(key > threshold);
                }
                if any_column == 0 {
                    break;
                }
            }
            for (row, leaf) in (first..).zip(nodes) {
                self.score(leaf, combine, &mut totals[row * self.targets..]);
            }
        }
    }

    /// Trees differ too much in depth to wait for each other, so each round drops those that are done.
    fn walk_trees(&self, keys: &[T::Key], combine: impl Fn(T, T) -> T + Copy, totals: &mut [T]) {
        for trees in self.trees.chunks(TREES_AT_ONCE) {
            let (mut nodes, mut walking) = ([0; TREES_AT_ONCE], [0_u8; TREES_AT_ONCE]);
            for (at, tree) in trees.iter().enumerate() {
                (nodes[at], walking[at]) = (tree[0] as usize, at as u8);
            }
            let mut count = trees.len();
            while count > 0 {
                let (round, mut kept) = (walking, 0);
                for &tree in &round[..count] {
                    let node = &mut nodes[usize::from(tree)];
                    let [threshold, column, next] = self.nodes[*node];
                    *node = T::index(next) + usize::from(keys[T::index(column)] > threshold);
                    walking[kept % TREES_AT_ONCE] = tree;
                    kept += usize::from(T::index(column) != 0);
                }
                count = kept;
            }
            for (&leaf, tree) in nodes.iter().zip(trees) {
                self.score(leaf, combine, &mut totals[tree[2] as usize..]);
            }
        }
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
