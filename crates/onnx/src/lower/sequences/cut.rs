//! SplitToSequence, whose parts stay in the tensor that they are cut from until they are read.

use bayplan_graph::ops::{Binary, CumSum, Expand, Gather, Reduction};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Iteration, Op, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::packed::{Form, Packed};
use super::sequence::{MAX_LISTED, Sequence};
use crate::lower::arrays::{binary_size, flatten, merge_axes, multiples, reduce};
use crate::lower::operands::indices;
use crate::lower::{Lowered, move_axis};
use crate::node::Node;

#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub whole: ValueId,
    axis: usize,
    parts: Parts,
}

#[derive(Clone, Copy)]
enum Parts {
    /// Each has one element along the axis.
    Slices { keep_axis: bool },
    /// An `i64` vector of their lengths.
    Lengths(ValueId),
}

pub(super) fn split(b: &mut Builder, node: &Node<'_>) -> Lowered<Sequence> {
    let whole = node.input(0)?;
    let axis = node.axis(0, b.ty(whole).rank())?;
    let (total, keep_axis) = (b.ty(whole).shape[axis], node.flag("keepdims", true)?);
    let cut = |parts| Ok(Sequence::Cut(Cut { whole, axis, parts }));
    let Some(split) = node.optional(1) else { return cut(Parts::Slices { keep_axis }) };
    let split = indices(b, split, "split")?;
    ensure!(
        b.ty(split).rank() <= 1,
        "`split` is {}, but must be a number or a vector",
        b.ty(split)
    );

    let lengths = if let [count] = b.ty(split).shape[..] {
        if is_all_ones(b, split) {
            require_total(b, total, count)?;
            return cut(Parts::Slices { keep_axis: true });
        }
        if let Some(..=MAX_LISTED) = count.fixed() {
            let lengths = b.read_sizes(split)?;
            return list(b, whole, axis, &lengths);
        }
        let shortest = reduce(b, Reduction::Min, split, [0])?;
        let sum = reduce(b, Reduction::Sum, split, [0])?;
        let (shortest, sum) = (b.read_sizes(shortest)?[0], b.read_sizes(sum)?[0]);
        b.require("the length of a part", shortest, Relation::AtLeast, Size::ZERO)?;
        require_total(b, total, sum)?;
        split
    } else {
        let each = b.read_length(split)?;
        b.require("`split`", each, Relation::AtLeast, Size::ONE)?;
        // The parts' rank must be known now, and it is lower only if `each` is 1.
        if each == Size::ONE || !keep_axis && each.fixed().is_none() {
            b.require("without `keepdims`, `split` and 1", each, Relation::Equal, Size::ONE)?;
            return cut(Parts::Slices { keep_axis });
        }
        let count = b.sizes().ceil_div(total, each);
        let (starts, end) = (multiples(b, each, &[count])?, b.size_scalar(total)?);
        let left = b.binary(Binary::Sub, end, starts)?;
        binary_size(b, Binary::Min, left, each)?
    };
    cut(Parts::Lengths(lengths))
}

/// PyTorch cuts a free axis into slices with a vector of ones that is as long.
fn is_all_ones(b: &Builder, lengths: ValueId) -> bool {
    let source = match b.producer(lengths) {
        Some((Op::Expand(_), &[source])) => source,
        _ => lengths,
    };
    b.as_constant(source).is_some_and(|all| all.scalars().all(|len| len.to_int() == 1))
}

fn require_total(b: &mut Builder, total: Size, sum: Size) -> Lowered<()> {
    b.require("the axis's length and the sum of its parts", total, Relation::Equal, sum)
}

fn list(b: &mut Builder, whole: ValueId, axis: usize, lengths: &[Size]) -> Lowered<Sequence> {
    let (mut parts, mut start) = (Vec::new(), Size::ZERO);
    for &len in lengths {
        b.require("the length of a part", len, Relation::AtLeast, Size::ZERO)?;
        parts.push(b.narrow(whole, axis, start, len)?);
        start = b.sizes().add(start, len);
    }
    require_total(b, b.ty(whole).shape[axis], start)?;
    Ok(Sequence::List(b.ty(whole).element, parts))
}

impl Cut {
    pub(super) fn capture(mut self, b: &mut Builder, levels: usize) -> Self {
        self.whole = b.capture(self.whole, levels);
        if let Parts::Lengths(lengths) = &mut self.parts {
            *lengths = b.capture(*lengths, levels);
        }
        self
    }

    pub(super) fn count(self, b: &Builder) -> Size {
        match self.parts {
            Parts::Slices { .. } => b.ty(self.whole).shape[self.axis],
            Parts::Lengths(lengths) => b.ty(lengths).shape[0],
        }
    }

    /// A negative `position` counts from the end.
    pub(super) fn at(self, b: &mut Builder, position: ValueId) -> Lowered {
        let Self { whole, axis, parts } = self;
        match parts {
            Parts::Slices { keep_axis } => {
                let slice = b.add(Gather { axis }, &[whole, position])?;
                if keep_axis { merge_axes(b, slice, axis..axis) } else { Ok(slice) }
            }
            Parts::Lengths(lengths) => {
                let starts = b.add(CumSum { exclusive: true, ..CumSum::default() }, &[lengths])?;
                let [start, len] = [starts, lengths].map(|all| {
                    let own = b.add(Gather { axis: 0 }, &[all, position])?;
                    b.read_length(own)
                });
                b.narrow(whole, axis, start?, len?)
            }
        }
    }

    pub(super) fn pack(self, b: &mut Builder) -> Lowered<Packed> {
        let (mut ty, count) = (b.ty(self.whole).clone(), self.count(b));
        let Parts::Slices { keep_axis } = self.parts else { return self.pack_one_by_one(b) };
        let slices = b.transpose(self.whole, &move_axis(ty.rank(), self.axis, 0))?;
        ty.shape.splice(self.axis..=self.axis, keep_axis.then_some(Size::ONE));
        let row = b.size_vector(&ty.shape)?;
        let shapes = b.add(Expand { shape: vec![count, ty.rank().into()] }, &[row])?;
        Ok(Packed { elements: flatten(b, slices)?, shapes, form: Form::of(&ty) })
    }

    fn pack_one_by_one(self, b: &mut Builder) -> Lowered<Packed> {
        let mut form = Form::of(b.ty(self.whole));
        form.forget(self.axis);
        let first = Packed::of(b, form.element, &[])?.with_form(b, form.clone())?;
        let (count, always) = (b.size_scalar(self.count(b))?, b.scalar(ElementType::Bool, true)?);
        let carried = [first.elements, first.shapes];
        let last =
            b.repeat(count, always, &carried, |b, Iteration { index, go_on, carried }| {
                let so_far =
                    Packed { elements: carried[0], shapes: carried[1], form: form.clone() };
                let part = self.capture(b, 1).at(b, index)?;
                let next = so_far.insert(b, so_far.count(b), part)?;
                Ok(vec![go_on, next.elements, next.shapes])
            })?;
        Ok(Packed { elements: last[0], shapes: last[1], form })
    }
}
