//! The gates of recurrent layers, for one sequence and one time step.

use fearless_simd::prelude::*;

use crate::Isa;
use crate::functions::{sigmoid, tanh};
use crate::isa::vectorize;
use crate::vector::{Native, WIDE, Wide, clamp, lanes, load, load_partial};

/// What is made of the sums, whose gates are in ONNX's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Tanh,
    Relu,
    /// Sets the memory to the state times a GRU's reset gate.
    Reset,
    /// Follows [`Reset`](Self::Reset), once the memory's product is in the candidate's place.
    Gru,
    /// The reset gate applies to the candidate's product.
    LateGru,
    Lstm,
}

/// What adds up to the gates. Each has them one after another, and may go on past the last.
#[derive(Clone, Copy, Debug)]
pub struct Gates<'a> {
    pub hidden: usize,
    pub inputs: &'a [f32],
    /// The state's products. For a [`Stage::Gru`], those of the candidate are apart.
    pub recalled: [&'a [f32]; 2],
    pub bias: &'a [f32],
}

/// The floats that a state or a memory takes.
pub fn padded(hidden: usize) -> usize {
    hidden.next_multiple_of(WIDE)
}

impl Gates<'_> {
    /// `state` and `memory` are [`padded`].
    pub fn apply(&self, isa: Isa, stage: Stage, state: &mut [f32], memory: &mut [f32]) {
        vectorize!(isa, |simd| self.apply_vectors(simd, stage, state, memory));
    }

    #[inline(always)]
    fn apply_vectors<S: Simd>(&self, simd: S, stage: Stage, state: &mut [f32], memory: &mut [f32]) {
        let vectors =
            state.as_chunks_mut::<WIDE>().0.iter_mut().zip(memory.as_chunks_mut::<WIDE>().0);
        for (unit, (state, memory)) in (0..).step_by(WIDE).zip(vectors) {
            macro_rules! part {
                ($values:expr, $gate:expr) => {
                    load_on(simd, &$values[$gate * self.hidden + unit..])
                };
            }
            macro_rules! sum {
                ($gate:expr) => {
                    part!(self.recalled[0], $gate)
                        + (part!(self.bias, $gate) + part!(self.inputs, $gate))
                };
            }
            let last = Wide::load_array(simd, *state);
            *state = *match stage {
                Stage::Tanh => tanh(simd, sum!(0)),
                Stage::Relu => clamp(sum!(0), 0.0, f32::INFINITY),
                Stage::Reset => {
                    *memory = *(sigmoid(simd, sum!(1)) * last);
                    last
                }
                Stage::Gru | Stage::LateGru => {
                    let recalled = match stage {
                        Stage::Gru => part!(self.recalled[1], 0) + part!(self.bias, 2),
                        _ => {
                            sigmoid(simd, sum!(1))
                                * (part!(self.recalled[0], 2) + part!(self.bias, 2))
                        }
                    };
                    let update = sigmoid(simd, sum!(0));
                    (-update + 1.0)
                        .mul_add(tanh(simd, recalled + part!(self.inputs, 2)), update * last)
                }
                Stage::Lstm => {
                    let kept = sigmoid(simd, sum!(2)) * Wide::load_array(simd, *memory);
                    let next = sigmoid(simd, sum!(0)).mul_add(tanh(simd, sum!(3)), kept);
                    *memory = *next;
                    sigmoid(simd, sum!(1)) * tanh(simd, next)
                }
            };
        }
    }
}

/// Lanes past a gate's end hold whatever follows it, and nothing reads their results.
#[inline(always)]
fn load_on<S: Simd>(simd: S, values: &[f32]) -> Wide<S> {
    match values.first_chunk() {
        Some(whole) => Wide::load_array_ref(simd, whole),
        None => load_partial(simd, values, 0.0),
    }
}

/// A row times [packed](crate::matmul::pack) weights that are too few to repay the engine's set-up.
/// `sums` must have room for whole panels.
pub fn multiply_row(isa: Isa, row: &[f32], packed: &[f32], sums: &mut [f32]) {
    vectorize!(isa, |simd| multiply_panels(simd, row, packed, sums));
}

#[inline(always)]
fn multiply_panels<S: Simd>(simd: S, row: &[f32], packed: &[f32], sums: &mut [f32]) {
    let width = 2 * lanes(simd);
    for (panel, sums) in packed.chunks_exact(row.len() * width).zip(sums.chunks_exact_mut(width)) {
        // Two sets of sums halve the chain of dependent steps.
        let [mut own, mut other] = [[Native::<S>::splat(simd, 0.0); 2]; 2];
        for (&value, weights) in row.iter().zip(panel.chunks_exact(width)) {
            let near = load::<_, Native<S>>(simd, weights, 0).mul_add(value, own[0]);
            let far = load::<_, Native<S>>(simd, weights, lanes(simd)).mul_add(value, own[1]);
            (own, other) = (other, [near, far]);
        }
        let (near, far) = sums.split_at_mut(lanes(simd));
        (own[0] + other[0]).store_slice(near);
        (own[1] + other[1]).store_slice(far);
    }
}
