//! The micro-kernel: some rows times some dwords of a panel, summed in registers.

use fearless_simd::prelude::*;

use crate::dot::{Dot, Words};

#[inline(always)]
pub(super) fn part_of<D: Dot<PARTS>, const PARTS: usize>(
    &[near, far]: &[Words<D, PARTS>; 2],
    part: usize,
) -> [Words<D, PARTS>; 2] {
    [D::weight_part(near, part), D::weight_part(far, part)]
}

/// Some dwords of a panel.
#[derive(Clone, Copy)]
pub(super) enum Steps<'a, V, const PARTS: usize> {
    Packed(&'a [[V; 2]]),
    Parts(&'a [[[V; 2]; PARTS]]),
}

/// Adds to `sums` some rows, given with how far apart they are, times `steps`.
#[inline(always)]
pub(super) fn accumulate<D: Dot<PARTS>, const PARTS: usize, const ROWS: usize>(
    dot: D,
    mut sums: [[Words<D, PARTS>; 2]; ROWS],
    lhs: (&[i32], usize),
    steps: Steps<'_, Words<D, PARTS>, PARTS>,
) -> [[Words<D, PARTS>; 2]; ROWS] {
    match steps {
        Steps::Packed(dwords) => {
            let rows = tile_rows::<ROWS, PARTS>(lhs, dwords.len());
            for index in 0..dwords.len() {
                for part in 0..PARTS {
                    let weights = part_of::<D, PARTS>(&dwords[index], part);
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        add(dot, sums, row[index][part], weights);
                    }
                }
            }
        }
        Steps::Parts(parts) => {
            let parts = parts.as_flattened();
            let rows = tile_rows::<ROWS, 1>(lhs, parts.len());
            for index in 0..parts.len() {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    add(dot, sums, row[index][0], parts[index]);
                }
            }
        }
    }
    sums
}

/// Rows of one known length, which lets the loops over them do without checks.
#[inline(always)]
pub(super) fn tile_rows<const ROWS: usize, const STEP: usize>(
    (lhs, stride): (&[i32], usize),
    len: usize,
) -> [&[[i32; STEP]]; ROWS] {
    let mut rows = [&[][..]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &lhs[index * stride..].as_chunks().0[..len];
    }
    rows
}

#[inline(always)]
fn add<D: Dot<PARTS>, const PARTS: usize>(
    dot: D,
    sums: &mut [Words<D, PARTS>; 2],
    lhs: i32,
    [near, far]: [Words<D, PARTS>; 2],
) {
    let lhs = Words::<D, PARTS>::splat(dot.simd(), lhs);
    *sums = [dot.add(sums[0], lhs, near), dot.add(sums[1], lhs, far)];
}
