//! One time step of each kind of recurrent layer.

use bayplan_graph::ops::{Binary, Unary};
use bayplan_graph::{Builder, ValueId};

use super::Lowered;
use super::weights::Weights;
use crate::lower::named_activations::Activation;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Plain,
    Gru {
        /// Whether the reset gate applies after the recurrent product, as in PyTorch.
        resets_late: bool,
    },
    Lstm {
        /// Whether the forget gate is 1 minus the input gate.
        is_coupled: bool,
    },
}

impl Kind {
    pub fn gate_count(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn state_count(self) -> usize {
        if let Self::Lstm { .. } = self { 2 } else { 1 }
    }

    pub fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// One direction's parameters, inside the loop.
pub(super) struct Cell<'a> {
    pub kind: Kind,
    pub hidden: usize,
    pub activations: &'a [Activation],
    pub clip: Option<f64>,
    pub recurrence: Weights,
    /// The input's biases, which are in the gates' inputs already, and then the state's.
    pub biases: Option<ValueId>,
    pub peepholes: Option<ValueId>,
}

impl Cell<'_> {
    /// The next states, from the last ones and from what the input adds to each gate.
    pub fn step(&self, b: &mut Builder, x: ValueId, states: &[ValueId]) -> Lowered<Vec<ValueId>> {
        match self.kind {
            Kind::Plain => {
                let sums = self.gate_sums(b, x, states[0], 0, 1)?;
                Ok(vec![self.activate(b, 0, sums)?])
            }
            Kind::Gru { resets_late } => Ok(vec![self.gru(b, x, states[0], resets_late)?]),
            Kind::Lstm { is_coupled } => self.lstm(b, x, [states[0], states[1]], is_coupled),
        }
    }

    /// The gates are in the order update, reset, candidate.
    fn gru(&self, b: &mut Builder, x: ValueId, state: ValueId, resets_late: bool) -> Lowered {
        let sums = self.gate_sums(b, x, state, 0, 2)?;
        let gates = self.activate(b, 0, sums)?;
        let (update, reset) = (self.gates(b, gates, 1, 0, 1)?, self.gates(b, gates, 1, 1, 1)?);
        let sums = if resets_late {
            let recalled = self.recall(b, state, 2, 1)?;
            let (kept, x) = (b.binary(Binary::Mul, reset, recalled)?, self.gates(b, x, 1, 2, 1)?);
            b.binary(Binary::Add, kept, x)?
        } else {
            let kept = b.binary(Binary::Mul, reset, state)?;
            self.gate_sums(b, x, kept, 2, 1)?
        };
        let (candidate, share) = (self.activate(b, 1, sums)?, one_minus(b, update)?);
        blend(b, [share, candidate], [update, state])
    }

    /// The gates are in the order input, output, forget, candidate.
    fn lstm(
        &self,
        b: &mut Builder,
        x: ValueId,
        [state, memory]: [ValueId; 2],
        is_coupled: bool,
    ) -> Lowered<Vec<ValueId>> {
        let sums = self.gate_sums(b, x, state, 0, 4)?;
        let gate = |b: &mut Builder, index, memory| {
            let mut sum = self.gates(b, sums, 1, index, 1)?;
            if let Some(peepholes) = self.peepholes {
                let own = self.gates(b, peepholes, 0, index, 1)?;
                let seen = b.binary(Binary::Mul, own, memory)?;
                sum = b.binary(Binary::Add, sum, seen)?;
            }
            self.activate(b, 0, sum)
        };
        let input = gate(b, 0, memory)?;
        let forget = if is_coupled { one_minus(b, input)? } else { gate(b, 2, memory)? };
        let candidate = self.gates(b, sums, 1, 3, 1)?;
        let candidate = self.activate(b, 1, candidate)?;
        let memory = blend(b, [forget, memory], [input, candidate])?;
        // As in ONNX Runtime, `clip` bounds the gates' sums and not the memory.
        let (output, squashed) = (gate(b, 1, memory)?, self.activations[2].apply(b, memory)?);
        Ok(vec![b.binary(Binary::Mul, output, squashed)?, memory])
    }

    /// What the input and the state add up to, for `count` gates from `first` on.
    fn gate_sums(
        &self,
        b: &mut Builder,
        x: ValueId,
        state: ValueId,
        first: usize,
        count: usize,
    ) -> Lowered {
        let x = self.gates(b, x, 1, first, count)?;
        let recalled = self.recall(b, state, first, count)?;
        b.binary(Binary::Add, recalled, x)
    }

    /// What the state and its bias add to those gates.
    fn recall(&self, b: &mut Builder, state: ValueId, first: usize, count: usize) -> Lowered {
        let (start, len) = (first * self.hidden, count * self.hidden);
        let products = self.recurrence.product(b, state, start.into(), len.into())?;
        let Some(biases) = self.biases else { return Ok(products) };
        let own = self.gates(b, biases, 0, self.kind.gate_count() + first, count)?;
        b.binary(Binary::Add, products, own)
    }

    /// The part of `x` along `axis` that belongs to `count` gates from `first` on.
    fn gates(
        &self,
        b: &mut Builder,
        x: ValueId,
        axis: usize,
        first: usize,
        count: usize,
    ) -> Lowered {
        b.narrow(x, axis, (first * self.hidden).into(), (count * self.hidden).into())
    }

    fn activate(&self, b: &mut Builder, index: usize, sums: ValueId) -> Lowered {
        let clip = |high: f64| b.unary(Unary::Clip { low: -high, high }, sums);
        let sums = self.clip.map_or(Ok(sums), clip)?;
        self.activations[index].apply(b, sums)
    }
}

fn one_minus(b: &mut Builder, x: ValueId) -> Lowered {
    let one = b.scalar(b.ty(x).element, 1.0)?;
    b.binary(Binary::Sub, one, x)
}

/// The sum of two products.
fn blend(b: &mut Builder, [p, q]: [ValueId; 2], [r, s]: [ValueId; 2]) -> Lowered {
    let (left, right) = (b.binary(Binary::Mul, p, q)?, b.binary(Binary::Mul, r, s)?);
    b.binary(Binary::Add, left, right)
}
