//! Chooses between two operands of any element type, with broadcasting.
//!
//! Strides are as in [`binary`](crate::binary), and count elements.

use crate::Cpu;
use crate::isa::vectorize;
use crate::runs::Runs;
use crate::threads::CHUNK;

/// Takes `yes` where the condition is not 0, and `no` elsewhere. Their elements have `width` bytes,
/// and are aligned to that.
pub fn select(
    cpu: &Cpu,
    width: usize,
    [condition, yes, no]: [(&[u8], &[isize]); 3],
    shape: &[usize],
    output: &mut [u8],
) {
    let runs = Runs::new(shape, [condition.1, yes.1, no.1]);
    let select_words = match width {
        1 => select_as::<u8>,
        2 => select_as::<u16>,
        4 => select_as::<u32>,
        _ => select_as::<u64>,
    };
    select_words(cpu, &runs, [condition.0, yes.0, no.0], output);
}

fn select_as<T: bytemuck::Pod + Send + Sync>(
    cpu: &Cpu,
    runs: &Runs<3>,
    [condition, yes, no]: [&[u8]; 3],
    output: &mut [u8],
) {
    let [yes, no]: [&[T]; 2] = [yes, no].map(bytemuck::cast_slice);
    let steps = runs.axis(0).strides;
    cpu.threads.for_each_chunk(bytemuck::cast_slice_mut(output), 2 * CHUNK, |start, chunk| {
        vectorize!(cpu.isa, |_simd| runs.for_each(
            start,
            chunk,
            #[inline(always)]
            |offsets, output| {
                let flags = &condition[offsets[0] as usize..];
                let (yes, no) = (&yes[offsets[1] as usize..], &no[offsets[2] as usize..]);
                select_run(steps, flags, yes, no, output);
            }
        ));
    });
}

/// Each case is a plain loop, which the compiler vectorises.
#[inline(always)]
pub(crate) fn select_run<F: Default + PartialEq, T: Copy>(
    steps: [isize; 3],
    flags: &[F],
    yes: &[T],
    no: &[T],
    output: &mut [T],
) {
    if steps[0] == 0 {
        return match if flags[0] != F::default() { (yes, steps[1]) } else { (no, steps[2]) } {
            (chosen, 0) => output.fill(chosen[0]),
            (chosen, _) => output.copy_from_slice(&chosen[..output.len()]),
        };
    }
    let (flagged, first_yes, first_no) = (output.iter_mut().zip(flags), yes[0], no[0]);
    let pick =
        |flag: &F, yes: T, no: T| std::hint::select_unpredictable(*flag != F::default(), yes, no);
    match steps {
        [_, 0, 0] => flagged.for_each(|(y, flag)| *y = pick(flag, first_yes, first_no)),
        [_, 0, _] => flagged.zip(no).for_each(|((y, flag), &b)| *y = pick(flag, first_yes, b)),
        [_, _, 0] => flagged.zip(yes).for_each(|((y, flag), &a)| *y = pick(flag, a, first_no)),
        _ => flagged.zip(yes).zip(no).for_each(|(((y, flag), &a), &b)| *y = pick(flag, a, b)),
    }
}
