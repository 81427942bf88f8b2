//! Joins tensors of any element type.

use crate::Cpu;
use crate::copy::contiguous;
use crate::isa::autovectorize;
use crate::threads::CHUNK;

const CHUNK_BYTES: usize = 8 * CHUNK;

/// Makes each of the `rows` of `output` from the same row of every part in turn.
pub fn concat<'a>(
    cpu: &Cpu,
    parts: impl Iterator<Item = &'a [u8]> + Clone + Sync,
    rows: usize,
    output: &mut [u8],
) {
    let row_len = output.len() / rows;
    // Columns of one narrow width are interleaved in vectors.
    let (count, width) =
        (parts.clone().count(), parts.clone().next().map_or(0, |it| it.len() / rows));
    if parts.clone().all(|part| part.len() == width * rows) {
        macro_rules! interleaved {
            ($(($count:literal, $width:literal))*) => {
                match (count, width) {
                    $(($count, $width) => return interleave::<$count, $width>(cpu, parts, output),)*
                    _ => {}
                }
            };
        }
        interleaved!((2, 1)(3, 1)(4, 1)(2, 4)(3, 4)(4, 4)(2, 8));
    }
    if row_len <= CHUNK_BYTES {
        cpu.threads.for_each_chunk(
            output,
            CHUNK_BYTES.next_multiple_of(row_len),
            |start, chunk| {
                let mut column = 0;
                for part in parts.clone().filter(|part| !part.is_empty()) {
                    let width = part.len() / rows;
                    let from = &part[start / row_len * width..];
                    // A width that is known here makes each copy a move instead of a call.
                    match width {
                        1 => copy_columns(from, 1, &mut chunk[column..], row_len),
                        2 => copy_columns(from, 2, &mut chunk[column..], row_len),
                        4 => copy_columns(from, 4, &mut chunk[column..], row_len),
                        8 => copy_columns(from, 8, &mut chunk[column..], row_len),
                        _ => copy_columns(from, width, &mut chunk[column..], row_len),
                    }
                    column += width;
                }
            },
        );
    } else {
        cpu.threads.for_each_chunk(output, CHUNK_BYTES, |start, mut rest| {
            let (row, mut skipped) = (start / row_len, start % row_len);
            let pieces = (row..rows).flat_map(|row| {
                parts.clone().map(move |part| &part[part.len() / rows * row..][..part.len() / rows])
            });
            for piece in pieces {
                let wanted = piece.get(skipped..).unwrap_or_default();
                let (to, after) = rest.split_at_mut(wanted.len().min(rest.len()));
                contiguous(&wanted[..to.len()], to);
                (skipped, rest) = (skipped.saturating_sub(piece.len()), after);
                if rest.is_empty() {
                    break;
                }
            }
        });
    }
}

fn interleave<'a, const COUNT: usize, const WIDTH: usize>(
    cpu: &Cpu,
    mut parts: impl Iterator<Item = &'a [u8]>,
    output: &mut [u8],
) {
    let columns: [&[[u8; WIDTH]]; COUNT] =
        std::array::from_fn(|_| parts.next().unwrap_or_default().as_chunks().0);
    let rows = output.as_chunks_mut::<WIDTH>().0.as_chunks_mut::<COUNT>().0;
    cpu.threads.for_each_chunk(rows, CHUNK_BYTES / (COUNT * WIDTH), |start, rows| {
        let columns = columns.map(|column| &column[start..][..rows.len()]);
        autovectorize!(
            cpu.isa,
            for (index, row) in rows.iter_mut().enumerate() {
                row.iter_mut().zip(columns).for_each(|(element, column)| *element = column[index]);
            }
        );
    });
}

#[inline(always)]
fn copy_columns(from: &[u8], width: usize, to: &mut [u8], row_len: usize) {
    for (to, from) in to.chunks_mut(row_len).zip(from.chunks_exact(width)) {
        contiguous(from, &mut to[..width]);
    }
}
