//! A layer's steps, which work on the accumulators in place.

use super::cover::Form;
use super::writer::{Destination, Operands};
use super::{Emitter, Piece};
use crate::compiler::network::{Layer, Step, TensorId};
use crate::compiler::tiles::{VectorId, Vectors, Work};
use crate::{Route, SimdOp};

/// One vector of a piece, and the accumulator that holds it.
#[derive(Clone, Copy)]
struct Held {
    sum: usize,
    place: usize,
    block: usize,
}

impl Emitter<'_> {
    /// Takes the steps from number `first` on.
    pub(super) fn steps(&mut self, layer: &Layer, work: &Work, piece: &Piece, first: usize) {
        let held = piece.vectors().zip(0..).map(|((place, block), sum)| Held { sum, place, block });
        let mut held: Vec<_> = held.collect();
        if layer.stores().any(|tensor| self.network.tensors[tensor].is_port) {
            held.sort_by_key(|it| it.place);
        }
        // Results leave for DRAM a lot at a time, each during the SIMD work on the next.
        let is_spilled = layer.stores().any(|tensor| self.scratch.is_in_dram(tensor));
        let lot_len = if is_spilled { self.scratch.lot_len() } else { held.len() };
        for lot in held.chunks_mut(lot_len) {
            lot.sort_unstable_by_key(|it| it.sum);
            let (mut at, span) = (first, lot[0].sum..lot[lot.len() - 1].sum + 1);
            let can_clamp = self.form == Form::Moves && span.len() == lot.len();
            while at < layer.steps.len() {
                let rest = (&layer.steps[at..], &work.operands[at..]);
                let Some(clamp) = work.clamps[at].filter(|_| can_clamp) else {
                    at += self.step(layer, rest, piece, lot);
                    continue;
                };
                let sums = self.sums_to_clamp(clamp, span.clone());
                self.step(layer, rest, piece, &lot[..sums.start - span.start]);
                self.clamp(clamp, sums);
                at += clamp.steps;
            }
        }
    }

    /// Takes the first of some steps, or more in one go, and returns how many.
    fn step(
        &mut self,
        layer: &Layer,
        (steps, operands): (&[Step], &[Vec<Option<Vectors>>]),
        piece: &Piece,
        lot: &[Held],
    ) -> usize {
        let blocks = lot.chunk_by(|a, b| a.block == b.block);
        let blocks = blocks.map(|held| (held[0].block, held.iter().map(|it| it.sum)));
        match *steps {
            // Zeroing the register is free after a write, so Relu6 takes 6 cycles and not 8.
            [ref relu, Step::Constant(op, _), ..]
                if relu.is_relu() && self.form != Form::SlowSimd =>
            {
                for (block, sums) in blocks {
                    let constant = self.constant_sum(operands[1][block]);
                    for sum in sums {
                        self.writer.simd(SimdOp::Zero, Operands::None, Destination::Register);
                        self.writer.fold(SimdOp::Max, sum);
                        self.writer.combine(op, constant, Destination::Sum(sum));
                    }
                }
                return 2;
            }
            [Step::Constant(op, _), ..] => {
                blocks.for_each(|(block, sums)| self.apply_constant(op, operands[0][block], sums))
            }
            [Step::LeakyRelu(ref slopes), ..] => {
                let is_mixed =
                    slopes.iter().any(|&it| it < 1.0) && slopes.iter().any(|&it| it > 1.0);
                let choice =
                    if slopes.iter().all(|&it| it <= 1.0) { SimdOp::Max } else { SimdOp::Min };
                for (block, sums) in blocks {
                    let slope = self.constant_sum(operands[0][block]);
                    sums.for_each(|sum| self.leaky_relu(sum, slope, (!is_mixed).then_some(choice)));
                }
            }
            [Step::Curve(curve), ..] => {
                self.curve(curve, &operands[0], lot.iter().map(|it| it.sum))
            }
            [Step::Tensor(op, operand), ..] => {
                let pairs = self.counterparts(layer, lot, operand, piece.len());
                self.scratch.transfer(&mut self.writer, Route::ToAccumulators, &pairs);
                for &Held { sum, .. } in lot {
                    self.writer.load_register(piece.len() + sum);
                    self.writer.combine(op, sum, Destination::Sum(sum));
                }
            }
            [Step::Gate(gates), ..] => {
                let (grid, spare) = (&self.network.tensors[gates], piece.len());
                let gate = |it: &Held| grid.vector(layer.grid.position(it.place).0, it.block);
                for same in lot.chunk_by(|a, b| gate(a) == gate(b)) {
                    let pair = (VectorId::new(gates, gate(&same[0])), spare);
                    self.scratch.transfer(&mut self.writer, Route::ToAccumulators, &[pair]);
                    self.writer.load_register(spare);
                    for &Held { sum, .. } in same {
                        self.writer.combine(SimdOp::Multiply, sum, Destination::Sum(sum));
                    }
                }
            }
            [Step::Store(tensor), ..] => {
                let pairs = self.counterparts(layer, lot, tensor, 0);
                self.scratch.transfer(&mut self.writer, Route::FromAccumulators, &pairs);
            }
            [] => {}
        }
        1
    }

    /// `choice` picks between `x` and its multiple, if one operation suits all lanes.
    fn leaky_relu(&mut self, sum: usize, slope: usize, choice: Option<SimdOp>) {
        let writer = &mut self.writer;
        if let Some(choice) = choice {
            writer.load_register(sum);
            writer.fold(SimdOp::Multiply, slope);
            writer.combine(choice, sum, Destination::Sum(sum));
        } else {
            writer.simd(SimdOp::Zero, Operands::None, Destination::Register);
            writer.fold(SimdOp::Min, sum);
            writer.combine(SimdOp::Subtract, sum, Destination::Sum(sum));
            writer.combine(SimdOp::Multiply, slope, Destination::OntoSum(sum));
        }
    }

    pub(super) fn apply_constant(
        &mut self,
        op: SimdOp,
        constant: Option<Vectors>,
        sums: impl Iterator<Item = usize>,
    ) {
        if constant.is_some() {
            let constant = self.constant_sum(constant);
            self.writer.load_register(constant);
        } else {
            self.writer.simd(SimdOp::Zero, Operands::None, Destination::Register);
        }
        sums.for_each(|sum| self.writer.combine(op, sum, Destination::Sum(sum)));
    }

    /// Puts a constant into the last accumulator, and returns that.
    pub(super) fn constant_sum(&mut self, constant: Option<Vectors>) -> usize {
        self.reserved_sum(0, constant)
    }

    /// The same for a reserved accumulator, counted from the last.
    pub(super) fn reserved_sum(&mut self, index: usize, constant: Option<Vectors>) -> usize {
        let sum = self.architecture.accumulator_depth - 1 - index;
        self.reserved.resize(self.reserved.len().max(index + 1), None);
        match constant {
            _ if self.reserved[index].replace(constant) == Some(constant) => {}
            Some(vector) => {
                let local = self.scratch.constant(&mut self.writer, vector);
                self.writer.move_vectors(Route::ToAccumulators, &[[local, sum]]);
            }
            None => self.writer.simd(SimdOp::Zero, Operands::None, Destination::Sum(sum)),
        }
        sum
    }

    /// A reserved accumulator, for the caller to overwrite.
    pub(super) fn spare_sum(&mut self, index: usize) -> usize {
        self.reserved.resize(self.reserved.len().max(index + 1), None);
        self.reserved[index] = None;
        self.architecture.accumulator_depth - 1 - index
    }

    /// The vectors that `tensor` has of the lot, each with its accumulator moved on by `offset`.
    fn counterparts(
        &self,
        layer: &Layer,
        lot: &[Held],
        tensor: TensorId,
        offset: usize,
    ) -> Vec<(VectorId, usize)> {
        let (grid, other) = (&layer.grid, &self.network.tensors[tensor]);
        let pairs = lot.iter().filter_map(|&Held { sum, place, block }| {
            let (vector, _) = other.locate(grid.elements(place, block).flatten().next()?)?;
            Some((VectorId::new(tensor, vector), sum + offset))
        });
        pairs.collect()
    }
}
