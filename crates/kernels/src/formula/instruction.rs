//! One instruction on one block.

use fearless_simd::prelude::*;

use super::walk::Walk;
use crate::binary::{self, Run};
use crate::isa::vectorize;
use crate::quantize::Grid;
use crate::select::select_run;
use crate::vector::{self, WIDE, Wide, load, load_partial, splat, store_partial};
use crate::{Isa, Operand, unary};

/// The values of a formula are its reads, and then the results of its instructions.
#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    Unary(unary::Function, usize),
    Binary(binary::Function, [usize; 2]),
    /// The second value where the first is not 0, and the third elsewhere. If this is the last
    /// instruction, none of them may be in the output.
    Select([usize; 3]),
}

/// An operand's elements.
#[derive(Clone, Copy, Debug, Default)]
pub enum Data<'a> {
    Floats(&'a [f32]),
    Flags(&'a [u8]),
    Codes(&'a [u8], Grid),
    /// The output holds the operand when the kernel starts.
    #[default]
    Output,
}

/// A value's elements for the block, with a step of 0 if one stands for all.
pub(super) type Dense<'a> = (Operand<'a>, isize);

/// A value that an instruction reads run by run, where it lies.
#[derive(Clone, Copy)]
pub(super) struct Scattered<'a> {
    /// Which of the instruction's values it is.
    pub slot: usize,
    pub data: Data<'a>,
    pub walk: &'a Walk,
    /// Where the block is in the output.
    pub position: usize,
}

impl Instruction {
    pub(super) fn values(&self) -> &[usize] {
        match self {
            Self::Unary(_, value) => std::slice::from_ref(value),
            Self::Binary(_, values) => values,
            Self::Select(values) => values,
        }
    }

    /// Whether the value in `slot` may be [`Scattered`], if no other is.
    pub(super) fn can_walk(&self, slot: usize) -> bool {
        matches!((self, slot), (Self::Binary(..), _) | (Self::Select(_), 0))
    }

    #[inline(always)]
    pub(super) fn execute<'a>(
        &self,
        isa: Isa,
        fetch: impl Fn(usize) -> Dense<'a>,
        scattered: Option<Scattered<'_>>,
        result: &mut [f32],
    ) {
        match (*self, scattered) {
            (Self::Unary(function, value), _) => match fetch(value) {
                (operand, 0) => {
                    unary::map_one(isa, function, operand, &mut result[..1]);
                    result.fill(result[0]);
                }
                (operand, _) => unary::map_one(isa, function, operand, result),
            },
            (Self::Binary(function, [a, b]), None) => {
                zip(isa, function, [fetch(a), fetch(b)], result)
            }
            (Self::Binary(function, values), Some(scattered)) => {
                zip_scattered(isa, function, scattered, fetch(values[1 - scattered.slot]), result);
            }
            (Self::Select([flags, yes, no]), None) => {
                select(isa, [flags, yes, no].map(fetch), result)
            }
            (Self::Select([_, yes, no]), Some(flags)) => {
                select_scattered(isa, flags, [yes, no].map(fetch), result);
            }
        }
    }
}

fn zip(isa: Isa, function: binary::Function, [a, b]: [Dense<'_>; 2], result: &mut [f32]) {
    let (a, b) = (Run::new(a.0, 0, a.1, result.len()), Run::new(b.0, 0, b.1, result.len()));
    vectorize!(isa, |simd| binary::apply(simd, function, a, b, result));
}

fn zip_scattered(
    isa: Isa,
    function: binary::Function,
    Scattered { slot, data, walk, position }: Scattered<'_>,
    (other, other_step): Dense<'_>,
    result: &mut [f32],
) {
    let Data::Floats(values) = data else { unreachable!("only conditions are flags") };
    let step = walk.step();
    // The commonest cases, in which choosing a loop for each run would take as long as the run.
    macro_rules! commuting {
        ($operator:tt) => {
            vectorize!(isa, |simd| walk.for_each_run(
                position,
                result,
                #[inline(always)]
                |at, done, run| {
                    let (own, other) = ((&values[at..], step), other.part(done, run.len()));
                    zip_vectors(simd, own, other, run, #[inline(always)] |a, b| a $operator b);
                },
            ))
        };
    }
    match (function, other_step, walk.run_len()) {
        (binary::Function::Add, 1, WIDE..) => return commuting!(+),
        (binary::Function::Mul, 1, WIDE..) => return commuting!(*),
        _ => {}
    }
    vectorize!(isa, |simd| walk.for_each_run(
        position,
        result,
        #[inline(always)]
        |at, done, run| {
            let own = Run::new(Operand::Slice(values), at as isize, step, run.len());
            let other = Run::new(other, done as isize * other_step, other_step, run.len());
            let (a, b) = if slot == 0 { (own, other) } else { (other, own) };
            binary::apply(simd, function, a, b, run);
        },
    ));
}

#[inline(always)]
fn zip_vectors<S: Simd>(
    simd: S,
    (own, step): (&[f32], isize),
    other: Operand<'_>,
    output: &mut [f32],
    f: impl Fn(Wide<S>, Wide<S>) -> Wide<S>,
) {
    if step == 0 {
        let same = splat(simd, own[0]);
        return vector::map(
            simd,
            other,
            output,
            #[inline(always)]
            |x| f(same, x),
        );
    }
    let own = &own[..output.len()];
    let Some(last) = output.len().checked_sub(WIDE) else {
        let (a, b) = (load_partial(simd, own, 0.0), load_partial(simd, other.or(output), 0.0));
        return store_partial(f(a, b), output);
    };
    // The last vector may overlap the one before, so it is read before that is overwritten.
    let end = f(load(simd, own, last), load(simd, other.or(output), last));
    for at in (0..last).step_by(WIDE) {
        f(load(simd, own, at), load(simd, other.or(output), at))
            .store_slice(&mut output[at..at + WIDE]);
    }
    end.store_slice(&mut output[last..]);
}

fn select(isa: Isa, values: [Dense<'_>; 3], result: &mut [f32]) {
    let ([flags, yes, no], steps) = (values.map(|it| it.0.or(&[])), values.map(|it| it.1));
    vectorize!(isa, |_simd| select_run(steps, flags, yes, no, result));
}

fn select_scattered(
    isa: Isa,
    Scattered { data, walk, position, .. }: Scattered<'_>,
    sides: [Dense<'_>; 2],
    result: &mut [f32],
) {
    let Data::Flags(flags) = data else { unreachable!("a condition that is read is flags") };
    let (steps, [yes, no]) = ([walk.step(), sides[0].1, sides[1].1], sides.map(|it| it.0.or(&[])));
    vectorize!(isa, |_simd| walk.for_each_run(
        position,
        result,
        #[inline(always)]
        |at, done, run| {
            let (yes, no) = (&yes[done * steps[1] as usize..], &no[done * steps[2] as usize..]);
            select_run(steps, &flags[at..], yes, no, run);
        },
    ));
}
