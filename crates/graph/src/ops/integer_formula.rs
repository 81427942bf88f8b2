//! IntegerFormula: several element-wise nodes on integers as one, such as a decoder's arithmetic on
//! its positions.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Offsets;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::{Binary, Op, Operator, Term, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure, invalid};

/// Its *values* are its operands, and then its terms. The last one is the result. All are `bool`,
/// `i32` or `i64`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IntegerFormula {
    pub terms: Vec<Term>,
}

impl IntegerFormula {
    pub const MAX_VALUES: usize = 24;

    pub(crate) fn takes(element: ElementType) -> bool {
        matches!(element, ElementType::Bool | ElementType::I32 | ElementType::I64)
    }

    /// Whether a term can be `op`. None of these can fail.
    pub(crate) fn can_compute(op: &Op) -> bool {
        use Binary::*;
        match op {
            Op::Binary(Add | And | Equal | Less | LessEqual | Max | Min | Mul | Or | Sub) => true,
            Op::SizeList(list) => list.values.len() == 1,
            _ => matches!(op, Op::Cast(_) | Op::Select(_) | Op::Unary(_)),
        }
    }
}

impl Operator for IntegerFormula {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("terms", &mut self.terms);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let count = inputs.len() + self.terms.len();
        ensure!(count <= Self::MAX_VALUES, "the formula has too many operands and terms");
        let mut types: Vec<TensorType> = inputs.iter().map(|&ty| ty.clone()).collect();
        let mut is_read = vec![false; count];
        for Term { op, values } in &self.terms {
            ensure!(Self::can_compute(op), "a term cannot be {}", op.name());
            ensure!(values.iter().all(|&value| value < types.len()), "a term reads a later one");
            values.iter().for_each(|&value| is_read[value] = true);
            let read: Vec<_> = values.iter().map(|&value| &types[value]).collect();
            types.push(op.infer(&read, cx)?);
        }
        ensure!(types.iter().all(|ty| Self::takes(ty.element)), "expected bool, i32 or i64");
        let result = types.pop().filter(|_| !self.terms.is_empty());
        ensure!(!is_read[..types.len()].contains(&false), "an operand or a term is not read");
        result.ok_or_else(|| invalid!("the formula has no term"))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let mut walks: [_; Self::MAX_VALUES] = std::array::from_fn(|at| {
            inputs.get(at).map(|input| Offsets::broadcast(input.shape(), output.shape()))
        });
        let mut values = [(ElementType::I64, 0); Self::MAX_VALUES];
        for index in 0..output.view().len() {
            for (at, (input, walk)) in inputs.iter().zip(walks.iter_mut().flatten()).enumerate() {
                let offset = walk.next().expect("each element has one");
                values[at] = (input.element_type(), input.get(offset).to_int());
            }
            for (at, term) in (inputs.len()..).zip(&self.terms) {
                values[at] = evaluate(term, &values, sizes);
            }
            output.set(index, Scalar::Int(values[inputs.len() + self.terms.len() - 1].1));
        }
        Ok(())
    }
}

/// The term's type, and its value as that type holds it.
fn evaluate(
    term: &Term,
    values: &[(ElementType, i128)],
    sizes: &SizeValues,
) -> (ElementType, i128) {
    let element = |position: usize| values[term.values[position]].0;
    let value = |position: usize| Scalar::Int(values[term.values[position]].1);
    let (element, exact) = match &term.op {
        Op::Binary(function) => {
            let compares = matches!(function, Binary::Equal | Binary::Less | Binary::LessEqual);
            let exact = function.apply(value(0), value(1)).expect("no term divides");
            (if compares { ElementType::Bool } else { element(0) }, exact)
        }
        Op::Cast(cast) => (cast.to, value(0)),
        Op::SizeList(list) => (list.element, sizes.get(list.values[0]).into()),
        Op::Unary(function) => (element(0), function.apply(value(0))),
        _ => (element(1), value(if value(0).is_true() { 1 } else { 2 })),
    };
    let wrapped = match element {
        ElementType::Bool => exact.is_true().into(),
        ElementType::I32 => (exact.to_int() as i32).into(),
        _ => (exact.to_int() as i64).into(),
    };
    (element, wrapped)
}
