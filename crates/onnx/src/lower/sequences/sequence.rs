//! A sequence, in whichever form keeps the most of it known while compiling.

use bayplan_graph::ops::Concat;
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::cut::Cut;
use super::packed::{Form, Packed};
use crate::lower::Lowered;
use crate::lower::arrays::merge_axes;
use crate::node::resolve_axis;

/// No more tensors than this are kept apart, which bounds the work for each node.
pub(super) const MAX_LISTED: usize = 256;

#[derive(Clone)]
pub(crate) enum Sequence {
    List(ElementType, Vec<ValueId>),
    Cut(Cut),
    Packed(Packed),
}

impl Sequence {
    pub(super) fn of(
        b: &mut Builder,
        element: ElementType,
        tensors: Vec<ValueId>,
    ) -> Lowered<Self> {
        for ty in tensors.iter().map(|&tensor| b.ty(tensor)) {
            ensure!(ty.element == element, "a sequence of {element} cannot hold {ty}");
        }
        if tensors.len() > MAX_LISTED {
            return Packed::of(b, element, &tensors).map(Self::Packed);
        }
        Ok(Self::List(element, tensors))
    }

    /// From the elements of tensors of one rank, and the table of their shapes.
    pub fn of_parts(b: &Builder, [elements, shapes]: [ValueId; 2], rank: usize) -> Self {
        Self::Packed(Packed { elements, shapes, form: Form::free(b.ty(elements).element, rank) })
    }

    /// See [`Builder::capture`].
    pub fn capture(self, b: &mut Builder, levels: usize) -> Self {
        match self {
            Self::List(element, tensors) => {
                Self::List(element, tensors.into_iter().map(|x| b.capture(x, levels)).collect())
            }
            Self::Cut(cut) => Self::Cut(cut.capture(b, levels)),
            Self::Packed(packed) => Self::Packed(packed.capture(b, levels)),
        }
    }

    pub(super) fn count(&self, b: &Builder) -> Size {
        match self {
            Self::List(_, tensors) => tensors.len().into(),
            Self::Cut(cut) => cut.count(b),
            Self::Packed(packed) => packed.count(b),
        }
    }

    pub(super) fn at(&self, b: &mut Builder, position: ValueId) -> Lowered {
        match self {
            Self::Cut(cut) => return cut.at(b, position),
            // An unknown rank explains more than the position that would be out of range.
            Self::Packed(packed) => _ = packed.form.lengths()?,
            Self::List(..) => {}
        }
        let index = self.index(b, Some(position), Size::ZERO)?;
        match (self, index.fixed()) {
            (Self::List(_, tensors), Some(index)) => Ok(tensors[index]),
            _ => self.pack(b)?.at(b, index),
        }
    }

    pub(super) fn insert(
        &self,
        b: &mut Builder,
        tensor: ValueId,
        position: Option<ValueId>,
    ) -> Lowered<Self> {
        let index = self.index(b, position, Size::ONE)?;
        match (self.listed(b)?, index.fixed()) {
            (Self::List(element, mut tensors), Some(index)) => {
                tensors.insert(index, tensor);
                Self::of(b, element, tensors)
            }
            _ => self.pack(b)?.insert(b, index, tensor).map(Self::Packed),
        }
    }

    pub(super) fn erase(&self, b: &mut Builder, position: Option<ValueId>) -> Lowered<Self> {
        let index = self.index(b, position, Size::ZERO)?;
        match (self.listed(b)?, index.fixed()) {
            (Self::List(element, mut tensors), Some(index)) => {
                tensors.remove(index);
                Ok(Self::List(element, tensors))
            }
            _ => self.pack(b)?.erase(b, index).map(Self::Packed),
        }
    }

    /// All the tensors as one, along an axis that they have or along a new one.
    pub(super) fn join(&self, b: &mut Builder, axis: i64, is_new: bool) -> Lowered {
        let count = self.count(b);
        b.require("the length of a sequence that is joined", count, Relation::AtLeast, Size::ONE)?;
        let Self::List(_, mut tensors) = self.listed(b)? else {
            return self.pack(b)?.join(b, axis, is_new);
        };
        let rank = b.ty(tensors[0]).rank();
        let axis = resolve_axis(axis, rank + usize::from(is_new))?;
        if is_new {
            for tensor in &mut tensors {
                ensure!(b.ty(*tensor).rank() == rank, "the tensors must have the same rank");
                *tensor = merge_axes(b, *tensor, axis..axis)?;
            }
        }
        b.add(Concat { axis }, &tensors)
    }

    pub fn pack(&self, b: &mut Builder) -> Lowered<Packed> {
        match self {
            Self::List(element, tensors) => Packed::of(b, *element, tensors),
            Self::Cut(cut) => cut.pack(b),
            Self::Packed(packed) => Ok(packed.clone()),
        }
    }

    /// The same sequence, as a list if it is cut into a known and small number of parts.
    fn listed(&self, b: &mut Builder) -> Lowered<Self> {
        let (Self::Cut(cut), Some(count @ ..=MAX_LISTED)) = (self, self.count(b).fixed()) else {
            return Ok(self.clone());
        };
        let parts = (0..count).map(|index| {
            let position = b.size_scalar(index.into())?;
            cut.at(b, position)
        });
        let parts = parts.collect::<Lowered<_>>()?;
        Ok(Self::List(b.ty(cut.whole).element, parts))
    }

    /// A position counted from the front, or by default the last that is allowed. That is the last
    /// tensor's, and `beyond` more.
    fn index(&self, b: &mut Builder, position: Option<ValueId>, beyond: Size) -> Lowered<Size> {
        let count = self.count(b);
        let end = b.sizes().add(count, beyond);
        let last = b.sizes().sub(end, Size::ONE);
        b.require("the number of positions in the sequence", end, Relation::AtLeast, Size::ONE)?;
        let Some(position) = position else { return Ok(last) };
        let (position, first) = (b.read_sizes(position)?[0], b.sizes().sub(Size::ZERO, count));
        b.require("the position in the sequence", position, Relation::AtLeast, first)?;
        b.require("the sequence's last position", last, Relation::AtLeast, position)?;
        let is_from_end = b.sizes().less(position, Size::ZERO);
        let shift = b.sizes().mul(is_from_end, count);
        Ok(b.sizes().add(position, shift))
    }
}
