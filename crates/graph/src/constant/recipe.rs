//! Constants that are an operator's result, and are computed only when they are loaded.

use std::hash::Hash;

use bayplan_tensor::{ElementType, Tensor};

use super::{Constant, Encoded, Source};
use crate::ops::{Binary, Cast, resolve_index};
use crate::size::SizeValues;
use crate::{Invalid, Op};

/// A constant that takes more steps is stored instead. An operand is made again for each use, so
/// without a limit a chain of `x + x` would take exponential time.
const MAX_STEPS: usize = 16;

pub(crate) struct Recipe {
    op: Op,
    operands: Vec<Constant>,
    element: ElementType,
    shape: Vec<usize>,
}

impl Recipe {
    /// Whether `op` takes about as long as copying its result, and so may wait.
    pub fn is_quick(op: &Op) -> bool {
        op.is_element_wise() || only_moves(op)
    }

    /// The result of `op` as a constant without bytes, unless computing it is slow or may fail.
    pub fn defer(
        op: &Op,
        operands: Vec<Constant>,
        element: ElementType,
        shape: &[usize],
    ) -> Option<Constant> {
        if let Some(encoded) = as_encoded(op, &operands).filter(|it| it.shape() == shape) {
            return Some(encoded.into());
        }
        let may_fail = match op {
            Op::Binary(Binary::Div | Binary::Mod | Binary::Rem) => !element.is_float(),
            Op::Gather(gather) => {
                let (len, indices) = (operands[0].shape()[gather.axis], operands[1].load().ok()?);
                indices.scalars().any(|index| resolve_index(index, len).is_err())
            }
            _ => false,
        };
        let steps: usize = operands.iter().map(Constant::steps).sum();
        (Self::is_quick(op) && !may_fail && steps < MAX_STEPS).then(|| {
            let recipe = Self { op: op.clone(), operands, element, shape: shape.to_vec() };
            Constant::from_source(element, shape.to_vec(), Source::Recipe(recipe))
        })
    }

    pub(super) fn operands(&self) -> &[Constant] {
        &self.operands
    }

    /// An operator's debugging form has all of its attributes.
    pub(super) fn identity(&self) -> impl Hash {
        let Self { op, operands, element, shape } = self;
        (
            format!("{op:?}"),
            operands.iter().map(Constant::identity).collect::<Vec<_>>(),
            element,
            shape,
        )
    }

    pub(super) fn transposed_matrix(&self) -> Option<&Constant> {
        matches!(&self.op, Op::Transpose(it) if it.axes == [1, 0]).then(|| &self.operands[0])
    }

    pub(super) fn compute(&self) -> Result<Tensor, Invalid> {
        Self::compute_now(&self.op, &self.operands, self.element, &self.shape)
    }

    pub fn compute_now(
        op: &Op,
        operands: &[Constant],
        element: ElementType,
        shape: &[usize],
    ) -> Result<Tensor, Invalid> {
        let aligned: Vec<_> = operands.iter().map(Constant::aligned).collect::<Result<_, _>>()?;
        let views: Vec<_> = aligned.iter().map(Constant::view).collect::<Result<_, _>>()?;
        let mut result = Tensor::zeros(element, shape)?;
        op.reference(&views, result.view_mut(), &SizeValues::default())?;
        operands.iter().for_each(Constant::evict);
        Ok(result)
    }

    /// The operands whose elements are the result's, if the operator only moves elements.
    pub(super) fn moved_operands(&self) -> Option<impl Iterator<Item = &Constant>> {
        let moved = self.operands.iter().filter(|operand| operand.element() == self.element);
        only_moves(&self.op).then_some(moved)
    }

    /// A bound on the result's magnitudes, if one follows from those of the operands.
    pub(super) fn magnitude_bound(&self) -> Option<f64> {
        let bound =
            self.moved_operands().map(|it| it.map(Constant::magnitude_bound).fold(0.0, f64::max));
        // The operands' infinities may not be among the elements that are moved.
        bound.filter(|bound| bound.is_finite())
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        (&self.op, self.operands.len()) == (&other.op, other.operands.len())
            && self.operands.iter().zip(&other.operands).all(|(a, b)| a.is_same_tensor(b))
    }
}

fn only_moves(op: &Op) -> bool {
    matches!(op, Op::Concat(_) | Op::Expand(_) | Op::Gather(_) | Op::Slice(_) | Op::Transpose(_))
}

/// The steps that widen or dequantise a weight only say how its codes are to be read.
fn as_encoded(op: &Op, operands: &[Constant]) -> Option<Encoded> {
    match (op, operands) {
        (Op::Cast(Cast { to: ElementType::F32 }), [codes]) => Encoded::of(codes.clone()),
        (Op::Binary(Binary::Sub), [x, zeros]) => x.encoded()?.clone().with_zero_points(zeros).ok(),
        (Op::Binary(Binary::Mul), [x, scales]) => x.encoded()?.clone().with_scales(scales).ok(),
        _ => None,
    }
}
