//! How products of quantised weights are cut into tasks, and into tiles that fit the registers.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Cpu;
use crate::vector::{Native, lanes, load_partial, store_partial};

/// Six rows of two vectors, two of weights, a broadcast and a product fill 16 registers.
pub(crate) const TILE_ROWS: usize = 6;

/// Enough tasks that threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

/// A task of fewer multiplications is not worth handing to another thread.
const MIN_TASK_WORK: usize = 1 << 17;

/// A task's part of the output should still be in the L2 cache when its activation is applied.
const MAX_TASK_OUTPUTS: usize = 1 << 15;

/// Cuts `0..rows` into tiles of about one height, as a last tile of one or two would wait on its
/// own sums.
#[inline(always)]
pub(crate) fn tiles(
    rows: usize,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let count = rows.div_ceil(most);
    let (short, tall_tiles) = (rows / count, rows % count);
    let top = move |tile: usize| tile * short + tile.min(tall_tiles);
    (0..count).map(move |tile| top(tile)..top(tile + 1))
}

/// The length of the fewest equal pieces of at most `most` that cover `total`.
pub(crate) fn evenly(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most).max(1))
}

/// Runs the body with `$value`, which must be one of the options, as a constant.
macro_rules! with_constant {
    ($value:expr, [$($option:literal),+], |$name:ident| $body:expr) => {
        match $value {
            $($option => {
                const $name: usize = $option;
                $body
            })+
            _ => unreachable!("it is one of the options"),
        }
    };
}
pub(crate) use with_constant;

/// Runs the body with a tile's height as a constant.
macro_rules! with_height {
    ($height:expr, |$rows:ident| $body:expr) => {
        $crate::quantised_tile::with_constant!($height, [1, 2, 3, 4, 5, 6], |$rows| $body)
    };
}
pub(crate) use with_height;

/// How many columns a task of `height` rows takes: a whole number of panels.
pub(crate) fn task_width(cpu: &Cpu, [rows, depth, columns]: [usize; 3], height: usize) -> usize {
    let tasks = match cpu.threads.count() {
        1 => 1,
        threads => (threads * TASKS_PER_THREAD).div_ceil(rows.div_ceil(height)),
    };
    let width = columns.div_ceil(tasks).max(MIN_TASK_WORK / (height * depth).max(1));
    width.min(MAX_TASK_OUTPUTS / height).next_multiple_of(2 * cpu.isa.lanes())
}

/// Loads a vector, or the first lanes of one.
#[inline(always)]
pub(crate) fn load_up_to<S: Simd>(simd: S, values: &[f32]) -> Native<S> {
    match values.get(..lanes(simd)) {
        Some(whole) => Native::<S>::from_slice(simd, whole),
        None => load_partial(simd, values, 0.0),
    }
}

/// Stores a vector, or as many of its lanes as fit.
#[inline(always)]
pub(crate) fn store_up_to<S: Simd>(simd: S, vector: Native<S>, values: &mut [f32]) {
    match values.get_mut(..lanes(simd)) {
        Some(whole) => vector.store_slice(whole),
        None => store_partial(vector, values),
    }
}
