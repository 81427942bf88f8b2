//! Moves SIMD work on finished sums up between the products of other sums.
//!
//! The accumulators are idle while the array loads a tile, so that much SIMD work is free there.

use std::collections::HashMap;

use crate::{Instruction, Simd, Store};

/// Reorders one layer's instructions. The SIMD ones keep their order, and so do the others.
pub(super) fn interleave_simd(instructions: &mut [Instruction], lanes: usize) {
    for part in instructions.chunk_by_mut(|a, b| !is_simd(a) || is_simd(b)) {
        let (before, simd) = part.split_at(part.partition_point(|it| !is_simd(it)));
        if !simd.is_empty() && before.iter().any(|it| matches!(it, Instruction::MatMul { .. })) {
            let merged = merge(before, simd, lanes);
            part.copy_from_slice(&merged);
        }
    }
}

/// How many SIMD instructions would be free if they followed `instructions`. Each is given as the
/// sums that it reads and writes.
pub(super) fn free_instructions(
    instructions: &[Instruction],
    simd: impl Iterator<Item = [Option<usize>; 2]>,
    lanes: usize,
) -> usize {
    places(instructions.rsplit(is_simd).next().unwrap_or_default(), simd, lanes).len()
}

fn is_simd(instruction: &Instruction) -> bool {
    matches!(instruction, Instruction::Simd(_))
}

fn merge(before: &[Instruction], simd: &[Instruction], lanes: usize) -> Vec<Instruction> {
    let accesses = simd.iter().map(|instruction| match *instruction {
        Instruction::Simd(Simd { read, write, .. }) => [read, write],
        _ => [None; 2],
    });
    let places = places(before, accesses, lanes).into_iter().chain(std::iter::repeat(before.len()));
    let mut merged: Vec<_> = places.zip(simd).chain(before.iter().enumerate()).collect();
    merged.sort_by_key(|it| it.0);
    merged.into_iter().map(|it| *it.1).collect()
}

/// For as many SIMD instructions as are free, the position in `before` that they go in front of.
fn places(
    before: &[Instruction],
    simd: impl Iterator<Item = [Option<usize>; 2]>,
    lanes: usize,
) -> Vec<usize> {
    let mut last_uses = HashMap::new();
    for (position, instruction) in before.iter().enumerate() {
        let (sums, count) = match *instruction {
            Instruction::MatMul { sums, count, .. } => (sums, count),
            Instruction::DataMove { route, other, count, .. }
                if route.other() == Store::Accumulators =>
            {
                (other, count)
            }
            _ => continue,
        };
        last_uses.extend((0..count).map(|at| (sums.item(at), position)));
    }

    let (mut places, mut waiting, mut is_draining) = (Vec::new(), simd.peekable(), false);
    for (position, instruction) in before.iter().enumerate() {
        let is_load = matches!(instruction, Instruction::LoadWeights { .. });
        let mut free = if is_load && std::mem::take(&mut is_draining) { lanes + 1 } else { 0 };
        while let Some(sums) = waiting.peek() {
            let cycles = 2 * sums.iter().flatten().count();
            let is_done = |sum: &usize| last_uses.get(sum).is_none_or(|&last| last < position);
            if cycles.max(1) > free || !sums.iter().flatten().all(is_done) {
                break;
            }
            free -= cycles;
            places.extend(waiting.next().map(|_| position));
        }
        is_draining |= matches!(instruction, Instruction::MatMul { .. });
    }
    places
}
