//! One term of a [`Formula`](super::Formula).

use bayplan_tensor::scalar::Scalar;

use super::{Attribute, Field, Op, Unary};

/// Arithmetic on earlier values, or a *view*: a slice, transpose or rotation that says how an
/// operand is read.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub op: Op,
    pub values: Vec<usize>,
}

impl Term {
    pub(super) fn apply(&self, values: &[f64]) -> f32 {
        let value = |position: usize| values[self.values[position]];
        (match self.op {
            Op::Unary(function) => function.apply(Scalar::Float(value(0))).to_f64(),
            Op::Binary(function) => function.apply_to_floats(value(0), value(1)),
            Op::Dequantize(op) => op.0.value(value(0)).into(),
            Op::Requantize(op) => op.0.code(value(0)).into(),
            _ => value(if value(0) != 0.0 { 1 } else { 2 }),
        }) as f32
    }
}

impl Default for Term {
    fn default() -> Self {
        Self { op: Unary::Neg.into(), values: Vec::new() }
    }
}

/// The name, the values and then the attributes, as in `[clip, 2, 0.0, 6.0]`.
impl Field for Term {
    fn get(&self) -> Attribute {
        let name = Attribute::Word(self.op.name().to_owned());
        let attributes = self.op.attributes().into_iter().map(|(_, attribute)| attribute);
        let values = self.values.iter().map(Field::get);
        Attribute::List([name].into_iter().chain(values).chain(attributes).collect())
    }

    fn set(&mut self, attribute: &Attribute) -> Option<()> {
        let Attribute::List(items) = attribute else { return None };
        let [Attribute::Word(name), rest @ ..] = &items[..] else { return None };
        self.op = Op::from_name(name)?;
        let (values, attributes) =
            rest.split_at(rest.len().checked_sub(self.op.attributes().len())?);
        let (mut attributes, mut outcome) =
            (attributes.iter(), self.values.set(&Attribute::List(values.to_vec())));
        self.op.visit_attributes(&mut |_, field| {
            outcome = outcome.and_then(|()| field.set(attributes.next()?));
        });
        outcome
    }
}
