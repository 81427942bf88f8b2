//! MatMulBnb4: products whose weights are 4-bit indices into one of bitsandbytes' tables.

use bayplan_graph::ops::{Binary, Gather, MatMul};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Encoded, Size, ValueId, WeightFormat, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use crate::lower::arrays::{flatten, widen};
use crate::lower::operands::{positive, with_shape};
use crate::lower::quantised::linear::repeat_blocks;
use crate::lower::{Lowered, Operator, operator, products};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[operator(
    "com.microsoft.MatMulBnb4",
    3,
    &["K", "N", "block_size", "quant_type", "training_mode", "transB"],
    matmul,
)];

/// The weights are `[N, K]`. Blocks and bytes run on from one row into the next.
struct Weights {
    format: WeightFormat,
    shape: [Size; 2],
    block_size: i64,
    /// Each has its first code in its high bits.
    bytes: ValueId,
    scales: ValueId,
}

fn matmul(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let format = match required(node.int("quant_type")?, "quant_type")? {
        0 => WeightFormat::FP4,
        1 => WeightFormat::NF4,
        other => return Err(invalid!("`quant_type` is {other}, but must be 0 or 1")),
    };
    let block_size = required(node.int("block_size")?, "block_size")?;
    let is_valid = (16..=1 << 24).contains(&block_size) && block_size.count_ones() == 1;
    ensure!(is_valid, "`block_size` is {block_size}, but must be a power of 2 from 16 to 2^24");
    // It only chooses among ONNX Runtime's kernels.
    node.flag("training_mode", false)?;
    let (x, shape) = (node.input(0)?, [positive(node, "N")?, positive(node, "K")?]);
    let (element, count) = (b.ty(x).element, b.sizes().product(&shape));
    let (bytes, scales) = (flatten(b, node.input(1)?)?, flatten(b, node.input(2)?)?);
    ensure!(b.ty(bytes).element == ElementType::U8, "`B` must be u8, but is {}", b.ty(bytes));
    ensure!(element.is_float(), "expected floats, found {}", b.ty(x));
    ensure!(b.ty(scales).element == element, "`absmax` is {}, but `A` is {element}", b.ty(scales));
    let [byte_count, blocks] = [2, block_size].map(|it| b.sizes().ceil_div(count, Size::Fixed(it)));
    b.require(
        "the length of `B` and half of `N` times `K`",
        b.ty(bytes).shape[0],
        Relation::Equal,
        byte_count,
    )?;
    let scales = with_shape(b, scales, "absmax", &[blocks])?;

    let weights = Weights { format, shape, block_size, bytes, scales };
    let mut weights = match weights.encoded(b) {
        Some(narrow) => b.constant(narrow),
        None => weights.dequantise(b)?,
    };
    if node.flag("transB", true)? {
        weights = b.transpose(weights, &[1, 0])?;
    }
    let x = widen(b, x)?;
    let product = products::matmul_as(b, MatMul::default(), x, weights)?;
    b.cast(product, element)
}

impl Weights {
    /// If they are constants, and each row has whole blocks.
    fn encoded(&self, b: &Builder) -> Option<Encoded> {
        let (rows, depth, block_len) =
            (self.shape[0].fixed()?, self.shape[1].fixed()?, self.block_size as usize);
        let stored = b.as_constant(self.bytes).filter(|_| depth.is_multiple_of(block_len))?;
        let scales = b
            .as_constant(self.scales)?
            .reshaped([rows, depth / block_len].into_iter().collect())
            .ok()?;
        let mut codes = stored.to_tensor().ok()?;
        codes.as_mut_slice::<u8>().ok()?.iter_mut().for_each(|pair| *pair = pair.rotate_left(4));
        let codes = Encoded::new(self.format, codes.into(), &[rows, depth], depth).ok()?;
        codes.in_blocks(1, block_len).with_scales(&scales).ok()
    }

    fn dequantise(&self, b: &mut Builder) -> Lowered {
        let pairs =
            (0..256).flat_map(|byte| [byte >> 4, byte & 15].map(|code| self.format.value(code)));
        let table = b.constant(Tensor::new(&[256, 2], &pairs.collect::<Vec<_>>())?);
        let (indices, count) =
            (b.cast(self.bytes, ElementType::I32)?, b.sizes().product(&self.shape));
        let values = b.add(Gather { axis: 0 }, &[table, indices])?;
        let (values, scales) = (flatten(b, values)?, widen(b, self.scales)?);
        let values = b.narrow(values, 0, Size::ZERO, count)?;
        let scales = repeat_blocks(b, scales, &[count], 0, self.block_size)?;
        let weights = b.binary(Binary::Mul, values, scales)?;
        b.reshape(weights, self.shape.to_vec())
    }
}
