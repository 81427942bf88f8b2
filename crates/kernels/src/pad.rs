//! Extends or crops tensors of any element type.

use bytemuck::Pod;

use crate::Cpu;
use crate::threads::CHUNK;

/// One axis. A negative amount of padding crops.
#[derive(Clone, Copy, Debug, Default)]
pub struct PaddedAxis {
    pub input: usize,
    pub output: usize,
    /// The first element of the input that is kept, and how many are.
    pub first: usize,
    pub kept: usize,
    /// The padding before those.
    pub before: usize,
}

/// Says which of so many kept elements fills a position outside them, or `None` for the constant.
pub type Border<'a> = &'a (dyn Fn(isize, usize) -> Option<usize> + Sync);

impl PaddedAxis {
    /// For an axis that is not cropped or last, of which the input lacks its first `missing`
    /// elements, and the output its first `skipped`.
    pub fn in_band(self, [missing, skipped]: [usize; 2]) -> Self {
        Self { first: missing.wrapping_neg(), before: self.before.wrapping_sub(skipped), ..self }
    }

    #[inline(always)]
    fn source(&self, position: usize, border: Border<'_>) -> Option<usize> {
        let at = position.wrapping_sub(self.before);
        (if at < self.kept { Some(at) } else { border(at as isize, self.kept) })
            .map(|at| self.first.wrapping_add(at))
    }
}

/// The `axes` end with one that is padded, and each of its elements is `unit` of the tensor's.
pub fn pad<T: Pod + Send + Sync>(
    cpu: &Cpu,
    (axes, unit): (&[PaddedAxis], usize),
    (border, constant): (Border<'_>, T),
    input: &[T],
    output: &mut [T],
) {
    let (row, outer) = axes.split_last().expect("an axis is padded");
    let flat = PaddedAxis { input: 1, output: 1, kept: 1, ..PaddedAxis::default() };
    let (column, outer) = outer.split_last().unwrap_or((&flat, outer));
    let (from_len, to_len) = (row.input * unit, row.output * unit);
    cpu.threads.for_each_chunk(output, (2 * CHUNK).next_multiple_of(to_len), |start, chunk| {
        let (mut plane, mut place) =
            (start / to_len / column.output, start / to_len % column.output);
        let mut source_plane = source_of(outer, plane, border);
        for to in chunk.chunks_exact_mut(to_len) {
            match source_plane.zip(column.source(place, border)) {
                Some((plane, line)) => {
                    let from = &input[(plane * column.input + line) * from_len..][..from_len];
                    pad_row(row, unit, (border, constant), from, to);
                }
                None => to.fill(constant),
            }
            place += 1;
            if place == column.output {
                (plane, place) = (plane + 1, 0);
                source_plane = source_of(outer, plane, border);
            }
        }
    });
}

/// The input's position along `axes` that fills the output's.
fn source_of(axes: &[PaddedAxis], mut position: usize, border: Border<'_>) -> Option<usize> {
    let (mut source, mut stride) = (0, 1);
    for axis in axes.iter().rev() {
        source += stride * axis.source(position % axis.output, border)?;
        (position, stride) = (position / axis.output, stride * axis.input);
    }
    Some(source)
}

#[inline(always)]
fn pad_row<T: Copy>(
    row: &PaddedAxis,
    unit: usize,
    (border, constant): (Border<'_>, T),
    from: &[T],
    to: &mut [T],
) {
    to[row.before * unit..][..row.kept * unit]
        .copy_from_slice(&from[row.first * unit..][..row.kept * unit]);
    for position in (0..row.before).chain(row.before + row.kept..row.output) {
        match (row.source(position, border), unit) {
            (Some(source), 1) => to[position] = from[source],
            (Some(source), _) => {
                to[position * unit..][..unit].copy_from_slice(&from[source * unit..][..unit])
            }
            (None, _) => to[position * unit..][..unit].fill(constant),
        }
    }
}
