//! One direction of a layer as a single primitive, where its types and activations allow that.

use bayplan_graph::ops::{Cell, Recurrence, Unary};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::cells::Kind;
use super::{BIASES, Layer, Lowered, PEEPHOLES, RECURRENCE, item};
use crate::lower::arrays::{widen, zeros};
use crate::lower::named_activations::Activation;

impl Layer<'_> {
    pub(super) fn usual_cell(&self, b: &Builder, activations: &[Activation]) -> Option<Cell> {
        use Activation::Plain;
        use Unary::{Relu, Sigmoid, Tanh};
        let element = b.ty(self.x).element;
        let is_usual = element.is_float()
            && element != ElementType::F64
            && !self.is_quantised
            && self.clip.is_none()
            && self.node.optional(PEEPHOLES).is_none();
        Some(match (self.kind, activations) {
            _ if !is_usual => return None,
            (Kind::Plain, [Plain(Tanh)]) => Cell::Tanh,
            (Kind::Plain, [Plain(Relu)]) => Cell::Relu,
            (Kind::Gru { resets_late }, [Plain(Sigmoid), Plain(Tanh)]) => {
                if resets_late {
                    Cell::LateGru
                } else {
                    Cell::Gru
                }
            }
            (Kind::Lstm { is_coupled: false }, [Plain(Sigmoid), Plain(Tanh), Plain(Tanh)]) => {
                Cell::Lstm
            }
            _ => return None,
        })
    }

    /// The `[time, batch, hidden]` output, and then the last states.
    pub(super) fn run_fused(
        &self,
        b: &mut Builder,
        op: Recurrence,
        direction: usize,
        (sums, states): (ValueId, &[ValueId]),
    ) -> Lowered<Vec<ValueId>> {
        let (element, time) = (b.ty(self.x).element, b.ty(self.x).shape[0]);
        let gates = Size::from(op.cell.gates() * self.hidden);
        let weights = item(b, self.node.input(RECURRENCE)?, 0, direction)?;
        let bias = match self.node.optional(BIASES) {
            Some(all) => {
                item(b, all, 0, direction).and_then(|own| b.narrow(own, 0, gates, gates))?
            }
            None => zeros(b, element, &[gates])?,
        };
        let mut operands = [&[sums, weights, bias], states].concat();
        if op.cell == Cell::Gru {
            let first = (2 * self.hidden).into();
            operands[1] = b.narrow(weights, 0, Size::ZERO, first)?;
            operands.push(b.narrow(weights, 0, first, self.hidden.into())?);
        }
        let operands = operands.into_iter().chain(self.lengths).map(|it| widen(b, it));
        let operands: Vec<_> = operands.collect::<Lowered<_>>()?;
        let all = b.add(op, &operands)?;
        let mut results = vec![b.narrow(all, 0, Size::ZERO, time)?];
        for state in 0..states.len() {
            let row = b.sizes().add(time, state.into());
            let last = b.narrow(all, 0, row, Size::ONE)?;
            results.push(b.reshape(last, vec![self.batch, self.hidden.into()])?);
        }
        results.into_iter().map(|it| b.cast(it, element)).collect()
    }
}
