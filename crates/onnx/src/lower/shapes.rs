//! Operators that keep every element, and change how they are arranged.

use bayplan_graph::ops::{Concat, Expand};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::shape::MAX_RANK;

use super::{Lowered, Operator, VARIADIC, operator};
use crate::node::{Node, required, resolve_axes};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Concat", VARIADIC, &["axis"], concat),
    operator("Expand", 2, &[], expand),
    operator("Flatten", 1, &["axis"], flatten),
    operator("Reshape", 2, &["allowzero"], reshape),
    operator("Squeeze", 2, &["axes"], squeeze),
    operator("Tile", 2, &[], tile),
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
    if !node.flag("allowzero", false)? {
        for (axis, len) in shape.iter_mut().enumerate() {
            match (*len, old.get(axis)) {
                (Size::ZERO, Some(&kept)) => *len = kept,
                (Size::ZERO, None) => return Err(invalid!("there is no axis {axis} to copy")),
                // A length that turns out to be 0 would mean `kept`. Such runs are refused.
                (Size::Free(_), Some(&kept)) if *len != kept => {
                    let least = b.sizes().min(kept, Size::ONE);
                    b.require("a computed length", *len, Relation::AtLeast, least)?;
                }
                _ => {}
            }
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

fn squeeze(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let shape = b.ty(x).shape.clone();
    let Some(axes) = node.fixed(b, 1, "axes")?.filter(|axes| !axes.is_empty()) else {
        // The rank must be known now, so a run in which a free axis would vanish is refused.
        for &len in shape.iter().filter(|len| len.fixed().is_none()) {
            b.require(
                "unless the node is given `axes`, a free length",
                len,
                Relation::AtLeast,
                Size::Fixed(2),
            )?;
        }
        return b.reshape(x, shape.into_iter().filter(|&len| len != Size::ONE).collect());
    };
    let axes = resolve_axes(&axes, shape.len())?;
    for &axis in &axes {
        b.require("a squeezed length and 1", shape[axis], Relation::Equal, Size::ONE)?;
    }
    drop_axes(b, x, &axes)
}

/// Removes `axes`, which have length 1.
pub(super) fn drop_axes(b: &mut Builder, x: ValueId, axes: &[usize]) -> Lowered {
    let kept = b.ty(x).shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    b.reshape(x, kept.map(|(_, &len)| len).collect())
}

fn unsqueeze(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let mut shape = b.ty(x).shape.clone();
    let axes = required(node.fixed(b, 1, "axes")?, "axes")?;
    ensure!(axes.len() <= MAX_RANK, "{} axes are added, and the limit is {MAX_RANK}", axes.len());
    let mut axes = resolve_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Size::ONE));
    b.reshape(x, shape)
}

fn tile(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let repeats = required(node.sizes(b, 1, "repeats")?, "repeats")?;
    ensure!(repeats.len() == b.ty(x).rank(), "`repeats` must have one count for each axis");
    // Each repeated axis gets a new axis before it, which is broadcast and merged back.
    let (mut split, mut repeated, mut merged) = (Vec::new(), Vec::new(), Vec::new());
    for (len, count) in b.ty(x).shape.clone().into_iter().zip(repeats) {
        if count != Size::ONE {
            split.push(Size::ONE);
            repeated.push(count);
        }
        split.push(len);
        repeated.push(len);
        merged.push(b.sizes().mul(count, len));
    }
    let x = b.reshape(x, split)?;
    let x = b.add(Expand { shape: repeated }, &[x])?;
    b.reshape(x, merged)
}

fn transpose(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let axes = node.counts("perm")?.unwrap_or_else(|| (0..b.ty(x).rank()).rev().collect());
    b.transpose(x, &axes)
}
