//! Any number of tensors as two: all their elements, and a table of their shapes.

use bayplan_graph::ops::{Concat, Reduction, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Size, TensorType, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use crate::lower::arrays::{filled, flatten, merge_axes, pick, reduce, zeros};
use crate::lower::{Lowered, move_axis};
use crate::node::resolve_axis;

/// What all the tensors of a sequence have in common. It means the same inside and outside a body.
#[derive(Clone, PartialEq)]
pub(crate) struct Form {
    pub element: ElementType,
    /// For each axis, the fixed length that all have, if any. It is `None` if there is no tensor.
    lengths: Option<Vec<Option<usize>>>,
    /// Whether some tensors have fewer axes than others.
    has_mixed_ranks: bool,
}

impl Form {
    pub(super) fn of(ty: &TensorType) -> Self {
        Self::new(ty.element, Some(ty.shape.iter().map(|it| it.fixed()).collect()))
    }

    fn new(element: ElementType, lengths: Option<Vec<Option<usize>>>) -> Self {
        Self { element, lengths, has_mixed_ranks: false }
    }

    pub(super) fn free(element: ElementType, rank: usize) -> Self {
        Self::new(element, Some(vec![None; rank]))
    }

    pub(super) fn forget(&mut self, axis: usize) {
        self.lengths.iter_mut().for_each(|lengths| lengths[axis] = None);
    }

    /// What holds for the tensors of both.
    pub(super) fn meet(&self, other: &Self) -> Lowered<Self> {
        let (element, theirs) = (self.element, other.element);
        ensure!(element == theirs, "a sequence of {element} cannot hold tensors of {theirs}");
        let (Some(ours), Some(theirs)) = (&self.lengths, &other.lengths) else {
            return Ok(if self.lengths.is_some() { self } else { other }.clone());
        };
        if ours.len() != theirs.len() || self.has_mixed_ranks || other.has_mixed_ranks {
            let widest = Self::free(element, ours.len().max(theirs.len()));
            return Ok(Self { has_mixed_ranks: true, ..widest });
        }
        let common = ours.iter().zip(theirs).map(|(ours, theirs)| ours.filter(|_| ours == theirs));
        Ok(Self::new(element, Some(common.collect())))
    }

    pub fn rank(&self) -> usize {
        self.lengths.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn lengths(&self) -> Lowered<&[Option<usize>]> {
        ensure!(
            !self.has_mixed_ranks,
            "the tensors of a sequence that depends on the run must have one rank to be read"
        );
        let unknown =
            || invalid!("the sequence begins empty, so its tensors' rank is not known here");
        self.lengths.as_deref().ok_or_else(unknown)
    }
}

#[derive(Clone)]
pub(crate) struct Packed {
    /// A vector with one tensor after another.
    pub elements: ValueId,
    /// `i64[count, rank]`. A tensor of a lower rank has -1 for the axes that it lacks.
    pub shapes: ValueId,
    pub form: Form,
}

impl Packed {
    pub(super) fn of(b: &mut Builder, element: ElementType, tensors: &[ValueId]) -> Lowered<Self> {
        let (mut form, mut lengths) = (Form::new(element, None), Vec::new());
        let mut pieces = Vec::new();
        for &tensor in tensors {
            form = form.meet(&Form::of(b.ty(tensor)))?;
            pieces.push(flatten(b, tensor)?);
        }
        for (index, &tensor) in tensors.iter().enumerate() {
            lengths.extend(&b.ty(tensor).shape);
            lengths.resize((index + 1) * form.rank(), Size::Fixed(-1));
        }
        let elements = match pieces[..] {
            [] => zeros(b, element, &[Size::ZERO])?,
            [only] => only,
            _ => b.add(Concat { axis: 0 }, &pieces)?,
        };
        let shapes = b.size_vector(&lengths)?;
        let shapes = b.reshape(shapes, vec![tensors.len().into(), form.rank().into()])?;
        Ok(Self { elements, shapes, form })
    }

    /// The same sequence under a form that fits it. That gives an empty table its columns.
    pub(super) fn with_form(&self, b: &mut Builder, form: Form) -> Lowered<Self> {
        let (mut shapes, count) = (self.shapes, self.count(b));
        if form.has_mixed_ranks {
            let columns = b.ty(shapes).shape[1];
            let lacking = b.sizes().sub(form.rank().into(), columns);
            let absent = filled(b, ElementType::I64, &[count, lacking], -1)?;
            shapes = b.add(Concat { axis: 1 }, &[shapes, absent])?;
        }
        let shapes = b.reshape(shapes, vec![count, form.rank().into()])?;
        Ok(Self { elements: self.elements, shapes, form })
    }

    pub(super) fn capture(self, b: &mut Builder, levels: usize) -> Self {
        let [elements, shapes] = [self.elements, self.shapes].map(|it| b.capture(it, levels));
        Self { elements, shapes, ..self }
    }

    pub(super) fn count(&self, b: &Builder) -> Size {
        b.ty(self.shapes).shape[0]
    }

    pub(super) fn at(&self, b: &mut Builder, index: Size) -> Lowered {
        let (start, shape) = (self.start(b, index)?, self.shape(b, index)?);
        let len = b.sizes().product(&shape);
        let elements = b.narrow(self.elements, 0, start, len)?;
        b.reshape(elements, shape)
    }

    pub(super) fn insert(&self, b: &mut Builder, index: Size, tensor: ValueId) -> Lowered<Self> {
        let new = Self::of(b, b.ty(tensor).element, &[tensor])?;
        let old = self.with_form(b, self.form.meet(&new.form)?)?;
        let (new, start) = (new.with_form(b, old.form.clone())?, old.start(b, index)?);
        let elements = splice(b, old.elements, [start, start], Some(new.elements))?;
        let shapes = splice(b, old.shapes, [index, index], Some(new.shapes))?;
        Ok(Self { elements, shapes, form: old.form })
    }

    pub(super) fn erase(&self, b: &mut Builder, index: Size) -> Lowered<Self> {
        let next = b.sizes().add(index, Size::ONE);
        let range = [self.start(b, index)?, self.start(b, next)?];
        let elements = splice(b, self.elements, range, None)?;
        let shapes = splice(b, self.shapes, [index, next], None)?;
        Ok(Self { elements, shapes, form: self.form.clone() })
    }

    /// There must be at least one tensor.
    pub(super) fn join(&self, b: &mut Builder, axis: i64, is_new: bool) -> Lowered {
        let lengths = self.form.lengths()?;
        let rank = lengths.len();
        let axis = resolve_axis(axis, rank + usize::from(is_new))?;
        if is_new || lengths[axis].is_some() {
            let mut shape = vec![self.count(b)];
            shape.extend(self.common_lengths(b, 0..rank)?);
            let stack = b.reshape(self.elements, shape)?;
            let stack = b.transpose(stack, &move_axis(rank + 1, 0, axis))?;
            return if is_new { Ok(stack) } else { merge_axes(b, stack, axis..axis + 2) };
        }
        let mut shape = self.common_lengths(b, (0..rank).filter(|&other| other != axis))?;
        if axis == 0 {
            shape.insert(0, self.of_all(b, Reduction::Sum, 0)?);
            return b.reshape(self.elements, shape);
        }
        shape.insert(axis, Size::ZERO);
        let nothing = zeros(b, self.form.element, &shape)?;
        let (count, always) = (b.size_scalar(self.count(b))?, b.scalar(ElementType::Bool, true)?);
        let joined =
            b.repeat(count, always, &[nothing], |b, Iteration { index, go_on, carried }| {
                let index = b.read_length(index)?;
                let next = self.clone().capture(b, 1).at(b, index)?;
                Ok(vec![go_on, b.add(Concat { axis }, &[carried[0], next])?])
            })?;
        shape[axis] = b.ty(joined[0]).shape[axis];
        b.reshape(joined[0], shape)
    }

    /// How many elements are before the tensor at `index`.
    fn start(&self, b: &mut Builder, index: Size) -> Lowered<Size> {
        if index == Size::ZERO {
            return Ok(index);
        }
        if index == self.count(b) {
            return Ok(b.ty(self.elements).shape[0]);
        }
        let earlier = b.narrow(self.shapes, 0, Size::ZERO, index)?;
        let counts = reduce(b, Reduction::Product, earlier, [1])?;
        let counts = b.add(Unary::Abs, &[counts])?;
        let total = reduce(b, Reduction::Sum, counts, [0])?;
        b.read_length(total)
    }

    fn shape(&self, b: &mut Builder, index: Size) -> Lowered<Vec<Size>> {
        let row = b.narrow(self.shapes, 0, index, Size::ONE)?;
        let lengths = self.form.lengths()?.iter().enumerate().map(|(axis, fixed)| {
            let Some(fixed) = *fixed else {
                let len = pick(b, row, 1, axis)?;
                return b.read_length(len);
            };
            Ok(fixed.into())
        });
        lengths.collect()
    }

    /// The lengths of `axes`, which are required to be the same in all the tensors.
    fn common_lengths(
        &self,
        b: &mut Builder,
        axes: impl Iterator<Item = usize>,
    ) -> Lowered<Vec<Size>> {
        let lengths = axes.map(|axis| {
            if let Some(fixed) = self.form.lengths()?[axis] {
                return Ok(fixed.into());
            }
            let shortest = self.of_all(b, Reduction::Min, axis)?;
            let longest = self.of_all(b, Reduction::Max, axis)?;
            b.require("the lengths of an axis not joined", shortest, Relation::Equal, longest)?;
            Ok(shortest)
        });
        lengths.collect()
    }

    /// Reduces all the tensors' lengths along `axis` to one.
    fn of_all(&self, b: &mut Builder, function: Reduction, axis: usize) -> Lowered<Size> {
        let lengths = pick(b, self.shapes, 1, axis)?;
        let len = reduce(b, function, lengths, [0])?;
        b.read_length(len)
    }
}

/// `x` with `new` in place of a range of its first axis.
fn splice(b: &mut Builder, x: ValueId, [start, end]: [Size; 2], new: Option<ValueId>) -> Lowered {
    let total = b.ty(x).shape[0];
    let rest = b.sizes().sub(total, end);
    let mut pieces = vec![b.narrow(x, 0, Size::ZERO, start)?];
    pieces.extend(new);
    if rest != Size::ZERO {
        pieces.push(b.narrow(x, 0, end, rest)?);
    }
    b.add(Concat { axis: 0 }, &pieces)
}
