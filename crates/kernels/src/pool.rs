//! Pooling of channels-last images.

use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{combine, max_or_nan};
use crate::{Cpu, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Max,
    /// Padding is left out of the count.
    Mean,
    /// Padding counts as zeros.
    MeanWithPadding,
}

pub fn pool(
    cpu: &Cpu,
    function: Function,
    window: &Window,
    channels: usize,
    input: &[f32],
    output: &mut [f32],
) {
    let row_len = window.x.output * channels;
    cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(row_len.max(1)), |start, rows| {
        for (row, output) in (start / row_len..).zip(rows.chunks_exact_mut(row_len)) {
            vectorize!(cpu.isa, |_simd| pool_row(function, window, channels, input, row, output));
        }
    });
}

#[inline(always)]
fn pool_row(
    function: Function,
    window: &Window,
    channels: usize,
    input: &[f32],
    line: usize,
    output: &mut [f32],
) {
    let (Window { z, y, x }, place @ [_, plane, row]) = (window, window.place_of_line(line));
    let (z_taps, y_taps) = (z.taps(plane), y.taps(row));
    let padded_lines = z.padded_taps(plane) * y.padded_taps(row);
    for (column, pixel) in output.chunks_exact_mut(channels).enumerate() {
        let x_taps = x.taps(column);
        pixel.fill(if function == Function::Max { f32::NEG_INFINITY } else { 0.0 });
        for z_tap in z_taps.clone() {
            for y_tap in y_taps.clone() {
                let line_start = window.source_line(place, [z_tap, y_tap]) * x.input;
                for x_tap in x_taps.clone() {
                    let source = line_start + x.source(column, x_tap);
                    let values = &input[source * channels..][..channels];
                    match function {
                        Function::Max => combine(pixel, values, max_or_nan),
                        _ => combine(pixel, values, |sum, value| sum + value),
                    }
                }
            }
        }
        let count = match function {
            Function::Max => continue,
            Function::Mean => z_taps.len() * y_taps.len() * x_taps.len(),
            Function::MeanWithPadding => padded_lines * x.padded_taps(column),
        };
        pixel.iter_mut().for_each(|sum| *sum /= count as f32);
    }
}
