//! Quantising and dequantising, per tensor, per axis and in blocks.

use bayplan_graph::ops::{Binary, Gather, Iota, Unary};
use bayplan_graph::{Builder, Encoded, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, ValueType};

use super::four_bits::FourBits;
use super::grid::{Grid, single};
use crate::item::Item;
use crate::lower::casts::{encode, numbers, type_of};
use crate::lower::operands::{require_broadcast, with_shape};
use crate::lower::{Inputs, Lowered, Operator, given, with_items, with_outputs};
use crate::node::Node;
use crate::types::{element_type, tensor_type};

pub(super) const OPERATORS: &[Operator] = &[
    with_items(
        "DequantizeLinear",
        3,
        &["axis", "block_size", "output_dtype"],
        |_| true,
        dequantize,
    ),
    with_outputs("DynamicQuantizeLinear", 1, &[], dynamic_quantize),
    with_items(
        "QuantizeLinear",
        3,
        &["axis", "block_size", "output_dtype", "precision", "saturate"],
        |input| input > 0,
        quantize,
    )
    .note("As in ONNX Runtime, half floats are divided in `f32`, unless `precision` is set."),
    with_items("com.microsoft.DequantizeLinear", 3, &["axis"], |_| true, dequantize),
    with_items("com.microsoft.QuantizeLinear", 3, &["axis"], |input| input > 0, quantize),
];

/// The node, with the numbers that any small types among its inputs stand for.
fn decoded<'a>(b: &mut Builder, node: &Node<'a>, items: &Inputs) -> Lowered<Node<'a>> {
    let inputs = items.iter().map(|item| item.as_ref().map(|it| numbers(b, it)).transpose());
    Ok(Node { inputs: inputs.collect::<Lowered<_>>()?, ..*node })
}

fn dequantize_small(b: &mut Builder, node: &Node<'_>, items: &Inputs) -> Lowered {
    let codes = type_of(b, given(items, 0)?)?;
    if let Ok(zero) = given(items, 2) {
        ensure!(
            type_of(b, zero)? == codes,
            "the data and its zero point must be tensors of the same type"
        );
    }
    let node = &decoded(b, node, items)?;
    let grid = grid(b, node)?;
    let to = type_attribute(node, "output_dtype")?.unwrap_or(b.ty(grid.scale).element);
    let (scale, mut steps) = (grid.float_scale(b)?, b.cast(node.input(0)?, ElementType::F32)?);
    if let Some(zero) = grid.zero {
        let zero = b.cast(zero, ElementType::F32)?;
        steps = b.binary(Binary::Sub, steps, zero)?;
    }
    let real = b.binary(Binary::Mul, steps, scale)?;
    b.cast(real, to)
}

fn dequantize(b: &mut Builder, node: &Node<'_>, items: &Inputs) -> Lowered<Vec<Item>> {
    if items.iter().flatten().any(|item| matches!(item, Item::Coded(..))) {
        return Ok(vec![Item::Tensor(dequantize_small(b, node, items)?)]);
    }
    let four_bits = FourBits::of(b, items, 2)?;
    let scale = node.input(1)?;
    let to = type_attribute(node, "output_dtype")?.unwrap_or(b.ty(scale).element);
    ensure!(to.is_float(), "dequantising to {to} is not supported");
    if let Some(weights) = weights_in_blocks(b, node, four_bits.as_ref()) {
        let real = b.constant(weights);
        return Ok(vec![Item::Tensor(b.cast(real, to)?)]);
    }
    let inputs = match four_bits {
        Some(FourBits { data, zero }) => vec![Some(b.constant(data.widened()?)), Some(scale), zero],
        None => node.inputs.clone(),
    };
    let node = &Node { inputs, ..*node };
    let (grid, codes) = (grid(b, node)?, node.input(0)?);
    let real = match filters(b, codes, grid) {
        Some(filters) => b.constant(filters),
        None => grid.dequantize(b, codes)?,
    };
    Ok(vec![Item::Tensor(b.cast(real, to)?)])
}

/// Constants that may be a convolution's keep their codes however few they are, for its integer sums.
fn filters(b: &Builder, codes: ValueId, grid: Grid) -> Option<Encoded> {
    let codes =
        b.as_constant(codes).filter(|it| it.shape().len() >= 3 && it.element().is_integer())?;
    let mut weights = Encoded::of(codes.clone())?;
    if let Some(zero) = grid.zero {
        let zero = b.as_constant(zero).filter(|it| it.element() == codes.element())?;
        weights = weights.with_zero_points(zero).ok()?;
    }
    weights.with_scales(b.as_constant(grid.scale).filter(|it| it.element().is_float())?).ok()
}

/// The result, if the node is valid, has blocks and reads only constants. Folding finds the weights
/// that have no blocks by itself.
fn weights_in_blocks(
    b: &Builder,
    node: &Node<'_>,
    four_bits: Option<&FourBits<'_>>,
) -> Option<Encoded> {
    let block_len = usize::try_from(node.int("block_size").ok()??).ok().filter(|&len| len > 0)?;
    let (codes, element, zero) = match four_bits {
        Some(FourBits { data, zero }) => (data.encoded()?, data.wide, *zero),
        None => {
            let codes = b.as_constant(node.optional(0)?).filter(|it| it.element().is_integer())?;
            (Encoded::of(codes.clone())?, codes.element(), node.optional(2))
        }
    };
    let (axis, mut blocks) = (node.axis(1, codes.shape().len()).ok()?, codes.shape().to_vec());
    blocks[axis] = blocks[axis].div_ceil(block_len);
    let per_block = |value| b.as_constant(value).filter(|it| it.shape() == blocks);
    let mut weights = codes.in_blocks(axis, block_len);
    if let Some(zero) = zero {
        weights =
            weights.with_zero_points(per_block(zero).filter(|it| it.element() == element)?).ok()?;
    }
    weights.with_scales(per_block(node.optional(1)?).filter(|it| it.element().is_float())?).ok()
}

fn quantize(b: &mut Builder, node: &Node<'_>, items: &Inputs) -> Lowered<Vec<Item>> {
    let of_zero = given(items, 2).ok().map(|zero| type_of(b, zero)).transpose()?;
    let asked = node.int("output_dtype")?.filter(|&code| code != 0).map(tensor_type).transpose()?;
    let node = &decoded(b, node, items)?;
    let grid = grid(b, node)?;
    let mut steps = divide(b, node, grid)?;
    let to = match asked.or(of_zero.clone()).unwrap_or(ValueType::Tensor(ElementType::U8)) {
        ValueType::Tensor(to) => return Ok(vec![Item::Tensor(grid.round(b, steps, to)?)]),
        ValueType::Small(to) if of_zero.is_none_or(|it| it == ValueType::Small(to)) => to,
        other => {
            return Err(invalid!(
                "quantising to {other} needs a zero point of that type, and numbers"
            ));
        }
    };
    if to.integer_range().is_some() {
        steps = b.unary(Unary::Round, steps)?;
    }
    if let Some(zero) = grid.zero {
        let zero = b.cast(zero, b.ty(steps).element)?;
        steps = b.binary(Binary::Add, steps, zero)?;
    }
    if let Some([low, high]) = to.integer_range() {
        steps = b.unary(Unary::Clip { low: low.into(), high: high.into() }, steps)?;
    }
    Ok(vec![encode(b, node, steps, to)?])
}

/// The input over its scale.
fn divide(b: &mut Builder, node: &Node<'_>, grid: Grid) -> Lowered {
    let x = node.input(0)?;
    let Some(precision) = type_attribute(node, "precision")? else { return grid.divide(b, x) };
    ensure!(precision.is_float(), "`precision` is {precision}, but must be a float type");
    // Only a cast rounds to a half type, so the quotient is computed wide and then cast.
    let rounded = |b: &mut Builder, x| {
        let narrow = b.cast(x, precision)?;
        b.cast(narrow, if precision.bits() < 32 { ElementType::F32 } else { precision })
    };
    let (x, scale) = (rounded(b, x)?, rounded(b, grid.scale)?);
    let steps = b.binary(Binary::Div, x, scale)?;
    rounded(b, steps)
}

fn dynamic_quantize(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let x = node.input(0)?;
    let grid = Grid::spanning(b, x)?;
    let codes = grid.quantize(b, x, ElementType::U8)?;
    Ok([codes, grid.scale].into_iter().chain(grid.zero).collect())
}

/// An attribute that names a type, where 0 is the same as none.
pub(super) fn type_attribute(node: &Node<'_>, name: &str) -> Lowered<Option<ElementType>> {
    node.int(name)?.filter(|&code| code != 0).map(element_type).transpose()
}

/// The node's scale and zero point, made to broadcast to its first input.
fn grid(b: &mut Builder, node: &Node<'_>) -> Lowered<Grid> {
    let shape = b.ty(node.input(0)?).shape.clone();
    let block_size = node.int("block_size")?.unwrap_or(0);
    ensure!(block_size >= 0, "`block_size` is {block_size}, but cannot be negative");
    Grid::of(node, 1)?.map(|part| {
        let ty = b.ty(part).clone();
        if ty.rank() <= 1 && ty.fixed_len() == Some(1) {
            return single(b, part);
        }
        let axis = node.axis(1, shape.len())?;
        if block_size > 0 {
            return repeat_blocks(b, part, &shape, axis, block_size);
        }
        ensure!(ty.rank() == 1, "without `block_size`, {ty} must be one number or a vector");
        require_broadcast(b, part, "scale", &shape[axis..=axis])?;
        let mut along_axis = ty.shape;
        along_axis.resize(shape.len() - axis, Size::ONE);
        b.reshape(part, along_axis)
    })
}

/// Gives each element of `shape` the element of `part` that its block along `axis` has.
pub(crate) fn repeat_blocks(
    b: &mut Builder,
    part: ValueId,
    shape: &[Size],
    axis: usize,
    block_size: i64,
) -> Lowered {
    let mut blocks = shape.to_vec();
    blocks[axis] = b.sizes().ceil_div(shape[axis], Size::Fixed(block_size));
    let part = with_shape(b, part, "scale", &blocks)?;
    let positions = b.add(Iota { len: shape[axis] }, &[])?;
    let block = b.binary_scalar(Binary::Div, positions, block_size)?;
    b.add(Gather { axis }, &[part, block])
}
