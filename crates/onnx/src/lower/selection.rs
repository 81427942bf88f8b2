//! Operators that pick some elements, or add a border.

use bayplan_graph::ops::{Binary, Gather, Iota, Pad, PadMode, Select, Slice};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::MAX_BYTES;

use super::axes::Axes;
use super::generators::{progression, steps_between};
use super::operands::with_shape;
use super::{Lowered, Operator, operator, with_outputs};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gather", 2, &["axis"], gather),
    operator("Pad", 4, &["mode", "pads", "value"], pad),
    operator("Slice", 5, &["starts", "ends", "axes"], slice),
    operator("Trilu", 2, &["upper"], trilu),
    with_outputs("Split", 2, &["axis", "split", "num_outputs"], split),
];

fn gather(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let axis = node.axis(0, b.ty(node.input(0)?).rank())?;
    b.add(Gather { axis }, &node.all_inputs()?)
}

fn pad(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let (element, rank) = (b.ty(x).element, b.ty(x).rank());
    let modes = [
        ("constant", PadMode::Constant),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Wrap),
    ];
    let mode = node.choice("mode", &modes)?;
    let pads = required(node.sizes(b, 1, "pads")?, "pads")?;
    let axes = node.sizes(b, 3, "axes")?.unwrap_or_else(|| Axes::leading(rank));
    ensure!(pads.len() == 2 * axes.len(), "{} pads do not fit {} axes", pads.len(), axes.len());

    let (before, after) = pads.split_at(axes.len());
    let (axes, none) = (Axes::new(b, &axes, rank)?, vec![Size::ZERO; rank]);
    let [before, after] = [before, after].map(|pads| axes.spread(b.sizes(), pads, &none));
    let pad = Pad { mode, before, after };
    let value = match node.optional(2) {
        Some(value) => value,
        None => b.scalar(element, node.float("value")?.unwrap_or(0.0))?,
    };
    b.add(pad, &[x, value])
}

fn slice(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let node = &with_fixed_lists(b, node)?;
    let x = node.input(0)?;
    let starts = required(node.sizes(b, 1, "starts")?, "starts")?;
    let ends = required(node.sizes(b, 2, "ends")?, "ends")?;
    let count = starts.len();
    let axes = node.sizes(b, 3, "axes")?.unwrap_or_else(|| Axes::leading(count));
    let steps = node.sizes(b, 4, "steps")?.unwrap_or_else(|| vec![Size::ONE; count]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "`starts`, `ends`, `axes` and `steps` must have one length"
    );

    let shape = b.ty(x).shape.clone();
    let axes = Axes::new(b, &axes, shape.len())?;
    let mut spread = |values: Vec<Size>, defaults: &[Size], is_step: bool| {
        // No axis is longer than the limit, and arithmetic on larger numbers could overflow. A
        // constant bound is left alone, so that "to the end" is seen to be just that.
        let (sizes, limit) = (b.sizes(), MAX_BYTES as i64);
        let values = values.into_iter().map(|value| match value {
            Size::Fixed(_) if !is_step && axes.fixed().is_some() => value,
            _ => sizes.clamp(value, Size::Fixed(-limit - 1), Size::Fixed(limit)),
        });
        let values: Vec<_> = values.collect();
        axes.spread(sizes, &values, defaults)
    };
    let starts = spread(starts, &vec![Size::ZERO; shape.len()], false);
    let ends = spread(ends, &shape, false);
    let steps = spread(steps, &vec![Size::ONE; shape.len()], true);

    let (mut slice, mut x) = (Slice::whole(&shape), x);
    for (axis, (&len, step)) in shape.iter().zip(steps).enumerate() {
        if (starts[axis], ends[axis], step) == (Size::ZERO, len, Size::ONE) {
            continue;
        }
        let (start, count) = slice_axis(b, len, [starts[axis], ends[axis]], step)?;
        slice.shape[axis] = count;
        if let Size::Fixed(step) = step {
            (slice.starts[axis], slice.steps[axis]) = (start, step);
        } else {
            let (start, step) = (b.size_scalar(start)?, b.size_scalar(step)?);
            let indices = progression(b, start, step, count)?;
            x = b.add(Gather { axis }, &[x, indices])?;
        }
    }
    b.add(slice, &[x])
}

/// Gives each of a slice's lists the fixed length that one of them has, or else a guess of 1. PyTorch cuts
/// single bounds out of a vector of offsets, and only the run shows that each has one element.
fn with_fixed_lists<'a>(b: &mut Builder, node: &Node<'a>) -> Lowered<Node<'a>> {
    let mut inputs = node.inputs.clone();
    let count = inputs.iter().skip(1).flatten().find_map(|&list| b.ty(list).fixed_len());
    let count = match (count, node.optional(1)) {
        (None, Some(starts)) => {
            let shape = b.ty(starts).shape.clone();
            let len = b.sizes().product(&shape);
            Size::Fixed(node.guess(b, 0, len, &[1]))
        }
        _ => count.unwrap_or(1).into(),
    };
    for list in inputs.iter_mut().skip(1).flatten() {
        if b.ty(*list).fixed_len().is_none() {
            *list = with_shape(b, *list, "starts, ends, axes or steps", &[count])?;
        }
    }
    Ok(Node { inputs, ..*node })
}

/// The first index and the number of elements taken from an axis of length `len`.
fn slice_axis(b: &mut Builder, len: Size, bounds: [Size; 2], step: Size) -> Lowered<(Size, Size)> {
    let sizes = b.sizes();
    let [start, end] = bounds.map(|index| {
        let is_negative = sizes.less(index, Size::ZERO);
        let wrap = sizes.mul(is_negative, len);
        sizes.add(index, wrap)
    });
    let is_backward = sizes.less(step, Size::ZERO);
    let (highest, lowest_end) = (sizes.sub(len, is_backward), sizes.sub(Size::ZERO, is_backward));
    let (start, end) =
        (sizes.clamp(start, Size::ZERO, highest), sizes.clamp(end, lowest_end, highest));
    Ok((start, steps_between(b, start, end, step)?))
}

fn split(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let x = node.input(0)?;
    let mut slice = Slice::whole(&b.ty(x).shape);
    let axis = node.axis(0, slice.shape.len())?;
    let (total, count) = (slice.shape[axis], node.proto.output.len());
    let declared = node.int("num_outputs")?;
    ensure!(
        declared.is_none_or(|n| n == count as i64),
        "`num_outputs` is not the number of outputs"
    );

    let lengths =
        node.sizes(b, 1, "split")?.filter(|lengths| !lengths.is_empty()).unwrap_or_else(|| {
            let sizes = b.sizes();
            let each = sizes.ceil_div(total, count.into());
            let mut lengths = vec![each; count];
            // Only with `num_outputs` may the last part be shorter.
            if declared.is_some() {
                let others = sizes.mul(each, (count - 1).into());
                lengths[count - 1] = sizes.sub(total, others);
            }
            lengths
        });
    ensure!(lengths.len() == count, "`split` has {} lengths for {count} outputs", lengths.len());

    let mut parts = Vec::new();
    let sum = lengths.iter().fold(Size::ZERO, |sum, &len| b.sizes().add(sum, len));
    b.require("the axis's length and the sum of its parts", total, Relation::Equal, sum)?;
    for &len in &lengths {
        b.require("the length of a part", len, Relation::AtLeast, Size::ZERO)?;
    }
    for len in lengths {
        slice.shape[axis] = len;
        parts.push(b.add(slice.clone(), &[x])?);
        slice.starts[axis] = b.sizes().add(slice.starts[axis], len);
    }
    Ok(parts)
}

fn trilu(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let ty = b.ty(x).clone();
    ensure!(ty.rank() >= 2, "expected a matrix, found {ty}");
    let (height, width) = (ty.shape[ty.rank() - 2], ty.shape[ty.rank() - 1]);
    let (rows, columns) = (b.add(Iota { len: height }, &[])?, b.add(Iota { len: width }, &[])?);
    let rows = b.reshape(rows, vec![height, Size::ONE])?;
    let k = match node.optional(1) {
        Some(k) => b.reshape(k, Vec::new())?,
        None => b.scalar(ElementType::I64, 0)?,
    };
    // No matrix is as large, and the sum then cannot overflow.
    let k = b.binary_scalar(Binary::Min, k, i64::MAX / 2)?;
    let edge = b.binary(Binary::Add, rows, k)?;
    let (low, high) = if node.flag("upper", true)? { (edge, columns) } else { (columns, edge) };
    let is_kept = b.binary(Binary::LessEqual, low, high)?;
    let zero = b.scalar(ty.element, 0)?;
    b.add(Select, &[is_kept, x, zero])
}
