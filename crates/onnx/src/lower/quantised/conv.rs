//! Convolutions of 8-bit integers.

use bayplan_graph::ops::{Binary, Concat, Conv, IntegerConv};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::grid::{Grid, single};
use super::layout::declared_layout;
use super::products::{EXACT, Factor, unit};
use crate::lower::arrays::flatten;
use crate::lower::convolutions::{bias, groups, weight_shape};
use crate::lower::operands::{add_bias, require_broadcast};
use crate::lower::windows::{channels_last, window};
use crate::lower::{Lowered, Operator, operator};
use crate::node::Node;

/// Up to this many groups each become a convolution of their own.
const MAX_SEPARATE_GROUPS: usize = 64;

const WINDOW: &[&str] = &["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"];

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConvInteger", 4, WINDOW, conv_integer).with_filters(1).note(EXACT),
    operator("QLinearConv", 9, WINDOW, qlinear_conv).with_filters(3).note(EXACT),
    operator(
        "com.microsoft.QLinearConv",
        9,
        &["auto_pad", "channels_last", "dilations", "group", "kernel_shape", "pads", "strides"],
        |b, node| declared_layout(b, node, qlinear_conv),
    )
    .note(EXACT),
];

fn conv_integer(b: &mut Builder, node: &Node<'_>) -> Lowered {
    convolve(b, node, [Factor::of(node, 0, 2)?, Factor::of(node, 1, 3)?], None)
}

fn qlinear_conv(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (image_scale, filter_scale) = (single(b, node.input(1)?)?, node.input(4)?);
    ensure!(b.ty(filter_scale).rank() <= 1, "`w_scale` must be one number or a vector");
    let (unit, output) = (unit(b, [image_scale, filter_scale])?, Grid::uniform(b, node, 6)?);
    let step = output.float_scale(b)?;
    // One factor, rounded once, is how ONNX Runtime and the reference break near ties.
    let factors = b.binary(Binary::Div, unit, step)?;
    let filters = weight_shape(b, node, node.input(3)?)?[0].into();
    require_broadcast(b, factors, "w_scale", &[filters])?;
    let biases = bias(b, node, 8, filters)?.map_or_else(|| b.scalar(ElementType::I32, 0), Ok)?;
    let rounding = Rounding {
        biases: flatten(b, biases)?,
        factors: flatten(b, factors)?,
        zero: single(b, node.input(7)?)?,
    };
    convolve(b, node, [Factor::of(node, 0, 2)?, Factor::of(node, 3, 5)?], Some(rounding))
}

/// What makes codes of sums.
#[derive(Clone, Copy)]
struct Rounding {
    biases: ValueId,
    factors: ValueId,
    zero: ValueId,
}

fn convolve(
    b: &mut Builder,
    node: &Node<'_>,
    [image, filters]: [Factor; 2],
    rounding: Option<Rounding>,
) -> Lowered {
    let (shape, groups) = (weight_shape(b, node, filters.codes)?, groups(node, "group")?);
    let (window, requantises) = (window(b, node, &shape[2..])?, rounding.is_some());
    let op = IntegerConv { window, groups, requantises, ..IntegerConv::default() };
    let (image_zero, filter_zeros) = (image.zero_point(b)?, filters.zero_point(b)?);
    require_broadcast(b, filter_zeros, "w_zero_point", &[shape[0].into()])?;
    let (image_zero, filter_zeros) = (single(b, image_zero)?, flatten(b, filter_zeros)?);
    channels_last(b, image.codes, |b, image| {
        let mut operands = vec![image, filters.codes, image_zero, filter_zeros];
        if let Some(Rounding { biases, factors, zero }) = rounding {
            let nothing = b.scalar(ElementType::F32, 0)?;
            operands.extend([biases, factors, flatten(b, nothing)?, zero]);
        }
        // This checks the operands, whichever form is then used.
        let whole = b.add(op.clone(), &operands)?;
        match groups {
            1 => Ok(whole),
            _ if requantises && IntegerConv::is_short_depthwise(groups, &shape) => Ok(whole),
            _ if shape[1..].iter().product::<usize>() <= IntegerConv::MAX_FLOAT_TERMS => {
                let sums = in_floats(b, op, &operands)?;
                rounding.map_or(Ok(sums), |rounding| rounding.apply(b, sums))
            }
            ..=MAX_SEPARATE_GROUPS => group_by_group(b, op, &operands),
            _ => Ok(whole),
        }
    })
}

/// For thin groups, whose integer products would be slow.
fn in_floats(b: &mut Builder, op: IntegerConv, operands: &[ValueId]) -> Lowered {
    let mut per_filter = b.ty(operands[3]).shape.clone();
    per_filter.resize(b.ty(operands[1]).rank(), Size::ONE);
    let filter_zeros = b.reshape(operands[3], per_filter)?;
    let mut centered = |codes, zero| {
        let (codes, zero) = (b.cast(codes, ElementType::F32)?, b.cast(zero, ElementType::F32)?);
        b.binary(Binary::Sub, codes, zero)
    };
    let factors = [centered(operands[0], operands[2])?, centered(operands[1], filter_zeros)?];
    let sums = b.add(Conv { window: op.window, groups: op.groups, ..Conv::default() }, &factors)?;
    b.cast(sums, ElementType::I32)
}

fn group_by_group(b: &mut Builder, op: IntegerConv, operands: &[ValueId]) -> Lowered {
    let (filters, axis) = (b.ty(operands[1]).shape.clone(), b.ty(operands[1]).rank() - 1);
    let each = b.sizes().floor_div(filters[0], op.groups.into());
    let parts = (0..op.groups).map(|group| {
        let own = operands.iter().enumerate().map(|(at, &operand)| {
            let (axis, len) = if at == 0 { (axis, filters[1]) } else { (0, each) };
            let start = b.sizes().mul(len, group.into());
            let is_shared = at > 1 && b.ty(operand).fixed_len() == Some(1);
            if is_shared { Ok(operand) } else { b.narrow(operand, axis, start, len) }
        });
        let own: Vec<_> = own.collect::<Lowered<_>>()?;
        b.add(IntegerConv { groups: 1, ..op.clone() }, &own)
    });
    let parts: Vec<_> = parts.collect::<Lowered<_>>()?;
    b.add(Concat { axis }, &parts)
}

impl Rounding {
    fn apply(self, b: &mut Builder, sums: ValueId) -> Lowered {
        let sums = match b.ty(self.biases).fixed_len() {
            Some(1) => b.binary(Binary::Add, sums, self.biases)?,
            _ => add_bias(b, sums, Some(self.biases))?,
        };
        let sums = b.cast(sums, ElementType::F32)?;
        let steps = b.binary(Binary::Mul, sums, self.factors)?;
        let grid = Grid { scale: self.factors, zero: Some(self.zero) };
        grid.round(b, steps, b.ty(self.zero).element)
    }
}
