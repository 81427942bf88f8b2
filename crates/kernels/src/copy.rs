//! Strided copies: transposes, slices and broadcasts.

use crate::Cpu;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::transpose::transpose;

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
                transpose(
                    cpu.isa,
                    [rows, inner.len],
                    from,
                    (bytemuck::cast_slice_mut(plane), inner.len),
                );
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
