//! What type rules have in common.

use bayplan_tensor::ElementType;

use crate::size::{Relation, Requirement, Sizes};
use crate::{Invalid, Origin, Size, TensorType, ensure, invalid};

/// A type rule's access to size arithmetic, and its list of what is left to check at run time.
pub(crate) struct Typing<'a> {
    pub sizes: &'a mut Sizes,
    origin: &'a Origin,
    requirements: Vec<Requirement>,
}

impl<'a> Typing<'a> {
    pub fn new(sizes: &'a mut Sizes, origin: &'a Origin) -> Self {
        Self { sizes, origin, requirements: Vec::new() }
    }

    pub fn into_requirements(self) -> Vec<Requirement> {
        self.requirements
    }

    pub fn require(
        &mut self,
        subject: &'static str,
        left: Size,
        relation: Relation,
        right: Size,
    ) -> Result<(), Invalid> {
        let needed = Requirement {
            origin: self.origin.clone(),
            subject,
            left,
            relation,
            right,
            earliest_stage: 0,
            guess: None,
        };
        if let (Size::Fixed(left), Size::Fixed(right)) = (left, right) {
            return needed.check(left, right);
        }
        if !needed.is_proven(self.sizes) {
            self.requirements.push(needed);
        }
        Ok(())
    }

    /// Requires that no length is negative.
    pub fn require_lengths(&mut self, shape: &[Size]) -> Result<(), Invalid> {
        shape
            .iter()
            .try_for_each(|&len| self.require("a length", len, Relation::AtLeast, Size::ZERO))
    }

    /// Requires that two shapes have the same rank and lengths.
    pub fn require_equal(
        &mut self,
        subject: &'static str,
        left: &[Size],
        right: &[Size],
    ) -> Result<(), Invalid> {
        let (ranks, mut pairs) = ([left.len(), right.len()], left.iter().zip(right));
        ensure!(ranks[0] == ranks[1], "{subject} must be equal, but the ranks are {ranks:?}");
        pairs.try_for_each(|(&left, &right)| self.require(subject, left, Relation::Equal, right))
    }

    /// The shape that `a` and `b` broadcast to, as in NumPy.
    pub fn broadcast(&mut self, a: &[Size], b: &[Size]) -> Result<Vec<Size>, Invalid> {
        let (mut shape, shorter) =
            if a.len() >= b.len() { (a.to_vec(), b) } else { (b.to_vec(), a) };
        for (len, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
            self.require("the lengths of a broadcast axis", *len, Relation::Broadcast, other)?;
            *len = self.sizes.broadcast(*len, other);
        }
        Ok(shape)
    }

    /// Requires that `from` broadcasts to `to` without widening it.
    pub fn broadcast_to(&mut self, from: &[Size], to: &[Size]) -> Result<(), Invalid> {
        ensure!(from.len() <= to.len(), "{} axes cannot broadcast to {}", from.len(), to.len());
        from.iter().rev().zip(to.iter().rev()).try_for_each(|(&from, &to)| {
            self.require("the length of a broadcast axis", from, Relation::BroadcastsTo, to)
        })
    }
}

pub(super) fn exactly<'a, const N: usize>(
    inputs: &[&'a TensorType],
) -> Result<[&'a TensorType; N], Invalid> {
    inputs.try_into().map_err(|_| invalid!("expected {N} operands, found {}", inputs.len()))
}

pub(super) fn same_element(inputs: &[&TensorType]) -> Result<(), Invalid> {
    match inputs.windows(2).find(|pair| pair[0].element != pair[1].element) {
        Some([a, b]) => Err(invalid!("the operands {a} and {b} must have one element type")),
        _ => Ok(()),
    }
}

pub(super) fn floats(ty: &TensorType) -> Result<(), Invalid> {
    ensure!(ty.element.is_float(), "expected floats, found {ty}");
    Ok(())
}

pub(super) fn integers(indices: &TensorType) -> Result<(), Invalid> {
    ensure!(indices.element.is_integer(), "the indices must be integers, but are {indices}");
    Ok(())
}

pub(super) fn has_element(ty: &TensorType, element: ElementType) -> Result<(), Invalid> {
    ensure!(ty.element == element, "expected {element}, found {ty}");
    Ok(())
}

/// The lengths of a tensor that must have `N` axes.
pub(super) fn lengths<const N: usize>(ty: &TensorType) -> Result<[Size; N], Invalid> {
    ty.shape[..].try_into().map_err(|_| invalid!("expected {N} axes, found {ty}"))
}

pub(super) fn has_axis(ty: &TensorType, axis: usize) -> Result<(), Invalid> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

/// A shape seen from one axis: how many elements are before it, along it and after it.
pub(super) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}
