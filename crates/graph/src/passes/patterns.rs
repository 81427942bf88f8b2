//! Questions that rules ask about values.

use bayplan_tensor::ElementType;

use crate::ops::{Binary, Unary};
use crate::{Builder, Graph, Op, Size, ValueId};

/// Exporters round their constants to `f32`, so matching allows for that and little more.
const TOLERANCE: f64 = 1e-6;

pub(super) fn both_orders([a, b]: [ValueId; 2]) -> [(ValueId, ValueId); 2] {
    [(a, b), (b, a)]
}

pub(super) fn is_near(value: f64, expected: f64) -> bool {
    (value - expected).abs() <= TOLERANCE * expected.abs()
}

impl Graph {
    pub(super) fn unary_operand(&self, value: ValueId, function: Unary) -> Option<ValueId> {
        match self.producer(value)? {
            (Op::Unary(own), &[x]) if *own == function => Some(x),
            _ => None,
        }
    }

    pub(super) fn binary_operands(&self, value: ValueId, function: Binary) -> Option<[ValueId; 2]> {
        match self.producer(value)? {
            (Op::Binary(own), &[a, b]) if *own == function => Some([a, b]),
            _ => None,
        }
    }

    /// What `value` is made of by reshapes and transposes.
    pub(super) fn before_rearranging(&self, mut value: ValueId) -> ValueId {
        while let Some((Op::Reshape(_) | Op::Transpose(_), &[source])) = self.producer(value) {
            value = source;
        }
        value
    }

    /// The number in a float constant of one element.
    pub(super) fn number(&self, value: ValueId) -> Option<f64> {
        self.as_scalar(value).filter(|_| self.ty(value).element.is_float()).map(|x| x.to_f64())
    }

    /// `(x, c)` if `value` is `x + c`.
    pub(super) fn shifted(&self, value: ValueId) -> Option<(ValueId, f64)> {
        let orders = both_orders(self.binary_operands(value, Binary::Add)?);
        orders.into_iter().find_map(|(x, constant)| Some((x, self.number(constant)?)))
    }

    /// `(x, c)` if `value` is `x * c` or `x / (1 / c)`.
    pub(super) fn scaled(&self, value: ValueId) -> Option<(ValueId, f64)> {
        let (op, operands) = self.producer(value)?;
        self.scaling(op, operands)
    }

    /// The same as [`scaled`](Self::scaled), for a node that is not in the graph yet.
    pub(super) fn scaling(&self, op: &Op, operands: &[ValueId]) -> Option<(ValueId, f64)> {
        match (op, operands) {
            (Op::Binary(Binary::Mul), &[a, b]) => both_orders([a, b])
                .into_iter()
                .find_map(|(x, constant)| Some((x, self.number(constant)?))),
            (Op::Binary(Binary::Div), &[x, constant]) => Some((x, 1.0 / self.number(constant)?)),
            _ => None,
        }
    }
}

impl Builder {
    /// `value` as a vector, if it varies only along the last axis of `rows` and is as long as that.
    pub(super) fn as_row_of(&mut self, value: ValueId, rows: ValueId) -> Option<ValueId> {
        let (&len, outer) = self.ty(value).shape.split_last()?;
        let is_row =
            self.ty(rows).shape.last() == Some(&len) && outer.iter().all(|&n| n == Size::ONE);
        is_row.then(|| self.reshape(value, vec![len]).ok())?
    }
}

/// Whether `op` is element-wise, and takes less time than reading its operands from memory.
pub(super) fn is_cheap(op: &Op) -> bool {
    use Binary::{Mod, Pow, Rem};
    use Unary::{Abs, Ceil, Clip, Floor, LeakyRelu, Neg, Not, Relu, Round, Sign};
    match op {
        Op::Unary(function) => matches!(
            function,
            Abs | Ceil | Clip { .. } | Floor | LeakyRelu { .. } | Neg | Not | Relu | Round | Sign
        ),
        Op::Binary(function) => !matches!(function, Mod | Pow | Rem),
        _ => matches!(op, Op::Cast(_) | Op::Dequantize(_) | Op::Select(_)),
    }
}

/// Whether `value` is only a few integers for each token, such as the positions that every layer of a
/// decoder works out.
pub(super) fn is_small(graph: &Graph, value: ValueId) -> bool {
    let ty = graph.ty(value);
    let long_axes = ty.shape.iter().filter(|len| len.fixed().is_none_or(|len| len > 2)).count();
    matches!(ty.element, ElementType::I32 | ElementType::I64) && long_axes <= 2
}
