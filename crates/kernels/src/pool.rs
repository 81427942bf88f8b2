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
    let Window { y, x } = window;
    let row_len = x.output * channels;
    cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(row_len.max(1)), |start, rows| {
        for (row, output) in (start / row_len..).zip(rows.chunks_exact_mut(row_len)) {
            let image = &input[row / y.output * window.input_pixels() * channels..];
            vectorize!(cpu.isa, |_simd| pool_row(
                function,
                window,
                channels,
                image,
                row % y.output,
                output
            ));
        }
    });
}

#[inline(always)]
fn pool_row(
    function: Function,
    window: &Window,
    channels: usize,
    image: &[f32],
    row: usize,
    output: &mut [f32],
) {
    let Window { y, x } = window;
    for (column, pixel) in output.chunks_exact_mut(channels).enumerate() {
        let (y_taps, x_taps) = (y.taps(row), x.taps(column));
        pixel.fill(if function == Function::Max { f32::NEG_INFINITY } else { 0.0 });
        for y_tap in y_taps.clone() {
            for x_tap in x_taps.clone() {
                let source = y.source(row, y_tap) * x.input + x.source(column, x_tap);
                let values = &image[source * channels..][..channels];
                match function {
                    Function::Max => combine(pixel, values, max_or_nan),
                    _ => combine(pixel, values, |sum, value| sum + value),
                }
            }
        }
        let count = match function {
            Function::Max => continue,
            Function::Mean => y_taps.len() * x_taps.len(),
            Function::MeanWithPadding => y.padded_taps(row) * x.padded_taps(column),
        };
        pixel.iter_mut().for_each(|sum| *sum /= count as f32);
    }
}
