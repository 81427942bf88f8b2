//! Products and look-ups whose weights have 2, 4 or 8 bits, and stay that way in memory.

use bayplan_graph::ops::{Binary, Gather, PackedMatMul, Select};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use crate::lower::operands::{
    add_bias, indices, positive, refuse_flags, refuse_inputs, row_len, with_shape,
};
use crate::lower::quantised::grid::Grid;
use crate::lower::quantised::linear::repeat_blocks;
use crate::lower::quantised::packing::Digits;
use crate::lower::{Lowered, Operator, operator};
use crate::node::{Node, required, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "com.microsoft.GatherBlockQuantized",
        4,
        &["bits", "block_size", "gather_axis", "quantize_axis"],
        gather,
    )
    .note("The data must be `u8`, gathered along its first axis and quantised along its last."),
    // `accuracy_level` is the least accuracy that will do, and `f32` is the most.
    operator(
        "com.microsoft.MatMulNBits",
        6,
        &["K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"],
        matmul,
    )
    .note(
        "It computes in `f32` at every `accuracy_level`, where ONNX Runtime may round the input to \
         8 bits; `g_idx`, `weight_prepacked` and empty weights are refused.",
    ),
];

fn format(node: &Node<'_>, block_size: i64) -> Lowered<PackedMatMul> {
    let count = |name, value: i64| {
        usize::try_from(value).map_err(|_| invalid!("`{name}` is {value}, but cannot be negative"))
    };
    let bits = count("bits", node.int("bits")?.unwrap_or(4))?;
    let format = PackedMatMul { bits, block_size: count("block_size", block_size)? };
    format.check().map(|()| format)
}

fn matmul(b: &mut Builder, node: &Node<'_>) -> Lowered {
    refuse_flags(node, &["weight_prepacked"])?;
    refuse_inputs(node, &[(4, "g_idx")])?;
    let format = format(node, required(node.int("block_size")?, "block_size")?)?;
    let (x, depth, columns) = (node.input(0)?, positive(node, "K")?, positive(node, "N")?);
    b.require("the last length of `A` and `K`", row_len(b, x)?, Relation::Equal, depth)?;

    let blocks = b.sizes().ceil_div(depth, format.block_size.into());
    let block_bytes = (format.block_size / format.per_byte()).into();
    let codes = with_shape(b, node.input(1)?, "B", &[columns, blocks, block_bytes])?;
    // Older files have the scales and zero points as vectors.
    let mut operands = vec![x, codes, b.reshape(node.input(2)?, vec![columns, blocks])?];
    if let Some(zeros) = node.optional(3) {
        let per_element =
            if b.ty(zeros).element == ElementType::U8 { format.per_byte() } else { 1 };
        let width = b.sizes().ceil_div(blocks, per_element.into());
        operands.push(b.reshape(zeros, vec![columns, width])?);
    }
    let product = b.add(format, &operands)?;
    add_bias(b, product, node.optional(5))
}

fn gather(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let block_size = node.int("block_size")?.unwrap_or(128);
    let (format, data) = (format(node, block_size)?, b.ty(node.input(0)?).clone());
    let axis = |name, default| resolve_axis(node.int(name)?.unwrap_or(default), data.rank());
    let axes = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    ensure!(
        data.element == ElementType::U8 && data.rank() >= 2 && axes == (0, data.rank() - 1),
        "only u8 data that is gathered along its first axis and quantised along its last is supported"
    );

    let ids = indices(b, node.input(1)?, "indices")?;
    let (is_inside, ids) = clamp_indices(b, ids, data.shape[0])?;
    let rows = |b: &mut Builder, table| {
        let own = b.ty(table).shape.first().copied().unwrap_or(Size::ZERO);
        b.require("the rows of the data and of its scales", data.shape[0], Relation::Equal, own)?;
        b.add(Gather { axis: 0 }, &[table, ids])
    };
    let unpacked = |b: &mut Builder, table| {
        let ty = b.ty(table);
        ensure!(
            ty.element == ElementType::U8 && ty.rank() == data.rank(),
            "{ty} does not fit {data}"
        );
        let bytes = rows(b, table)?;
        Digits::fields(8, format.bits as u32).split(b, bytes)
    };
    let (codes, scale) = (unpacked(b, node.input(0)?)?, rows(b, node.input(2)?)?);
    let (shape, element) = (b.ty(codes).shape.clone(), b.ty(scale).element);
    let last = shape.len() - 1;
    let zero = match node.optional(3) {
        Some(zeros) => {
            let zeros = unpacked(b, zeros)?;
            let zeros = b.narrow(zeros, last, Size::ZERO, row_len(b, scale)?)?;
            repeat_blocks(b, zeros, &shape, last, block_size)?
        }
        None => b.scalar(ElementType::I64, 1_i64 << (format.bits - 1))?,
    };
    let grid = Grid { scale: repeat_blocks(b, scale, &shape, last, block_size)?, zero: Some(zero) };
    let real = grid.dequantize(b, codes)?;

    let mut per_row = b.ty(ids).shape.clone();
    per_row.resize(shape.len(), Size::ONE);
    let (is_inside, nothing) = (b.reshape(is_inside, per_row)?, b.scalar(b.ty(real).element, 0.0)?);
    let real = b.add(Select, &[is_inside, real, nothing])?;
    b.cast(real, element)
}

/// Which of `ids` are valid for an axis of `len`, and the nearest that are.
fn clamp_indices(b: &mut Builder, ids: ValueId, len: Size) -> Lowered<(ValueId, ValueId)> {
    let (low, high) = (b.sizes().sub(Size::ZERO, len), b.sizes().sub(len, Size::ONE));
    let (low, high) = (b.size_scalar(low)?, b.size_scalar(high)?);
    let raised = b.binary(Binary::Max, ids, low)?;
    let clamped = b.binary(Binary::Min, raised, high)?;
    Ok((b.binary(Binary::Equal, ids, clamped)?, clamped))
}
