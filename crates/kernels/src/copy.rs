//! Strided copies: transposes, slices and broadcasts.

use crate::isa::vectorize;
use crate::product::Unaligned;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::transpose::transpose;
use crate::{Cpu, Isa};

/// Fills `output`, which has `shape`, from `input` read at `start` with `strides`.
pub fn strided<T: bytemuck::Pod + Send + Sync>(
    cpu: &Cpu,
    input: &[T],
    start: usize,
    strides: &[isize],
    shape: &[usize],
    output: &mut [T],
) {
    let runs = Runs::new(shape, [strides]);
    let (inner, outer) = (runs.axis(0), runs.axis(1));
    let step = inner.strides[0];
    let at = |[offset]: [isize; 1]| start.wrapping_add_signed(offset);

    if step > 1 && outer.strides == [1] && size_of::<T>() == 4 {
        let chunk_len = CHUNK.next_multiple_of(16 * inner.len.max(1));
        return cpu.threads.for_each_chunk(output, chunk_len, |mut position, mut rest| {
            while !rest.is_empty() {
                let rows =
                    (outer.len - position / inner.len % outer.len).min(rest.len() / inner.len);
                let (plane, after) = rest.split_at_mut(rows * inner.len);
                let from =
                    (bytemuck::cast_slice(&input[at(runs.offsets(position))..]), step as usize);
                let to = bytemuck::cast_slice_mut(plane);
                match inner.len {
                    2 => interleave::<2>(cpu.isa, from, to),
                    3 => interleave::<3>(cpu.isa, from, to),
                    _ => transpose(cpu.isa, [rows, inner.len], from, (to, inner.len)),
                }
                (position, rest) = (position + rows * inner.len, after);
            }
        });
    }
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |position, chunk| {
        runs.for_each(position, chunk, |offset, run| match step {
            0 => run.fill(input[at(offset)]),
            1 => run.copy_from_slice(&input[at(offset)..][..run.len()]),
            _ => {
                for (index, element) in (0..).zip(run) {
                    *element = input[at([offset[0] + index * step])];
                }
            }
        });
    });
}

/// Transposes fewer lines than a square has, such as an image's colours.
fn interleave<const LINES: usize>(
    isa: Isa,
    (input, stride): (&[Unaligned], usize),
    output: &mut [Unaligned],
) {
    let (rows, _) = output.as_chunks_mut::<LINES>();
    let lines: [_; LINES] = std::array::from_fn(|line| &input[line * stride..][..rows.len()]);
    vectorize!(isa, |_simd| {
        for (index, row) in rows.iter_mut().enumerate() {
            row.iter_mut().zip(lines).for_each(|(word, line)| *word = line[index]);
        }
    });
}
