//! Strided copies: transposes, slices and broadcasts.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::isa::autovectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::transpose::transpose;
use crate::{Cpu, Isa};

/// Up to this many lines are interleaved, or taken apart, by a loop of their own.
const FEW_LINES: usize = 4;

/// Runs of up to this many bytes are copied by two moves each.
const SHORT_RUN_BYTES: usize = 128;

/// Fills `output`, which has `shape`, from `input` read at `start` with `strides`. The elements have
/// 1, 2, 4 or 8 bytes.
pub fn strided<T: Pod>(
    cpu: &Cpu,
    input: &[T],
    start: usize,
    strides: &[isize],
    shape: &[usize],
    output: &mut [T],
) {
    let (runs, input, output) =
        (Runs::new(shape, [strides]), cast_slice(input), cast_slice_mut(output));
    copy_bytes(cpu, size_of::<T>(), (input, start), &runs, output);
}

fn copy_bytes(
    cpu: &Cpu,
    width: usize,
    (input, start): (&[u8], usize),
    runs: &Runs<1>,
    output: &mut [u8],
) {
    // Pairs and the like move best as one wider element.
    let len = runs.axis(0).len;
    if matches!(width * len, 2 | 4 | 8)
        && let Some(wider) = runs.of_whole_runs()
    {
        let skipped = start % len * width;
        return copy_bytes(cpu, width * len, (&input[skipped..], start / len), &wider, output);
    }
    match width {
        1 => copy::<1>(cpu, (input.as_chunks().0, start), runs, output.as_chunks_mut().0),
        2 => copy::<2>(cpu, (input.as_chunks().0, start), runs, output.as_chunks_mut().0),
        4 => copy::<4>(cpu, (input.as_chunks().0, start), runs, output.as_chunks_mut().0),
        _ => copy::<8>(cpu, (input.as_chunks().0, start), runs, output.as_chunks_mut().0),
    }
}

fn copy<const WIDTH: usize>(
    cpu: &Cpu,
    (input, start): (&[[u8; WIDTH]], usize),
    runs: &Runs<1>,
    output: &mut [[u8; WIDTH]],
) {
    let (inner, outer) = (runs.axis(0), runs.axis(1));
    let (step, at) = (inner.strides[0], |[offset]: [isize; 1]| start.wrapping_add_signed(offset));
    let is_short = inner.len <= FEW_LINES;
    let is_transposed = step > 1 && outer.strides == [1] && (is_short || outer.len > FEW_LINES);
    let has_short_runs = step == 1 && inner.len * WIDTH <= SHORT_RUN_BYTES;
    if !is_transposed && (!is_short && !has_short_runs || outer.len == 1) {
        return cpu.threads.for_each_chunk(output, 2 * CHUNK, |position, chunk| {
            runs.for_each(position, chunk, |offset, run| {
                copy_run(cpu.isa, input, at(offset), step, run)
            });
        });
    }
    let (chunk_len, steps) =
        (CHUNK.next_multiple_of(64 / WIDTH * inner.len), [outer.strides[0], step]);
    cpu.threads.for_each_chunk(output, chunk_len, |position, chunk| {
        runs.for_each_plane(position, chunk, |offset, plane| match (at(offset), inner.len) {
            (first, len) if has_short_runs => {
                let (from, down) =
                    ((input.as_flattened(), first * WIDTH), steps[0] * WIDTH as isize);
                copy_short_runs(from, down, len * WIDTH, plane.as_flattened_mut());
            }
            (first, 2) => copy_short_rows::<WIDTH, 2>(cpu.isa, input, first, steps, plane),
            (first, 3) => copy_short_rows::<WIDTH, 3>(cpu.isa, input, first, steps, plane),
            (first, 4) => copy_short_rows::<WIDTH, 4>(cpu.isa, input, first, steps, plane),
            (first, len) => transpose(
                cpu.isa,
                [plane.len() / len, len],
                (&input[first..], step as usize),
                (plane, len),
            ),
        });
    });
}

/// Fills `output` with runs of `len`, which begin `down` apart. There are 2 to [`SHORT_RUN_BYTES`].
#[inline(always)]
fn copy_short_runs(
    (input, mut first): (&[u8], usize),
    down: isize,
    len: usize,
    mut output: &mut [u8],
) {
    if down == 0 && output.len() > 16 * len {
        output[..len].copy_from_slice(&input[first..][..len]);
        let mut done = len;
        while done < output.len() {
            output.copy_within(..done.min(output.len() - done), done);
            done *= 2;
        }
        return;
    }
    macro_rules! each {
        ($bytes:literal) => {
            while let Some(run) = output.split_off_mut(..len) {
                copy_ends::<u8, $bytes>(&input[first..][..len], run);
                first = first.wrapping_add_signed(down);
            }
        };
    }
    match len {
        ..=3 => each!(2),
        4..=7 => each!(4),
        8..=16 => each!(8),
        17..=32 => each!(16),
        33..=64 => each!(32),
        _ => each!(64),
    }
}

/// `copy_from_slice`, without its slow cases.
#[inline(always)]
pub(crate) fn contiguous<T: Copy>(from: &[T], to: &mut [T]) {
    match size_of_val(from) {
        4..=7 => copy_ends::<T, 4>(from, to),
        8..=16 => copy_ends::<T, 8>(from, to),
        17..=32 => copy_ends::<T, 16>(from, to),
        33..=64 => copy_ends::<T, 32>(from, to),
        _ => copy_in_pieces(from, to),
    }
}

/// Two moves of `BYTES`, which may overlap, cost less than a call.
#[inline(always)]
fn copy_ends<T: Copy, const BYTES: usize>(from: &[T], to: &mut [T]) {
    let len = BYTES.div_ceil(size_of::<T>());
    to[..len].copy_from_slice(&from[..len]);
    to[from.len() - len..].copy_from_slice(&from[from.len() - len..]);
}

/// On AMD's Zen 3, the instruction that glibc copies over 2 KiB with is ten times as slow where the
/// target begins just after the source within their pages. Short pieces avoid it.
#[inline(always)]
fn copy_in_pieces<T: Copy>(from: &[T], to: &mut [T]) {
    const PIECE_BYTES: usize = 2048;
    let lead = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
    if size_of_val(from) <= PIECE_BYTES || !(1..32).contains(&lead) {
        return to.copy_from_slice(from);
    }
    let len = PIECE_BYTES / size_of::<T>();
    to.chunks_mut(len).zip(from.chunks(len)).for_each(|(to, from)| to.copy_from_slice(from));
}

#[inline(always)]
pub(crate) fn copy_run<T: Copy>(isa: Isa, input: &[T], first: usize, step: isize, run: &mut [T]) {
    match step {
        0 => run.fill(input[first]),
        1 => contiguous(&input[first..][..run.len()], run),
        2 => take_every::<T, 2>(isa, &input[first..], run),
        3 => take_every::<T, 3>(isa, &input[first..], run),
        4 => take_every::<T, 4>(isa, &input[first..], run),
        _ => {
            for (index, element) in (0..).zip(run) {
                *element = input[first.wrapping_add_signed(index * step)];
            }
        }
    }
}

fn take_every<T: Copy, const STEP: usize>(isa: Isa, input: &[T], run: &mut [T]) {
    let Some((last, run)) = run.split_last_mut() else { return };
    *last = input[run.len() * STEP];
    let each = run.iter_mut().zip(input.as_chunks::<STEP>().0);
    autovectorize!(isa, each.for_each(|(element, group)| *element = group[0]));
}

/// Copies rows of so few elements that a loop over each would cost more than it does.
fn copy_short_rows<const WIDTH: usize, const LEN: usize>(
    isa: Isa,
    input: &[[u8; WIDTH]],
    first: usize,
    [down, across]: [isize; 2],
    output: &mut [[u8; WIDTH]],
) {
    let (rows, _) = output.as_chunks_mut::<LEN>();
    let start = |column: usize| first.wrapping_add_signed(column as isize * across);
    if (down, across) == (1, 0) {
        let each = rows.iter_mut().zip(&input[first..]);
        return autovectorize!(isa, each.for_each(|(row, &element)| *row = [element; LEN]));
    }
    if down == 1 {
        let lines: [_; LEN] = std::array::from_fn(|column| &input[start(column)..][..rows.len()]);
        return autovectorize!(
            isa,
            for (index, row) in rows.iter_mut().enumerate() {
                row.iter_mut().zip(lines).for_each(|(element, line)| *element = line[index]);
            }
        );
    }
    for (index, row) in (0..).zip(rows) {
        *row = std::array::from_fn(|column| input[start(column).wrapping_add_signed(index * down)]);
    }
}
