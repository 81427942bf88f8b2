//! Operators that trade an image's pixels for channels, or change its frame.

use bayplan_graph::ops::{Pad, PadMode, Transpose};
use bayplan_graph::{Builder, Size, ensure};
use bayplan_tensor::shape::permute;

use super::operands::shape_of;
use super::{Lowered, Operator, operator};
use crate::node::{Node, required, resolve_axes};

pub(super) const OPERATORS: &[Operator] = &[
    operator("CenterCropPad", 2, &["axes"], center_crop_pad),
    operator("DepthToSpace", 1, &["blocksize", "mode"], depth_to_space),
    operator("SpaceToDepth", 1, &["blocksize", "mode"], space_to_depth),
];

/// The side of a block, and the order in which the deep form has the axes of the wide form:
/// `[batch, channels, rows, row in block, columns, column in block]`.
fn blocks(node: &Node<'_>) -> Lowered<(Size, [usize; 6])> {
    let side = required(node.int("blocksize")?, "blocksize")?;
    ensure!(side > 0, "`blocksize` is {side}, but must be positive");
    let orders = [("DCR", [0, 3, 5, 1, 2, 4]), ("CRD", [0, 1, 3, 5, 2, 4])];
    Ok((Size::Fixed(side), node.choice("mode", &orders)?))
}

fn depth_to_space(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, (side, order)) = (node.input(0)?, blocks(node)?);
    let [batch, depth, rows, columns] = shape_of(b, x, "input")?;
    let sizes = b.sizes();
    let area = sizes.mul(side, side);
    let channels = sizes.floor_div(depth, area);
    let (height, width) = (sizes.mul(rows, side), sizes.mul(columns, side));
    let deep =
        b.reshape(x, permute(&[batch, channels, rows, side, columns, side], &order).to_vec())?;
    let wide = b.transpose(deep, &Transpose::inverse(&order))?;
    b.reshape(wide, vec![batch, channels, height, width])
}

fn space_to_depth(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, (side, order)) = (node.input(0)?, blocks(node)?);
    let [batch, channels, height, width] = shape_of(b, x, "input")?;
    let sizes = b.sizes();
    let (rows, columns) = (sizes.floor_div(height, side), sizes.floor_div(width, side));
    let depth = sizes.product(&[channels, side, side]);
    let wide = b.reshape(x, vec![batch, channels, rows, side, columns, side])?;
    let deep = b.transpose(wide, &order)?;
    b.reshape(deep, vec![batch, depth, rows, columns])
}

fn center_crop_pad(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let ty = b.ty(x).clone();
    let wanted = required(node.sizes(b, 1, "shape")?, "shape")?;
    let axes = match node.ints("axes")? {
        Some(axes) => resolve_axes(axes, ty.rank())?,
        None => (0..ty.rank()).collect(),
    };
    ensure!(wanted.len() == axes.len(), "{} lengths do not fit {} axes", wanted.len(), axes.len());

    let none = vec![Size::ZERO; ty.rank()];
    let mut pad = Pad { mode: PadMode::Constant, before: none.clone(), after: none };
    let sizes = b.sizes();
    for (axis, len) in axes.into_iter().zip(wanted) {
        // Whether pixels are added or taken, the odd one is at the end.
        let growth = sizes.sub(len, ty.shape[axis]);
        let is_crop = sizes.less(growth, Size::ZERO);
        let towards_zero = sizes.add(growth, is_crop);
        pad.before[axis] = sizes.floor_div(towards_zero, Size::Fixed(2));
        pad.after[axis] = sizes.sub(growth, pad.before[axis]);
    }
    let zero = b.scalar(ty.element, 0)?;
    b.add(pad, &[x, zero])
}
