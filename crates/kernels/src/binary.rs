//! Functions of two elements, and selection, with broadcasting.
//!
//! Strides are those of row-major tensors broadcast to the output, so the innermost is 0 or 1.

use crate::isa::vectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;
use crate::vector::{max_or_nan, min_or_nan};
use crate::{Cpu, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Add,
    Div,
    Max,
    Min,
    Mul,
    Sub,
}

/// One operand's elements along a run of the output.
#[derive(Clone, Copy)]
enum Run<'a> {
    Each(&'a [f32]),
    Same(f32),
    Output,
}

impl<'a> Run<'a> {
    #[inline(always)]
    fn new(operand: Operand<'a>, offset: isize, stride: isize, len: usize) -> Self {
        match operand {
            Operand::Slice(values) if stride == 0 => Self::Same(values[offset as usize]),
            Operand::Slice(values) => Self::Each(&values[offset as usize..][..len]),
            Operand::Output => Self::Output,
        }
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
        vectorize!(cpu.isa, |_simd| runs.for_each(
            start,
            chunk,
            #[inline(always)]
            |offsets, output| {
                let a = Run::new(a, offsets[0], steps[0], output.len());
                let b = Run::new(b, offsets[1], steps[1], output.len());
                match function {
                    Function::Add => zip_run(a, b, output, |a, b| a + b),
                    Function::Div => zip_run(a, b, output, |a, b| a / b),
                    Function::Max => zip_run(a, b, output, max_or_nan),
                    Function::Min => zip_run(a, b, output, min_or_nan),
                    Function::Mul => zip_run(a, b, output, |a, b| a * b),
                    Function::Sub => zip_run(a, b, output, |a, b| a - b),
                }
            }
        ));
    });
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

/// Takes `yes` where the condition is not 0, and `no` elsewhere.
pub fn select(
    cpu: &Cpu,
    (condition, condition_strides): (&[u8], &[isize]),
    [(yes, yes_strides), (no, no_strides)]: [(&[f32], &[isize]); 2],
    shape: &[usize],
    output: &mut [f32],
) {
    let runs = Runs::new(shape, [condition_strides, yes_strides, no_strides]);
    let steps = runs.axis(0).strides;
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        vectorize!(cpu.isa, |_simd| runs.for_each(
            start,
            chunk,
            #[inline(always)]
            |offsets, output| {
                let yes = Run::new(Operand::Slice(yes), offsets[1], steps[1], output.len());
                let no = Run::new(Operand::Slice(no), offsets[2], steps[2], output.len());
                let condition = &condition[offsets[0] as usize..];
                if steps[0] == 0 {
                    return zip_run(if condition[0] != 0 { yes } else { no }, no, output, |x, _| x);
                }
                let flagged = output.iter_mut().zip(condition);
                let pick = |flag: &u8, yes: f32, no: f32| if *flag != 0 { yes } else { no };
                match (yes, no) {
                    (Run::Each(a), Run::Each(b)) => flagged
                        .zip(a)
                        .zip(b)
                        .for_each(|(((y, flag), &a), &b)| *y = pick(flag, a, b)),
                    (Run::Each(a), Run::Same(b)) => {
                        flagged.zip(a).for_each(|((y, flag), &a)| *y = pick(flag, a, b))
                    }
                    (Run::Same(a), Run::Each(b)) => {
                        flagged.zip(b).for_each(|((y, flag), &b)| *y = pick(flag, a, b))
                    }
                    (Run::Same(a), Run::Same(b)) => {
                        flagged.for_each(|(y, flag)| *y = pick(flag, a, b))
                    }
                    _ => unreachable!("both choices are slices"),
                }
            }
        ));
    });
}
