//! Functions of one element.

use fearless_simd::prelude::*;

use crate::isa::vectorize;
use crate::threads::CHUNK;
use crate::vector::{self, clamp};
use crate::{Cpu, Isa, Operand, functions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Abs,
    Clamp { low: f32, high: f32 },
    Erf,
    Exp,
    Gelu,
    GeluTanh,
    HardSwish,
    LeakyRelu { slope: f32 },
    Neg,
    Reciprocal,
    Round,
    Sigmoid,
    Silu,
    Sqrt,
    Tanh,
}

pub fn map(cpu: &Cpu, function: Function, input: Operand<'_>, output: &mut [f32]) {
    cpu.threads.for_each_chunk(output, CHUNK, |start, chunk| {
        map_pieces(cpu.isa, function, std::iter::once((input.part(start, chunk.len()), chunk)));
    });
}

/// Maps each piece on this thread, choosing the function only once.
pub(crate) fn map_pieces<'a>(
    isa: Isa,
    function: Function,
    pieces: impl Iterator<Item = (Operand<'a>, &'a mut [f32])>,
) {
    vectorize!(isa, |simd| map_vectors(simd, function, pieces));
}

#[inline(always)]
fn map_vectors<'a, S: Simd>(
    simd: S,
    function: Function,
    pieces: impl Iterator<Item = (Operand<'a>, &'a mut [f32])>,
) {
    macro_rules! each {
        (|$x:ident| $body:expr) => {
            for (input, output) in pieces {
                vector::map(
                    simd,
                    input,
                    output,
                    #[inline(always)]
                    |$x| $body,
                );
            }
        };
    }
    match function {
        Function::Abs => each!(|x| x.abs()),
        Function::Clamp { low, high } => each!(|x| clamp(x, low, high)),
        Function::Erf => each!(|x| functions::erf(simd, x)),
        Function::Exp => each!(|x| functions::exp(simd, x)),
        Function::Gelu => each!(|x| functions::gelu(simd, x)),
        Function::GeluTanh => each!(|x| functions::gelu_tanh(simd, x)),
        Function::HardSwish => each!(|x| x * clamp((x + 3.0) * (1.0 / 6.0), 0.0, 1.0)),
        Function::LeakyRelu { slope } => each!(|x| x.simd_lt(0.0).select(x * slope, x)),
        Function::Neg => each!(|x| -x),
        Function::Reciprocal => each!(|x| x.recip()),
        Function::Round => each!(|x| x.round_ties_even()),
        Function::Sigmoid => each!(|x| functions::sigmoid(simd, x)),
        Function::Silu => each!(|x| x * functions::sigmoid(simd, x)),
        Function::Sqrt => each!(|x| x.sqrt()),
        Function::Tanh => each!(|x| functions::tanh(simd, x)),
    }
}
