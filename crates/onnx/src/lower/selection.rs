//! Operators that pick some elements, or add a border.

use bayplan_graph::ops::{Binary, Gather, Iota, Pad, PadMode, Select, Slice};
use bayplan_graph::size::{Relation, Sizes};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::MAX_BYTES;

use super::{Lowered, Operator, operator, with_outputs};
use crate::node::{Node, required, resolve_axes};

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
    let axes = node.fixed(b, 3, "axes")?.unwrap_or_else(|| (0..rank as i64).collect());
    ensure!(pads.len() == 2 * axes.len(), "{} pads do not fit {} axes", pads.len(), axes.len());

    let mut pad = Pad { mode, before: vec![Size::ZERO; rank], after: vec![Size::ZERO; rank] };
    for (index, axis) in resolve_axes(&axes, rank)?.into_iter().enumerate() {
        (pad.before[axis], pad.after[axis]) = (pads[index], pads[axes.len() + index]);
    }
    let value = match node.optional(2) {
        Some(value) => value,
        None => b.scalar(element, node.float("value")?.unwrap_or(0.0))?,
    };
    b.add(pad, &[x, value])
}

fn slice(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let starts = required(node.sizes(b, 1, "starts")?, "starts")?;
    let ends = required(node.sizes(b, 2, "ends")?, "ends")?;
    let count = starts.len();
    let axes = node.fixed(b, 3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = node.fixed(b, 4, "steps")?.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "`starts`, `ends`, `axes` and `steps` must have one length"
    );
    ensure!(!steps.contains(&0), "a step is 0");

    let mut slice = Slice::whole(&b.ty(x).shape);
    for (index, axis) in resolve_axes(&axes, slice.shape.len())?.into_iter().enumerate() {
        // No axis is longer than this, and a larger step could overflow.
        let step = steps[index].clamp(-(MAX_BYTES as i64), MAX_BYTES as i64);
        let bounds = [starts[index], ends[index]];
        (slice.starts[axis], slice.shape[axis]) =
            slice_axis(b.sizes(), slice.shape[axis], bounds, step);
        slice.steps[axis] = step;
    }
    b.add(slice, &[x])
}

/// The first index and the number of elements taken from an axis of length `len`.
fn slice_axis(sizes: &mut Sizes, len: Size, bounds: [Size; 2], step: i64) -> (Size, Size) {
    let [start, end] = bounds.map(|index| {
        let is_negative = sizes.less(index, Size::ZERO);
        let wrap = sizes.mul(is_negative, len);
        sizes.add(index, wrap)
    });
    let (highest, lowest_end) =
        if step > 0 { (len, Size::ZERO) } else { (sizes.sub(len, Size::ONE), Size::Fixed(-1)) };
    let (start, end) =
        (sizes.clamp(start, Size::ZERO, highest), sizes.clamp(end, lowest_end, highest));
    let distance = if step > 0 { sizes.sub(end, start) } else { sizes.sub(start, end) };
    let count = sizes.ceil_div(distance, Size::Fixed(step.abs()));
    (start, sizes.max(count, Size::ZERO))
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
    let diagonals = b.binary(Binary::Sub, columns, rows)?;
    let k = match node.optional(1) {
        Some(k) => b.reshape(k, Vec::new())?,
        None => b.scalar(ElementType::I64, 0)?,
    };
    let (low, high) = if node.flag("upper", true)? { (k, diagonals) } else { (diagonals, k) };
    let is_kept = b.binary(Binary::LessEqual, low, high)?;
    let zero = b.scalar(ty.element, 0)?;
    b.add(Select, &[is_kept, x, zero])
}
