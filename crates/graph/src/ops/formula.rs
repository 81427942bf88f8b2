//! Formula: several element-wise nodes in `f32` as one, with no tensors between them. It may
//! read codes, and end in them.

use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::{self, Dims, Offsets, Strides, permute};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::has_element;
use super::{Binary, Op, Operator, Source, Term, Transpose, Typing, Unary, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure, invalid};

/// A formula's *values* are its operands, and then its terms. The last one is the result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formula {
    pub terms: Vec<Term>,
    /// A transpose that is applied to the result, or empty for none. The last axis stays last.
    pub axes: Vec<usize>,
}

/// Where an operand or a view has the elements for the result.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub operand: usize,
    pub source: Source,
    /// As in [`Rotate`](super::Rotate), of the rows that `source` gives.
    pub rotation: usize,
}

impl Formula {
    pub const MAX_OPERANDS: usize = 8;
    pub const MAX_TERMS: usize = 16;
    const MAX_VALUES: usize = Self::MAX_OPERANDS + Self::MAX_TERMS;

    /// Whether a term can compute `op`, given operands of `f32` apart from a condition and codes.
    pub(crate) fn can_compute(op: &Op) -> bool {
        use Binary::*;
        match op {
            Op::Dequantize(_) | Op::Requantize(_) => true,
            Op::Binary(Add | Div | Equal | Less | LessEqual | Max | Min | Mul | Pow | Sub) => true,
            _ => matches!(op, Op::Unary(_) | Op::Select(_)) && *op != Op::Unary(Unary::Not),
        }
    }

    pub fn is_view(op: &Op) -> bool {
        matches!(op, Op::Slice(_) | Op::Transpose(_) | Op::Rotate(_))
    }

    pub fn is_element_wise(&self) -> bool {
        self.axes.is_empty() && !self.terms.iter().any(|term| Self::is_view(&term.op))
    }

    /// How `value`, which is an operand or a view, is read for a result of `rank` axes.
    pub fn reading(
        &self,
        value: usize,
        (operand_count, shape_of): (usize, &dyn Fn(usize) -> Dims),
        rank: usize,
        sizes: &SizeValues,
    ) -> Reading {
        let (mut reading, shape) = self.follow(value, (operand_count, shape_of), sizes);
        let own = shape.iter().zip(reading.source.strides);
        let own = own.map(|(&len, stride)| if len == 1 { 0 } else { stride });
        let strides: Strides = std::iter::repeat_n(0, rank - shape.len()).chain(own).collect();
        reading.source.strides =
            if self.axes.is_empty() { strides } else { permute(&strides, &self.axes) };
        reading
    }

    fn follow(
        &self,
        value: usize,
        operands @ (operand_count, shape_of): (usize, &dyn Fn(usize) -> Dims),
        sizes: &SizeValues,
    ) -> (Reading, Dims) {
        let Some(term) = value.checked_sub(operand_count).map(|at| &self.terms[at]) else {
            let shape = shape_of(value);
            let source = Source { start: 0, strides: shape::strides(&shape) };
            return (Reading { operand: value, source, rotation: 0 }, shape);
        };
        let (mut reading, mut shape) = self.follow(term.values[0], operands, sizes);
        match &term.op {
            Op::Slice(slice) => {
                shape = sizes.dims(&slice.shape);
                reading.source = slice.within(reading.source, &shape, sizes);
            }
            Op::Transpose(Transpose { axes }) => {
                shape = permute(&shape, axes);
                reading.source.strides = permute(&reading.source.strides, axes);
            }
            Op::Rotate(rotate) => reading.rotation = rotate.by,
            _ => unreachable!("the type rule lets views read only operands and views"),
        }
        (reading, shape)
    }

    fn check_term(&self, term: &Term, types: &[TensorType], first: usize) -> Result<(), Invalid> {
        let Term { op, values } = term;
        ensure!(values.iter().all(|&value| value < types.len()), "a term reads a later one");
        ensure!(Self::is_view(op) || Self::can_compute(op), "a term cannot be {}", op.name());
        if let Op::Dequantize(_) = op {
            ensure!(values.iter().all(|&value| value < first), "only operands can be codes");
            return Ok(());
        }
        for &value in values.iter().skip(matches!(op, Op::Select(_)).into()) {
            has_element(&types[value], ElementType::F32)?;
            let source = value.checked_sub(first).map(|at| &self.terms[at].op);
            let is_strided = matches!(source, None | Some(Op::Slice(_) | Op::Transpose(_)));
            ensure!(is_strided || !Self::is_view(op), "a view reads what has no strides");
        }
        Ok(())
    }
}

impl Operator for Formula {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("terms", &mut self.terms);
        visit("axes", &mut self.axes);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let fits = inputs.len() <= Self::MAX_OPERANDS && self.terms.len() <= Self::MAX_TERMS;
        ensure!(fits, "the formula has too many operands or terms");
        let mut types: Vec<TensorType> = inputs.iter().map(|&ty| ty.clone()).collect();
        let mut is_read = vec![false; inputs.len() + self.terms.len()];
        for term in &self.terms {
            self.check_term(term, &types, inputs.len())?;
            term.values.iter().for_each(|&value| is_read[value] = true);
            let read: Vec<_> = term.values.iter().map(|&value| &types[value]).collect();
            types.push(term.op.infer(&read, cx)?);
        }
        let computes = self.terms.last().is_some_and(|last| !Self::is_view(&last.op));
        let result = types.pop().filter(|_| computes);
        let result = result.ok_or_else(|| invalid!("the last term must be arithmetic"))?;
        ensure!(!is_read[..types.len()].contains(&false), "an operand or a term is not read");
        ensure!(result.element != ElementType::Bool, "the result must be numbers");
        let Some(&last) = self.axes.last() else { return Ok(result) };
        ensure!(last + 1 == result.rank(), "the last axis must stay last");
        Transpose { axes: self.axes.clone() }.infer(&[&result], cx)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let shape: Dims = output.shape().iter().copied().collect();
        let shape_of = |operand: usize| inputs[operand].shape().iter().copied().collect();
        let count = inputs.len() + self.terms.len();
        let arithmetic = |value: usize| {
            self.terms.get(value.checked_sub(inputs.len())?).filter(|it| !Self::is_view(&it.op))
        };
        // An operand that is only viewed need not broadcast to the result.
        let mut walks: [_; Self::MAX_VALUES] = std::array::from_fn(|value| {
            let is_read = (0..count).filter_map(arithmetic).any(|it| it.values.contains(&value));
            (is_read && arithmetic(value).is_none()).then(|| {
                let reading = self.reading(value, (inputs.len(), &shape_of), shape.len(), sizes);
                (reading, Offsets::new(&shape, &reading.source.strides, reading.source.start))
            })
        });

        let (width, mut values) = (shape.last().map_or(1, |&len| len), [0.0; Self::MAX_VALUES]);
        for index in 0..output.view().len() {
            for (value, walk) in walks.iter_mut().enumerate().take(count) {
                if let Some((Reading { operand, source, rotation }, offsets)) = walk {
                    let shift = ((index + *rotation) % width) as isize - (index % width) as isize;
                    let step = source.strides.last().map_or(0, |&step| step);
                    let at = offsets.next().expect("each element has one");
                    values[value] =
                        inputs[*operand].get(at.wrapping_add_signed(shift * step)).to_f64();
                } else if let Some(term) = arithmetic(value) {
                    values[value] = term.apply(&values).into();
                }
            }
            output.set(index, values[count - 1].into());
        }
        Ok(())
    }
}
