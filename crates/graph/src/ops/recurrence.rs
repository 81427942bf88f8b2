//! Recurrence: all time steps of one direction of a recurrent layer with the usual activations.

use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{has_element, lengths};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure, invalid};

/// The gates are in ONNX's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Cell {
    #[default]
    Tanh,
    Relu,
    /// The reset gate applies to the state. So the candidate has weights of its own.
    Gru,
    /// The reset gate applies to the state's product, as in PyTorch.
    LateGru,
    Lstm,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru | Self::LateGru => 3,
            Self::Lstm => 4,
        }
    }

    /// Whether an LSTM's first memory, or the weights of a GRU's candidate, are an operand.
    pub fn has_fifth_operand(self) -> bool {
        matches!(self, Self::Gru | Self::Lstm)
    }
}

/// The operands are `f32`: what the input adds to the gates `[time, batch, gates]`, the state's
/// weights `[gates, hidden]` and its bias `[gates]`, the first state `[batch, hidden]`, and any
/// [fifth](Cell::has_fifth_operand). Last may come the sequences' lengths, as `i64[batch, 1]`.
///
/// The result is `[time + 2, batch, hidden]`: the outputs, the last state, and an LSTM's last memory
/// or else zeros. Past the end of its sequence, a state stays as it is and the output is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recurrence {
    pub cell: Cell,
    pub is_backward: bool,
    pub has_lengths: bool,
}

impl Recurrence {
    pub fn lengths_position(self) -> Option<usize> {
        self.has_lengths.then_some(4 + usize::from(self.cell.has_fifth_operand()))
    }
}

impl Operator for Recurrence {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("cell", &mut self.cell);
        visit("is_backward", &mut self.is_backward);
        visit("has_lengths", &mut self.has_lengths);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let floats = 4 + usize::from(self.cell.has_fifth_operand());
        let count = floats + usize::from(self.has_lengths);
        ensure!(inputs.len() == count, "expected {count} operands, found {}", inputs.len());
        inputs[..floats].iter().try_for_each(|ty| has_element(ty, ElementType::F32))?;
        let ([time, batch, _], [_, hidden]) = (lengths(inputs[0])?, lengths(inputs[1])?);
        let width = hidden.fixed().ok_or_else(|| invalid!("the hidden size must be fixed"))?;
        let gates = Size::from(self.cell.gates() * width);
        let (first, fifth) = match self.cell {
            Cell::Gru => ((2 * width).into(), hidden),
            _ => (gates, batch),
        };
        let shapes: [&[Size]; 5] =
            [&[time, batch, gates], &[first, hidden], &[gates], &[batch, hidden], &[fifth, hidden]];
        let subject = "the lengths of an operand and those that the layer needs";
        for (ty, shape) in inputs[..floats].iter().zip(shapes) {
            cx.require_equal(subject, &ty.shape, shape)?;
        }
        if let Some(ends) = inputs.get(floats) {
            has_element(ends, ElementType::I64)?;
            cx.require_equal(subject, &ends.shape, &[batch, Size::ONE])?;
        }
        Ok(inputs[0].with_shape(vec![cx.sizes.add(time, Size::Fixed(2)), batch, hidden]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (time, batch, hidden) = (output.shape()[0] - 2, output.shape()[1], output.shape()[2]);
        let (outputs, last) = output.into_slice::<f32>()?.split_at_mut(time * batch * hidden);
        let (states, memories) = last.split_at_mut(batch * hidden);
        states.copy_from_slice(inputs[3].as_slice()?);
        let fifth = if self.cell.has_fifth_operand() { inputs[4].as_slice()? } else { &[] };
        if self.cell == Cell::Lstm {
            memories.copy_from_slice(fifth);
        }
        let ends: Option<&[i64]> =
            self.lengths_position().map(|at| inputs[at].as_slice()).transpose()?;
        let layer = Layer {
            cell: self.cell,
            weights: [inputs[1].as_slice()?, fifth],
            bias: inputs[2].as_slice()?,
        };
        let (sums, gates) = (inputs[0].as_slice::<f32>()?, layer.bias.len());
        outputs.fill(0.0);
        let sequences = states.chunks_exact_mut(hidden).zip(memories.chunks_exact_mut(hidden));
        for (sequence, (state, memory)) in sequences.enumerate() {
            let end = ends.map_or(time, |ends| ends[sequence].clamp(0, time as i64) as usize);
            for step in 0..end {
                let row = if self.is_backward { end - 1 - step } else { step } * batch + sequence;
                let next = &mut outputs[row * hidden..][..hidden];
                layer.step(&sums[row * gates..], state, memory, next);
                state.copy_from_slice(next);
            }
            if self.cell != Cell::Lstm {
                memory.fill(0.0);
            }
        }
        Ok(())
    }
}

struct Layer<'a> {
    cell: Cell,
    weights: [&'a [f32]; 2],
    bias: &'a [f32],
}

impl Layer<'_> {
    /// A GRU keeps its reset state in `memory`.
    fn step(&self, x: &[f32], state: &[f32], memory: &mut [f32], next: &mut [f32]) {
        let hidden = state.len();
        let dot = |weights: &[f32], state: &[f32]| -> f64 {
            weights.iter().zip(state).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
        };
        let recall =
            |at: usize| dot(&self.weights[0][at * hidden..], state) + f64::from(self.bias[at]);
        let sum = |gate: usize, unit: usize| {
            recall(gate * hidden + unit) + f64::from(x[gate * hidden + unit])
        };
        let gate = |gate: usize, unit: usize| 1.0 / (1.0 + (-sum(gate, unit)).exp());
        if self.cell == Cell::Gru {
            for (unit, kept) in memory.iter_mut().enumerate() {
                *kept = (gate(1, unit) * f64::from(state[unit])) as f32;
            }
        }
        for (unit, next) in next.iter_mut().enumerate() {
            *next = match self.cell {
                Cell::Tanh => sum(0, unit).tanh(),
                Cell::Relu => sum(0, unit).clamp(0.0, f64::INFINITY),
                Cell::Gru | Cell::LateGru => {
                    let at = 2 * hidden + unit;
                    let recalled = match self.cell {
                        Cell::Gru => {
                            dot(&self.weights[1][unit * hidden..], memory)
                                + f64::from(self.bias[at])
                        }
                        _ => gate(1, unit) * recall(at),
                    };
                    let (candidate, update) = ((recalled + f64::from(x[at])).tanh(), gate(0, unit));
                    (1.0 - update) * candidate + update * f64::from(state[unit])
                }
                Cell::Lstm => {
                    let kept = gate(2, unit) * f64::from(memory[unit]);
                    memory[unit] = (kept + gate(0, unit) * sum(3, unit).tanh()) as f32;
                    gate(1, unit) * f64::from(memory[unit]).tanh()
                }
            } as f32;
        }
    }
}
