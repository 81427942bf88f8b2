//! Picks slices of any element type by index.

use crate::Cpu;
use crate::isa::vectorize;
use crate::threads::CHUNK;

/// Negative ones count from the end.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRange;

/// Blocks of `len` slices, each of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Slices<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
    pub width: usize,
}

/// Fills `output` with a slice for each index, from one block after another.
pub fn gather(
    cpu: &Cpu,
    from: Slices<'_>,
    indices: Indices<'_>,
    output: &mut [u8],
) -> Result<(), OutOfRange> {
    match indices {
        Indices::I32(indices) => gather_by(cpu, from, indices, output),
        Indices::I64(indices) => gather_by(cpu, from, indices, output),
    }
}

fn gather_by<I: Copy + Into<i64> + Sync>(
    cpu: &Cpu,
    from: Slices<'_>,
    indices: &[I],
    output: &mut [u8],
) -> Result<(), OutOfRange> {
    let valid = -(from.len as i64)..from.len as i64;
    // Without an early exit, this loop is vectorised.
    let are_valid = vectorize!(cpu.isa, |_simd| indices
        .iter()
        .fold(true, |all, &index| all & valid.contains(&index.into())));
    if !are_valid {
        return Err(OutOfRange);
    }
    let slices_per_chunk = (8 * CHUNK / from.width.max(1)).clamp(1, CHUNK);
    cpu.threads.for_each_chunk(output, slices_per_chunk * from.width, |start, chunk| {
        // A width that is known here makes each copy a move or two instead of a call.
        macro_rules! copy_with_widths {
            ($($width:literal)*) => {
                match from.width {
                    $($width => copy(Slices { width: $width, ..from }, indices, start, chunk),)*
                    _ => copy(from, indices, start, chunk),
                }
            };
        }
        copy_with_widths!(1 2 3 4 8 12 16 32);
    });
    Ok(())
}

/// Fills `chunk`, which begins at byte `start` of the output.
#[inline(always)]
fn copy<I: Copy + Into<i64>>(from: Slices<'_>, indices: &[I], start: usize, chunk: &mut [u8]) {
    let Slices { bytes, len, width } = from;
    let (first_block, skipped) = (start / width / indices.len(), start / width % indices.len());
    let (mut wanted, mut rest) = (&indices[skipped..], chunk);
    let mut blocks = &bytes[first_block * len * width..];
    while !rest.is_empty() {
        let (slices, after) = rest.split_at_mut(rest.len().min(wanted.len() * width));
        for (slice, &index) in slices.chunks_exact_mut(width).zip(wanted) {
            let index: i64 = index.into();
            let picked = if index < 0 { index + len as i64 } else { index } as usize;
            slice.copy_from_slice(&blocks[picked * width..][..width]);
        }
        (wanted, rest, blocks) = (indices, after, &blocks[len * width..]);
    }
}
