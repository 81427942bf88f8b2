//! Operators that keep every element, and change how they are arranged.

use bayplan_graph::ops::{Concat, Expand};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::MAX_RANK;

use super::axes::Axes;
use super::{Lowered, Operator, VARIADIC, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Concat", VARIADIC, &["axis"], concat),
    operator("Expand", 2, &[], expand),
    operator("Flatten", 1, &["axis"], flatten),
    operator("Reshape", 2, &["allowzero", "shape"], reshape),
    operator("Squeeze", 2, &["axes"], squeeze),
    operator("Tile", 3, &[], tile),
    operator("Transpose", 1, &["perm"], transpose),
    operator("Unsqueeze", 2, &["axes"], unsqueeze),
];

fn concat(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let inputs = node.all_inputs()?;
    let axis = node.axis(required(node.int("axis")?, "axis")?, b.ty(inputs[0]).rank())?;
    b.add(Concat { axis }, &inputs)
}

fn expand(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let shape = required(node.sizes(b, 1, "shape")?, "shape")?;
    b.add(Expand { shape }, &[node.input(0)?])
}

fn flatten(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let shape = b.ty(x).shape.clone();
    // Unlike other operators' axes, this one may equal the rank.
    let is_past_end = node.int("axis")?.unwrap_or(1) == shape.len() as i64;
    let (outer, inner) =
        shape.split_at(if is_past_end { shape.len() } else { node.axis(1, shape.len())? });
    let matrix = vec![b.sizes().product(outer), b.sizes().product(inner)];
    b.reshape(x, matrix)
}

fn reshape(b: &mut Builder, node: &Node<'_>) -> Lowered {
    const INFERRED: Size = Size::Fixed(-1);

    let x = node.input(0)?;
    let old = b.ty(x).shape.clone();
    let mut shape = required(node.sizes(b, 1, "shape")?, "shape")?;
    ensure!(
        shape.len() <= MAX_RANK,
        "the shape has {} axes, and the limit is {MAX_RANK}",
        shape.len()
    );
    let copies_zeros = !node.flag("allowzero", false)?;
    let sizes = b.sizes();
    if shape.iter().any(|&len| sizes.stage_of(&[len]) > 0 && sizes.bounds(len).low < 0) {
        let shape = resolve_at_run_time(b, &old, shape, copies_zeros)?;
        return b.reshape(x, shape);
    }
    for (axis, len) in shape.iter_mut().enumerate() {
        let kept = old.get(axis).copied().filter(|_| copies_zeros);
        if matches!(len, Size::Free(_)) && Some(*len) != kept {
            *len = plain_or_special(b, node, (axis, *len), kept);
        }
        if copies_zeros && *len == Size::ZERO {
            *len = kept.ok_or_else(|| invalid!("there is no axis {axis} to copy"))?;
        }
    }
    if let Some(axis) = shape.iter().position(|&len| len == INFERRED) {
        shape[axis] = Size::ONE;
        ensure!(!shape.contains(&INFERRED), "only one length can be -1");
        let (total, rest) = (b.sizes().product(&old), b.sizes().product(&shape));
        ensure!(rest != Size::ZERO, "a length of -1 beside one of 0 is ambiguous");
        shape[axis] = b.sizes().floor_div(total, rest);
    }
    b.reshape(x, shape)
}

/// A computed length as it is, or the 0 or -1 that it is guessed to be. A 0 means `kept`.
fn plain_or_special(
    b: &mut Builder,
    node: &Node<'_>,
    (axis, len): (usize, Size),
    kept: Option<Size>,
) -> Size {
    let sizes = b.sizes();
    let least = kept.map_or(Size::ZERO, |kept| sizes.min(kept, Size::ONE));
    let (is_special, special) = (sizes.less(len, least), sizes.max(len, Size::Fixed(-2)));
    let meaning = sizes.select(is_special, special, Size::ONE);
    match node.guess(b, axis, meaning, &[1]) {
        1 => len,
        special => Size::Fixed(special),
    }
}

/// Gives 0 and -1 their meanings in a shape that is read from data, where any length may be one.
fn resolve_at_run_time(
    b: &mut Builder,
    old: &[Size],
    mut shape: Vec<Size>,
    copies_zeros: bool,
) -> Lowered<Vec<Size>> {
    let (mut is_inferred, mut inferred_count) = (Vec::new(), Size::ZERO);
    for (axis, len) in shape.iter_mut().enumerate() {
        b.require("a length", *len, Relation::AtLeast, Size::Fixed(-1))?;
        let sizes = b.sizes();
        is_inferred.push(sizes.less(*len, Size::ZERO));
        inferred_count = sizes.add(inferred_count, is_inferred[axis]);
        let magnitude = sizes.max(*len, is_inferred[axis]);
        let is_given = sizes.min(magnitude, Size::ONE);
        let kept = old.get(axis).copied().filter(|_| copies_zeros);
        *len = kept.map_or(magnitude, |kept| sizes.select(is_given, magnitude, kept));
    }
    b.require(
        "the number of lengths that may be -1",
        Size::ONE,
        Relation::AtLeast,
        inferred_count,
    )?;
    let (total, rest) = (b.sizes().product(old), b.sizes().product(&shape));
    b.require("the product of the lengths beside a -1", rest, Relation::AtLeast, inferred_count)?;

    let sizes = b.sizes();
    let divisor = sizes.max(rest, Size::ONE);
    let inferred = sizes.floor_div(total, divisor);
    Ok(is_inferred
        .into_iter()
        .zip(shape)
        .map(|(is, len)| sizes.select(is, inferred, len))
        .collect())
}

fn squeeze(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let shape = b.ty(x).shape.clone();
    let Some(axes) = node.sizes(b, 1, "axes")?.filter(|axes| !axes.is_empty()) else {
        let stays = shape.into_iter().enumerate().filter(|&(axis, len)| {
            let is_one = b.sizes().equal(len, Size::ONE);
            node.guess(b, axis, is_one, &[0, 1]) == 0
        });
        let shape = stays.map(|(_, len)| len).collect();
        return b.reshape(x, shape);
    };
    let axes = Axes::new(b, &axes, shape.len())?;
    for (is_squeezed, &len) in axes.flags(b.sizes()).into_iter().zip(&shape) {
        let squeezed = b.sizes().select(is_squeezed, len, Size::ONE);
        b.require("a squeezed length and 1", squeezed, Relation::Equal, Size::ONE)?;
    }
    let shape = axes.remove_from(b.sizes(), &shape);
    b.reshape(x, shape)
}

/// Removes `axes`, which have length 1.
pub(super) fn drop_axes(b: &mut Builder, x: ValueId, axes: &[usize]) -> Lowered {
    let kept = b.ty(x).shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    b.reshape(x, kept.map(|(_, &len)| len).collect())
}

fn unsqueeze(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let shape = b.ty(x).shape.clone();
    let axes = required(node.sizes(b, 1, "axes")?, "axes")?;
    let shape = Axes::new(b, &axes, shape.len() + axes.len())?.insert_into(b.sizes(), &shape);
    b.reshape(x, shape)
}

fn tile(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let repeats = match node.optional(2) {
        // Opset 1 repeats along one axis.
        Some(axis) if node.opset < 6 => {
            let [count, axis] = [node.input(1)?, axis]
                .map(|it| b.cast(it, ElementType::I64).and_then(|it| b.read_sizes(it)));
            let ones = vec![Size::ONE; b.ty(x).rank()];
            Axes::new(b, &axis?, ones.len())?.spread(b.sizes(), &count?, &ones)
        }
        extra => {
            ensure!(extra.is_none(), "Tile takes at most 2 inputs");
            required(node.sizes(b, 1, "repeats")?, "repeats")?
        }
    };
    ensure!(repeats.len() == b.ty(x).rank(), "`repeats` must have one count for each axis");
    // Inner axes have the shortest copies, so they go first, before the others have grown.
    repeats.into_iter().enumerate().rev().try_fold(x, |x, (axis, count)| {
        if count == Size::ONE {
            return Ok(x);
        }
        // A new axis before the repeated one is broadcast, and then merged with it.
        let mut shape = b.ty(x).shape.clone();
        let (outer, inner) = (b.sizes().product(&shape[..axis]), b.sizes().product(&shape[axis..]));
        shape[axis] = b.sizes().mul(count, shape[axis]);
        let x = b.reshape(x, vec![outer, Size::ONE, inner])?;
        let x = b.add(Expand { shape: vec![outer, count, inner] }, &[x])?;
        b.reshape(x, shape)
    })
}

fn transpose(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let axes = node.counts("perm")?.unwrap_or_else(|| (0..b.ty(x).rank()).rev().collect());
    b.transpose(x, &axes)
}
