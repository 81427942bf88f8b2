//! Functions of two elements, with broadcasting.
//!
//! Strides are those of row-major tensors broadcast to the output, so the innermost is 0 or 1.

use fearless_simd::prelude::*;

use crate::isa::vectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::vector::{WIDE, Wide, load, load_partial, max_or_nan, min_or_nan, splat, store_partial};
use crate::{Cpu, Operand, functions};

/// Comparisons give 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Add,
    Div,
    Equal,
    Less,
    LessEqual,
    Max,
    Min,
    Mul,
    Pow,
    Sub,
}

/// One operand's elements along a run of the output.
#[derive(Clone, Copy)]
pub(crate) enum Run<'a> {
    Each(&'a [f32]),
    Same(f32),
    Output,
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn new(operand: Operand<'a>, offset: isize, stride: isize, len: usize) -> Self {
        match operand {
            Operand::Slice(values) if stride == 0 => Self::Same(values[offset as usize]),
            Operand::Slice(values) => Self::Each(&values[offset as usize..][..len]),
            Operand::Output => Self::Output,
        }
    }

    /// The elements for `output`, which is at most a vector long and begins at `at` in the run.
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, at: usize, output: &[f32]) -> Wide<S> {
        let values = match self {
            Self::Each(values) => &values[at..],
            Self::Same(value) => return splat(simd, value),
            Self::Output => output,
        };
        if values.len() < WIDE { load_partial(simd, values, 1.0) } else { load(simd, values, 0) }
    }
}

pub fn zip(
    cpu: &Cpu,
    function: Function,
    [(a, a_strides), (b, b_strides)]: [(Operand<'_>, &[isize]); 2],
    shape: &[usize],
    output: &mut [f32],
) {
    let runs = Runs::new(shape, [a_strides, b_strides]);
    let steps = runs.axis(0).strides;
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        vectorize!(cpu.isa, |simd| runs.for_each(
            start,
            chunk,
            #[inline(always)]
            |offsets, output| {
                let a = Run::new(a, offsets[0], steps[0], output.len());
                let b = Run::new(b, offsets[1], steps[1], output.len());
                apply(simd, function, a, b, output);
            }
        ));
    });
}

#[inline(always)]
pub(crate) fn apply<S: Simd>(
    simd: S,
    function: Function,
    a: Run<'_>,
    b: Run<'_>,
    output: &mut [f32],
) {
    match function {
        Function::Add => zip_run(a, b, output, |a, b| a + b),
        Function::Div => zip_run(a, b, output, |a, b| a / b),
        Function::Equal => zip_run(a, b, output, |a, b| (a == b).into()),
        Function::Less => zip_run(a, b, output, |a, b| (a < b).into()),
        Function::LessEqual => zip_run(a, b, output, |a, b| (a <= b).into()),
        Function::Max => zip_run(a, b, output, max_or_nan),
        Function::Min => zip_run(a, b, output, min_or_nan),
        Function::Mul => zip_run(a, b, output, |a, b| a * b),
        Function::Pow => raise_run(simd, a, b, output),
        Function::Sub => zip_run(a, b, output, |a, b| a - b),
    }
}

/// Each case is a plain loop, which the compiler vectorises.
#[inline(always)]
fn zip_run(a: Run<'_>, b: Run<'_>, output: &mut [f32], f: impl Fn(f32, f32) -> f32) {
    let output = output.iter_mut();
    match (a, b) {
        (Run::Each(a), Run::Each(b)) => output.zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
        (Run::Each(a), Run::Same(b)) => output.zip(a).for_each(|(y, &a)| *y = f(a, b)),
        (Run::Each(a), Run::Output) => output.zip(a).for_each(|(y, &a)| *y = f(a, *y)),
        (Run::Same(a), Run::Each(b)) => output.zip(b).for_each(|(y, &b)| *y = f(a, b)),
        (Run::Same(a), Run::Same(b)) => output.for_each(|y| *y = f(a, b)),
        (Run::Same(a), Run::Output) => output.for_each(|y| *y = f(a, *y)),
        (Run::Output, Run::Each(b)) => output.zip(b).for_each(|(y, &b)| *y = f(*y, b)),
        (Run::Output, Run::Same(b)) => output.for_each(|y| *y = f(*y, b)),
        (Run::Output, Run::Output) => output.for_each(|y| *y = f(*y, *y)),
    }
}

#[inline(always)]
fn raise_run<S: Simd>(simd: S, base: Run<'_>, exponent: Run<'_>, output: &mut [f32]) {
    for (at, output) in (0..).step_by(WIDE).zip(output.chunks_mut(WIDE)) {
        let (base, exponent) = (base.load(simd, at, output), exponent.load(simd, at, output));
        let powers = functions::pow(simd, base, exponent);
        if output.len() < WIDE { store_partial(powers, output) } else { powers.store_slice(output) }
    }
}
