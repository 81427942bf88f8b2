//! Small steps that many lowerings share, in the manner of an array library.

use bayplan_graph::ops::{Binary, Expand, Gather, Iota, Pad, PadMode, Reduce, Reduction, Unary};
use bayplan_graph::size::{Relation, Sizes};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::Scalar;

use super::Lowered;

/// How many elements are before, along and after the one axis whose flag is 1.
pub(super) fn around(sizes: &mut Sizes, shape: &[Size], flags: &[Size]) -> [Size; 3] {
    flags.iter().enumerate().fold([Size::ONE; 3], |other, (axis, &is_chosen)| {
        let own = [sizes.product(&shape[..axis]), shape[axis], sizes.product(&shape[axis + 1..])];
        [0, 1, 2].map(|part| sizes.select(is_chosen, own[part], other[part]))
    })
}

/// The type in which to compute coordinates or statistics for such elements.
pub(super) fn working_float(element: ElementType) -> ElementType {
    if element == ElementType::F64 { element } else { ElementType::F32 }
}

/// Half floats as `f32`, so that the numbers they are combined with are not rounded to a half type.
pub(super) fn widen(b: &mut Builder, x: ValueId) -> Lowered {
    match b.ty(x).element {
        ElementType::F16 | ElementType::BF16 => b.cast(x, ElementType::F32),
        _ => Ok(x),
    }
}

/// A size as a tensor with no axes.
pub(super) fn number(b: &mut Builder, size: Size, element: ElementType) -> Lowered {
    let value = b.size_scalar(size)?;
    b.cast(value, element)
}

/// Applies `function` to `x` and a size.
pub(super) fn binary_size(b: &mut Builder, function: Binary, x: ValueId, size: Size) -> Lowered {
    let size = number(b, size, b.ty(x).element)?;
    b.binary(function, x, size)
}

/// Applies each function in turn, with its number as the right operand.
pub(super) fn chain(b: &mut Builder, x: ValueId, steps: &[(Binary, f64)]) -> Lowered {
    steps.iter().try_fold(x, |x, &(function, number)| b.binary_scalar(function, x, number))
}

/// `x` to a constant power. Roots have vector kernels, which a general power lacks.
pub(super) fn power(b: &mut Builder, x: ValueId, exponent: f64) -> Lowered {
    match exponent {
        0.5 => b.unary(Unary::Sqrt, x),
        0.75 => {
            let root = b.unary(Unary::Sqrt, x)?;
            let fourth_root = b.unary(Unary::Sqrt, root)?;
            b.binary(Binary::Mul, root, fourth_root)
        }
        _ => b.binary_scalar(Binary::Pow, x, exponent),
    }
}

/// 0, 1, 2 and so on, along an axis that is followed by `trailing` axes of length 1.
pub(super) fn iota(b: &mut Builder, len: Size, trailing: usize) -> Lowered {
    let values = b.add(Iota { len }, &[])?;
    append_axes(b, values, trailing)
}

pub(super) fn float_iota(b: &mut Builder, len: Size, element: ElementType) -> Lowered {
    let values = iota(b, len, 0)?;
    b.cast(values, element)
}

/// The multiples of `step` from 0 on, as many as fill `shape`.
pub(super) fn multiples(b: &mut Builder, step: Size, shape: &[Size]) -> Lowered {
    let len = b.sizes().product(shape);
    let mut numbers = b.add(Iota { len }, &[])?;
    if step != Size::ONE {
        numbers = binary_size(b, Binary::Mul, numbers, step)?;
    }
    b.reshape(numbers, shape.to_vec())
}

pub(super) fn zeros(b: &mut Builder, element: ElementType, shape: &[Size]) -> Lowered {
    filled(b, element, shape, 0)
}

pub(super) fn filled(
    b: &mut Builder,
    element: ElementType,
    shape: &[Size],
    value: impl Into<Scalar>,
) -> Lowered {
    let value = b.scalar(element, value)?;
    b.add(Expand { shape: shape.to_vec() }, &[value])
}

pub(super) fn append_axes(b: &mut Builder, x: ValueId, count: usize) -> Lowered {
    b.reshape(x, [b.ty(x).shape.clone(), vec![Size::ONE; count]].concat())
}

/// Takes the axes in a range as one. An empty range adds an axis of length 1.
pub(super) fn merge_axes(b: &mut Builder, x: ValueId, axes: std::ops::Range<usize>) -> Lowered {
    let mut shape = b.ty(x).shape.clone();
    let merged = b.sizes().product(&shape[axes.clone()]);
    shape.splice(axes, [merged]);
    b.reshape(x, shape)
}

pub(super) fn flatten(b: &mut Builder, x: ValueId) -> Lowered {
    merge_axes(b, x, 0..b.ty(x).rank())
}

/// The slice at `index` along `axis`, without that axis.
pub(super) fn pick(b: &mut Builder, x: ValueId, axis: usize, index: usize) -> Lowered {
    let index = b.size_scalar(index.into())?;
    b.add(Gather { axis }, &[x, index])
}

/// Cuts an axis to `len`, or extends it with zeros.
pub(super) fn fit_axis(b: &mut Builder, x: ValueId, axis: usize, len: Size) -> Lowered {
    pad_end(b, x, axis, len, 0.0)
}

/// Extends `axis` of `x` to `len` elements with `filler`.
pub(super) fn extend(b: &mut Builder, x: ValueId, axis: usize, len: Size, filler: f64) -> Lowered {
    b.require("the length that an axis is padded to", len, Relation::AtLeast, b.ty(x).shape[axis])?;
    pad_end(b, x, axis, len, filler)
}

fn pad_end(b: &mut Builder, x: ValueId, axis: usize, len: Size, filler: f64) -> Lowered {
    let ty = b.ty(x).clone();
    if ty.shape[axis] == len {
        return Ok(x);
    }
    let (before, mut after) = (vec![Size::ZERO; ty.rank()], vec![Size::ZERO; ty.rank()]);
    after[axis] = b.sizes().sub(len, ty.shape[axis]);
    let filler = b.scalar(ty.element, filler)?;
    b.add(Pad { mode: PadMode::Constant, before, after }, &[x, filler])
}

/// The axes stay, with length 1.
pub(super) fn reduce(
    b: &mut Builder,
    function: Reduction,
    x: ValueId,
    axes: impl IntoIterator<Item = usize>,
) -> Lowered {
    let mut axes: Vec<_> = axes.into_iter().collect();
    axes.sort_unstable();
    if axes.is_empty() { Ok(x) } else { b.add(Reduce { function, axes }, &[x]) }
}

/// The diagonal of the last two axes, as one axis.
pub(super) fn diagonal(b: &mut Builder, x: ValueId) -> Lowered {
    let axis = b.ty(x).rank() - 2;
    let (rows, columns) = (b.ty(x).shape[axis], b.ty(x).shape[axis + 1]);
    b.require("the lengths of a diagonal's axes", rows, Relation::Equal, columns)?;
    let (flat, steps) = (merge_axes(b, x, axis..axis + 2)?, iota(b, rows, 0)?);
    let stride = b.sizes().add(columns, Size::ONE);
    let positions = binary_size(b, Binary::Mul, steps, stride)?;
    b.add(Gather { axis }, &[flat, positions])
}
