//! Softmax and norms, which work on one row at a time.

use fearless_simd::prelude::*;

use crate::functions::{exp_of_negative, log1p};
use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{self, WIDE, Wide, splat};
use crate::{Cpu, Operand};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with a mean of 0 unless `center` is set.
#[derive(Clone, Copy, Debug)]
pub struct Norm<'a> {
    pub center: bool,
    pub epsilon: f32,
    pub scale: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
}

pub fn softmax(cpu: &Cpu, log: bool, width: usize, input: Operand<'_>, output: &mut [f32]) {
    if width < WIDE {
        return cpu.threads.for_each_chunk(
            output,
            (CHUNK / 4).next_multiple_of(width),
            |start, chunk| {
                let input = input.part(start, chunk.len());
                vectorize!(cpu.isa, |simd| softmax_short_rows(simd, log, width, input, chunk));
            },
        );
    }
    for_each_row(cpu, width, input, output, |input, output| {
        vectorize!(cpu.isa, |simd| softmax_row(simd, log, input, output));
    });
}

pub fn normalize(cpu: &Cpu, norm: Norm<'_>, width: usize, input: Operand<'_>, output: &mut [f32]) {
    for_each_row(cpu, width, input, output, |input, output| {
        vectorize!(cpu.isa, |simd| normalize_row(simd, norm, input, output));
    });
}

fn for_each_row(
    cpu: &Cpu,
    width: usize,
    input: Operand<'_>,
    output: &mut [f32],
    visit: impl Fn(Operand<'_>, &mut [f32]) + Sync,
) {
    cpu.threads.for_each_chunk(output, CHUNK.next_multiple_of(width.max(1)), |start, chunk| {
        for (index, row) in chunk.chunks_exact_mut(width).enumerate() {
            visit(input.part(start + index * width, width), row);
        }
    });
}

/// A row fills no vector, so the powers of all rows are taken together.
#[inline(always)]
fn softmax_short_rows<S: Simd>(
    simd: S,
    log: bool,
    width: usize,
    input: Operand<'_>,
    output: &mut [f32],
) {
    if let Operand::Slice(values) = input {
        output.copy_from_slice(values);
    }
    for row in output.chunks_exact_mut(width) {
        let max = row.iter().fold(f32::NEG_INFINITY, |max, &x| if x > max { x } else { max });
        row.iter_mut().for_each(|x| *x -= max);
    }
    if log {
        return output.chunks_mut(WIDE * width).for_each(
            #[inline(always)]
            |rows| subtract_log_sums(simd, width, rows),
        );
    }
    vector::map(
        simd,
        Operand::Output,
        output,
        #[inline(always)]
        |x| exp_of_negative(simd, x),
    );
    for row in output.chunks_exact_mut(width) {
        let share = row.iter().sum::<f32>().recip();
        row.iter_mut().for_each(|x| *x *= share);
    }
}

/// For up to a vector of rows, one in each lane, whose greatest elements are 0.
#[inline(always)]
fn subtract_log_sums<S: Simd>(simd: S, width: usize, rows: &mut [f32]) {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    // The maximum's term is 1, beside which small ones would be lost, so it is counted apart.
    let (mut maxima, mut others) = (zero, zero);
    for column in 0..width {
        let mut lanes = [0.0; WIDE];
        lanes.iter_mut().zip(rows.chunks_exact(width)).for_each(|(lane, row)| *lane = row[column]);
        let x = Wide::load_array(simd, lanes);
        maxima += x.simd_eq(0.0).select(one, zero);
        others += x.simd_eq(0.0).select(zero, exp_of_negative(simd, x));
    }
    for (row, log_sum) in
        rows.chunks_exact_mut(width).zip(log1p(simd, maxima - 1.0 + others).to_array())
    {
        row.iter_mut().for_each(|x| *x -= log_sum);
    }
}

#[inline(always)]
fn softmax_row<S: Simd>(simd: S, log: bool, input: Operand<'_>, output: &mut [f32]) {
    // A NaN may be missed here, but it reaches the whole row through the sum.
    let max = vector::max(simd, input.or(output));
    if log {
        // The maximum's term is 1, beside which small ones would be lost, so it is counted apart.
        let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
        let maxima = vector::sum(
            simd,
            input.or(output),
            #[inline(always)]
            |x| (x - max).simd_eq(0.0).select(one, zero),
        );
        let others = vector::sum(
            simd,
            input.or(output),
            #[inline(always)]
            |x| (x - max).simd_eq(0.0).select(zero, exp_of_negative(simd, x - max)),
        );
        let log_sum = (maxima - 1.0 + others).ln_1p() as f32;
        vector::map(
            simd,
            input,
            output,
            #[inline(always)]
            |x| x - max - log_sum,
        );
    } else {
        vector::map(
            simd,
            input,
            output,
            #[inline(always)]
            |x| exp_of_negative(simd, x - max),
        );
        let share = vector::sum(
            simd,
            output,
            #[inline(always)]
            |x| x,
        )
        .recip() as f32;
        output.iter_mut().for_each(|x| *x *= share);
    }
}

#[inline(always)]
fn normalize_row<S: Simd>(simd: S, norm: Norm<'_>, input: Operand<'_>, output: &mut [f32]) {
    let (values, width) = (input.or(output), output.len() as f64);
    let total = if norm.center {
        vector::sum(
            simd,
            values,
            #[inline(always)]
            |x| x,
        )
    } else {
        0.0
    };
    let mean = (total / width) as f32;
    let squares = vector::sum(
        simd,
        values,
        #[inline(always)]
        |x| (x - mean) * (x - mean),
    );
    let gain = splat(simd, (squares / width + f64::from(norm.epsilon)).sqrt().recip() as f32);

    vector::map(
        simd,
        input,
        output,
        #[inline(always)]
        |x| (x - mean) * gain,
    );
    let row = output.iter_mut();
    match (norm.scale, norm.bias) {
        (Some(scale), Some(bias)) => {
            row.zip(scale).zip(bias).for_each(|((x, a), b)| *x = *x * a + b)
        }
        (Some(scale), None) => row.zip(scale).for_each(|(x, a)| *x *= a),
        (None, Some(bias)) => row.zip(bias).for_each(|(x, b)| *x += b),
        (None, None) => {}
    }
}
