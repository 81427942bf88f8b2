//! A layer's steps, which work on the accumulators in place.

use std::ops::Range;

use super::writer::{Destination, Operands};
use super::{Emitter, Piece};
use crate::compiler::network::{Layer, Step, TensorId};
use crate::compiler::tiles::{VectorId, Vectors, Work};
use crate::{Route, SimdOp};

impl Emitter<'_> {
    pub(super) fn steps(&mut self, layer: &Layer, work: &Work, piece: &Piece) {
        for (step, constants) in layer.steps.iter().zip(&work.operands) {
            let blocks =
                constants[piece.blocks.clone()].iter().enumerate().map(|(index, &constant)| {
                    (constant, index * piece.places.len()..(index + 1) * piece.places.len())
                });
            match *step {
                Step::Constant(op, _) => {
                    blocks.for_each(|(constant, sums)| self.apply_constant(op, constant, sums))
                }
                Step::LeakyRelu(slope) => {
                    let factor = self.constant_sum(constants[0]);
                    let choice = if slope <= 1.0 { SimdOp::Max } else { SimdOp::Min };
                    for sum in 0..piece.len() {
                        self.writer.simd(SimdOp::Move, Operands::Sum(sum), Destination::Register);
                        self.writer.simd(
                            SimdOp::Multiply,
                            Operands::SumAndRegister(factor),
                            Destination::Register,
                        );
                        self.writer.simd(
                            choice,
                            Operands::SumAndRegister(sum),
                            Destination::Sum(sum),
                        );
                    }
                }
                Step::Tensor(op, operand) => {
                    let pairs = self.counterparts(layer, piece, operand, piece.len());
                    self.scratch.transfer(&mut self.writer, Route::ToAccumulators, &pairs);
                    for sum in 0..piece.len() {
                        self.writer.simd(
                            SimdOp::Move,
                            Operands::Sum(piece.len() + sum),
                            Destination::Register,
                        );
                        self.writer.simd(op, Operands::SumAndRegister(sum), Destination::Sum(sum));
                    }
                }
                Step::Store(tensor) => {
                    let pairs = self.counterparts(layer, piece, tensor, 0);
                    self.scratch.transfer(&mut self.writer, Route::FromAccumulators, &pairs);
                }
            }
        }
    }

    pub(super) fn apply_constant(
        &mut self,
        op: SimdOp,
        constant: Option<Vectors>,
        sums: Range<usize>,
    ) {
        if constant.is_some() {
            let operand = Operands::Sum(self.constant_sum(constant));
            self.writer.simd(SimdOp::Move, operand, Destination::Register);
        } else {
            self.writer.simd(SimdOp::Zero, Operands::None, Destination::Register);
        }
        sums.for_each(|sum| {
            self.writer.simd(op, Operands::SumAndRegister(sum), Destination::Sum(sum))
        });
    }

    /// Puts a constant into the reserved accumulator, and returns that.
    pub(super) fn constant_sum(&mut self, constant: Option<Vectors>) -> usize {
        let sum = self.architecture.accumulator_depth - 1;
        match constant {
            _ if self.constant.replace(constant) == Some(constant) => {}
            Some(vector) => {
                let local = self.scratch.constant(&mut self.writer, vector);
                self.writer.move_vectors(Route::ToAccumulators, &[[local, sum]]);
            }
            None => self.writer.simd(SimdOp::Zero, Operands::None, Destination::Sum(sum)),
        }
        sum
    }

    /// The vectors that `tensor` has of the piece, each with its accumulator counted from `first`.
    fn counterparts(
        &self,
        layer: &Layer,
        piece: &Piece,
        tensor: TensorId,
        first: usize,
    ) -> Vec<(VectorId, usize)> {
        let (grid, other) = (&layer.grid, &self.network.tensors[tensor]);
        let pairs = piece.vectors().zip(first..).filter_map(|((place, block), sum)| {
            let (vector, _) = other.locate(grid.elements(place, block).flatten().next()?)?;
            Some((VectorId::new(tensor, vector), sum))
        });
        pairs.collect()
    }
}
