//! DequantizePacked, for the GGUF formats whose blocks have 32 elements.

use bayplan_graph::ops::{Binary, Concat, Gather};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{ElementType, Tensor};

use super::linear::type_attribute;
use super::packing::Digits;
use crate::lower::transformers::operands::with_shape;
use crate::lower::{Lowered, Operator, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] =
    &[operator("DequantizePacked", 1, &["format", "output_dtype", "shape"], dequantize_packed)
        .note(
            "The formats are `q4_0`, `q4_1`, `q5_0`, `q5_1`, `q8_0`, `q8_1`, `iq4_nl` and `mxfp4`.",
        )];

const BLOCK: usize = 32;

const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of a 4-bit float.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// What a block starts with.
#[derive(Clone, Copy)]
enum Header {
    /// An `f16`.
    Scale,
    /// Then an `f16` that is added to each element.
    ScaleAndOffset,
    /// Then an `f16` that only products use.
    ScaleAndSum,
    /// A byte with the scale's exponent.
    Exponent,
}

/// What the rest of a block holds.
#[derive(Clone, Copy)]
enum Codes {
    /// The first half of the block is in the low nibbles, and the second in the high ones.
    Nibbles {
        zero: i64,
    },
    /// Nibbles that index a table.
    Levels(&'static [i8; 16]),
    /// Every element's fifth bit, and then the nibbles.
    FiveBits {
        zero: i64,
    },
    SignedBytes,
}

const FORMATS: &[(&str, (Header, Codes))] = &[
    ("gguf:q4_0", (Header::Scale, Codes::Nibbles { zero: 8 })),
    ("gguf:q4_1", (Header::ScaleAndOffset, Codes::Nibbles { zero: 0 })),
    ("gguf:q5_0", (Header::Scale, Codes::FiveBits { zero: 16 })),
    ("gguf:q5_1", (Header::ScaleAndOffset, Codes::FiveBits { zero: 0 })),
    ("gguf:q8_0", (Header::Scale, Codes::SignedBytes)),
    ("gguf:q8_1", (Header::ScaleAndSum, Codes::SignedBytes)),
    ("gguf:iq4_nl", (Header::Scale, Codes::Levels(&IQ4_LEVELS))),
    ("gguf:mxfp4", (Header::Exponent, Codes::Levels(&FP4_LEVELS))),
];

fn dequantize_packed(b: &mut Builder, node: &Node<'_>) -> Lowered {
    required(node.text("format")?.filter(|name| !name.is_empty()), "format")?;
    let (header, codes) = node.choice("format", FORMATS)?;
    let to = type_attribute(node, "output_dtype")?.unwrap_or(ElementType::F32);
    ensure!(to.is_float(), "dequantising to {to} is not supported");
    let shape = required(node.counts("shape")?, "shape")?;
    let is_whole = shape.last().is_some_and(|len| len % BLOCK == 0);
    ensure!(is_whole, "`shape` must end in a multiple of {BLOCK}");
    let elements = byte_len(ElementType::U8, &shape)?;

    let (x, width) = (node.input(0)?, Size::from(header.bytes() + codes.bytes()));
    ensure!(b.ty(x).element == ElementType::U8, "`x` must be u8, but is {}", b.ty(x));
    let count = Size::from(elements / BLOCK);
    let len = b.sizes().mul(count, width);
    let x = with_shape(b, x, "x", &[len])?;
    let blocks = b.reshape(x, vec![count, width])?;

    let levels = field(b, blocks, header.bytes(), codes.bytes())?;
    let levels = codes.decode(b, levels)?;
    let real = header.apply(b, blocks, levels)?;
    let real = b.reshape(real, shape.into_iter().map(Size::from).collect())?;
    b.cast(real, to)
}

impl Header {
    fn bytes(self) -> usize {
        match self {
            Self::Exponent => 1,
            Self::Scale => 2,
            Self::ScaleAndOffset | Self::ScaleAndSum => 4,
        }
    }

    fn apply(self, b: &mut Builder, blocks: ValueId, levels: ValueId) -> Lowered {
        let scale = if let Self::Exponent = self {
            let powers: Vec<f32> = (-128..128).map(|power| 2_f64.powi(power) as f32).collect();
            let exponents = field(b, blocks, 0, 1)?;
            look_up(b, Tensor::new(&[powers.len()], &powers)?, exponents)?
        } else {
            half_float(b, blocks, 0)?
        };
        let scaled = b.binary(Binary::Mul, levels, scale)?;
        let Self::ScaleAndOffset = self else { return Ok(scaled) };
        let offset = half_float(b, blocks, 2)?;
        b.binary(Binary::Add, scaled, offset)
    }
}

impl Codes {
    fn bytes(self) -> usize {
        match self {
            Self::Nibbles { .. } | Self::Levels(_) => BLOCK / 2,
            Self::FiveBits { .. } => BLOCK / 8 + BLOCK / 2,
            Self::SignedBytes => BLOCK,
        }
    }

    /// Each element as a multiple of its block's scale.
    fn decode(self, b: &mut Builder, bytes: ValueId) -> Lowered {
        let (codes, zero) = match self {
            Self::Nibbles { zero } => (nibbles(b, bytes)?, zero),
            Self::Levels(levels) => {
                let codes = nibbles(b, bytes)?;
                return look_up(b, Tensor::new(&[levels.len()], levels)?, codes);
            }
            Self::FiveBits { zero } => {
                let (high, low) = (field(b, bytes, 0, 4)?, field(b, bytes, 4, BLOCK / 2)?);
                let (high, low) = (Digits::fields(8, 1).split(b, high)?, nibbles(b, low)?);
                let high = b.binary_scalar(Binary::Mul, high, 16_i64)?;
                (b.binary(Binary::Add, high, low)?, zero)
            }
            Self::SignedBytes => (b.cast(bytes, ElementType::I8)?, 0),
        };
        let codes = b.cast(codes, ElementType::F32)?;
        b.binary_scalar(Binary::Sub, codes, zero)
    }
}

/// The `len` bytes of each block from `start` on.
fn field(b: &mut Builder, blocks: ValueId, start: usize, len: usize) -> Lowered {
    b.narrow(blocks, 1, start.into(), len.into())
}

fn nibbles(b: &mut Builder, bytes: ValueId) -> Lowered {
    let bytes = b.cast(bytes, ElementType::I64)?;
    let [low, high] = [Binary::Rem, Binary::Div].map(|how| b.binary_scalar(how, bytes, 16_i64));
    b.add(Concat { axis: 1 }, &[low?, high?])
}

/// The `f16` at byte `start` of each block, from a table of them all.
fn half_float(b: &mut Builder, blocks: ValueId, start: usize) -> Lowered {
    let bytes = field(b, blocks, start, 2)?;
    let bits = Digits::fields(16, 8).join(b, bytes)?;
    let all: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    look_up(b, Tensor::from_bytes(ElementType::F16, &[all.len() / 2], &all)?, bits)
}

fn look_up(b: &mut Builder, table: Tensor, indices: ValueId) -> Lowered {
    let table = b.constant(table);
    let found = b.add(Gather { axis: 0 }, &[table, indices])?;
    b.cast(found, ElementType::F32)
}
