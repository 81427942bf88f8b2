//! The element-wise steps that have one right answer: logic, comparisons, casts and arithmetic on
//! integers.
//!
//! Strides are as in [`binary`](crate::binary).

use crate::Cpu;
use crate::isa::vectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;

/// Sets each element of `output` to its position.
pub fn iota(cpu: &Cpu, output: &mut [i64]) {
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        chunk.iter_mut().zip(start..).for_each(|(y, position)| *y = position as i64);
    });
}

/// Sets each element of `output` to `f` of the input's.
pub fn map<T: Copy + Sync, Y: Send>(
    cpu: &Cpu,
    input: &[T],
    output: &mut [Y],
    f: impl Fn(T) -> Y + Sync,
) {
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        let input = &input[start..][..chunk.len()];
        vectorize!(cpu.isa, |_simd| chunk.iter_mut().zip(input).for_each(|(y, &x)| *y = f(x)));
    });
}

/// Sets each element of `output` to `f` of the operands' elements.
pub fn zip<T: Copy + Sync, Y: Send>(
    cpu: &Cpu,
    [(a, a_strides), (b, b_strides)]: [(&[T], &[isize]); 2],
    shape: &[usize],
    output: &mut [Y],
    f: impl Fn(T, T) -> Y + Sync,
) {
    let runs = Runs::new(shape, [a_strides, b_strides]);
    let steps = runs.axis(0).strides;
    cpu.threads.for_each_chunk(output, 2 * CHUNK, |start, chunk| {
        vectorize!(cpu.isa, |_simd| runs.for_each(
            start,
            chunk,
            #[inline(always)]
            |offsets, output| {
                let (a, b) = (&a[offsets[0] as usize..], &b[offsets[1] as usize..]);
                let (output, first_a, first_b) = (output.iter_mut(), a[0], b[0]);
                match steps {
                    [0, 0] => output.for_each(|y| *y = f(first_a, first_b)),
                    [0, _] => output.zip(b).for_each(|(y, &b)| *y = f(first_a, b)),
                    [_, 0] => output.zip(a).for_each(|(y, &a)| *y = f(a, first_b)),
                    _ => output.zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
                }
            }
        ));
    });
}
