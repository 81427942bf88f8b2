//! DequantizePacked, which decodes the block formats of GGUF files.

use bayplan_graph::ops::{Binary, BitCast, Concat, Gather};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{ElementType, Tensor};

use super::linear::type_attribute;
use super::packing::Digits;
use crate::lower::operands::{row_len, with_shape};
use crate::lower::{Lowered, Operator, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] =
    &[operator("DequantizePacked", 1, &["format", "output_dtype", "shape"], dequantize_packed)
        .note("Only `q4_0` to `q8_1`, `q2_k` to `q6_k`, `iq4_nl` and `mxfp4` are supported.")];

/// The elements and the bytes of a block, and how to decode it.
type Format = (usize, usize, fn(&mut Blocks<'_>) -> Lowered);

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", (32, 18, |x| x.centered(&[Planes::nibbles(2)], 8.0))),
    ("gguf:q4_1", (32, 20, |x| x.offset(&[Planes::nibbles(4)]))),
    ("gguf:q5_0", (32, 22, |x| x.centered(&[Planes::nibbles(6), Planes::new(2, 4, 1, 1)], 16.0))),
    ("gguf:q5_1", (32, 24, |x| x.offset(&[Planes::nibbles(8), Planes::new(4, 4, 1, 1)]))),
    ("gguf:q8_0", (32, 34, |x| x.eight_bits(2))),
    ("gguf:q8_1", (32, 36, |x| x.eight_bits(4))),
    ("gguf:q2_k", (256, 84, |x| x.q2_k())),
    ("gguf:q3_k", (256, 110, |x| x.q3_k())),
    ("gguf:q4_k", (256, 144, |x| x.six_bit_scales(&[Planes::new(16, 128, 4, 32)]))),
    (
        "gguf:q5_k",
        (256, 176, |x| {
            x.six_bit_scales(&[Planes::new(48, 128, 4, 32), Planes::new(16, 32, 1, 32)])
        }),
    ),
    ("gguf:q6_k", (256, 210, |x| x.q6_k())),
    ("gguf:iq4_nl", (32, 18, |x| x.iq4_nl())),
    ("gguf:mxfp4", (32, 17, |x| x.mxfp4())),
];

fn dequantize_packed(b: &mut Builder, node: &Node<'_>) -> Lowered {
    required(node.text("format")?.filter(|name| !name.is_empty()), "format")?;
    let (block_len, block_bytes, decode) = node.choice("format", FORMATS)?;
    let to = type_attribute(node, "output_dtype")?.unwrap_or(ElementType::F32);
    ensure!(to.is_float(), "dequantising to {to} is not supported");
    let shape = required(node.counts("shape")?, "shape")?;
    let is_whole = shape.last().is_some_and(|len| len % block_len == 0);
    ensure!(is_whole, "`shape` must end in a multiple of {block_len}");
    let count = Size::from(byte_len(ElementType::U8, &shape)? / block_len);

    let (x, len) = (node.input(0)?, b.sizes().mul(count, block_bytes.into()));
    ensure!(b.ty(x).element == ElementType::U8, "`x` must be u8, but is {}", b.ty(x));
    let x = with_shape(b, x, "x", &[len])?;
    let bytes = b.reshape(x, vec![count, block_bytes.into()])?;
    let real = decode(&mut Blocks { b, bytes, count })?;
    let real = b.reshape(real, shape.into_iter().map(Size::from).collect())?;
    b.cast(real, to)
}

/// Fields of a few bits. Each run of bytes gives all its lowest fields first, then the next ones.
#[derive(Clone, Copy)]
struct Planes {
    start: usize,
    bytes: usize,
    bits: u32,
    run: usize,
}

impl Planes {
    fn new(start: usize, bytes: usize, bits: u32, run: usize) -> Self {
        Self { start, bytes, bits, run }
    }

    /// The low four bits of each of a small block's codes.
    fn nibbles(start: usize) -> Self {
        Self::new(start, 16, 4, 16)
    }
}

/// Every value here is a matrix with a row for each block.
struct Blocks<'a> {
    b: &'a mut Builder,
    bytes: ValueId,
    count: Size,
}

/// The formats.
impl Blocks<'_> {
    fn centered(&mut self, codes: &[Planes], zero: f64) -> Lowered {
        let codes = self.codes(codes, zero)?;
        self.times_half(codes, 0)
    }

    fn offset(&mut self, codes: &[Planes]) -> Lowered {
        let (scaled, offset) = (self.centered(codes, 0.0)?, self.half(2)?);
        self.b.binary(Binary::Add, scaled, offset)
    }

    fn eight_bits(&mut self, start: usize) -> Lowered {
        let codes = self.signed_bytes(start, 32)?;
        self.times_half(codes, 0)
    }

    fn q2_k(&mut self) -> Lowered {
        let codes = self.codes(&[Planes::new(16, 64, 2, 32)], 0.0)?;
        let both = self.codes(&[Planes::nibbles(0)], 0.0)?;
        let parameters = [self.columns(both, 0, 16)?, self.columns(both, 16, 16)?];
        self.scale_and_lower(codes, parameters, 80)
    }

    fn q3_k(&mut self) -> Lowered {
        let codes = self.codes(&[Planes::new(32, 64, 2, 32), Planes::new(0, 32, 1, 32)], 4.0)?;
        let scales = self.codes(&[Planes::new(96, 8, 4, 8), Planes::new(104, 4, 2, 4)], 32.0)?;
        self.per_part(Binary::Mul, codes, scales, 108)
    }

    /// Eight bytes hold the first four scales and minimums, and the top two bits of the other four,
    /// whose low bits follow.
    fn six_bit_scales(&mut self, codes: &[Planes]) -> Lowered {
        let (codes, shared) =
            (self.codes(codes, 0.0)?, self.codes(&[Planes::new(4, 8, 6, 8)], 0.0)?);
        let (low, top) =
            (self.codes(&[Planes::new(12, 4, 4, 4)], 0.0)?, self.columns(shared, 8, 8)?);
        let later = self.above(low, top, 4)?;
        let [scales, minimums] = [0, 4].map(|start| {
            let halves = [self.columns(shared, start, 4)?, self.columns(later, start, 4)?];
            self.b.add(Concat { axis: 1 }, &halves)
        });
        self.scale_and_lower(codes, [scales?, minimums?], 0)
    }

    fn q6_k(&mut self) -> Lowered {
        let codes = self.codes(&[Planes::new(0, 128, 4, 64), Planes::new(128, 64, 2, 32)], 32.0)?;
        let scales = self.signed_bytes(192, 16)?;
        self.per_part(Binary::Mul, codes, scales, 208)
    }

    fn iq4_nl(&mut self) -> Lowered {
        let levels = [-127_i8, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
        let codes = self.fields(Planes::nibbles(2))?;
        let levels = self.look_up(Tensor::new(&[16], &levels)?, codes)?;
        self.times_half(levels, 0)
    }

    fn mxfp4(&mut self) -> Lowered {
        let doubled = [0_i8, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
        let powers: Vec<f32> = (-128..128).map(|power| 2_f64.powi(power) as f32).collect();
        let (exponent, codes) = (self.columns(self.bytes, 0, 1)?, self.fields(Planes::nibbles(1))?);
        let scale = self.look_up(Tensor::new(&[256], &powers)?, exponent)?;
        let levels = self.look_up(Tensor::new(&[16], &doubled)?, codes)?;
        self.b.binary(Binary::Mul, levels, scale)
    }
}

/// What the formats are made of.
impl Blocks<'_> {
    fn columns(&mut self, x: ValueId, start: usize, len: usize) -> Lowered {
        self.b.narrow(x, 1, start.into(), len.into())
    }

    fn fields(&mut self, Planes { start, bytes, bits, run }: Planes) -> Lowered {
        let (packed, per_byte) =
            (self.columns(self.bytes, start, bytes)?, 8_usize.div_ceil(bits as usize));
        let fields = Digits::fields(8, bits).split(self.b, packed)?;
        let by_run = vec![self.count, (bytes / run).into(), run.into(), per_byte.into()];
        let fields = self.b.reshape(fields, by_run)?;
        let planes = self.b.transpose(fields, &[0, 1, 3, 2])?;
        self.b.reshape(planes, vec![self.count, (bytes * per_byte).into()])
    }

    /// Numbers whose low bits are in the first planes and whose high bits in any second, less
    /// `zero`.
    fn codes(&mut self, planes: &[Planes], zero: f64) -> Lowered {
        let mut floats =
            |planes| self.fields(planes).and_then(|x| self.b.cast(x, ElementType::F32));
        let (low, high) = (floats(planes[0])?, planes.get(1).copied().map(floats).transpose()?);
        let codes = high.map_or(Ok(low), |high| self.above(low, high, planes[0].bits))?;
        self.b.binary_scalar(Binary::Sub, codes, zero)
    }

    fn above(&mut self, low: ValueId, high: ValueId, low_bits: u32) -> Lowered {
        let high = self.b.binary_scalar(Binary::Mul, high, 1_i64 << low_bits)?;
        self.b.binary(Binary::Add, high, low)
    }

    fn signed_bytes(&mut self, start: usize, len: usize) -> Lowered {
        let bytes = self.columns(self.bytes, start, len)?;
        let signed = self.b.cast(bytes, ElementType::I8)?;
        self.b.cast(signed, ElementType::F32)
    }

    /// The `f16` at byte `start`.
    fn half(&mut self, start: usize) -> Lowered {
        let bytes = self.columns(self.bytes, start, 2)?;
        let bits = Digits::fields(16, 8).join(self.b, bytes)?;
        let bits = self.b.cast(bits, ElementType::U16)?;
        let half = self.b.add(BitCast { to: ElementType::F16 }, &[bits])?;
        self.b.cast(half, ElementType::F32)
    }

    fn times_half(&mut self, x: ValueId, start: usize) -> Lowered {
        let half = self.half(start)?;
        self.b.binary(Binary::Mul, x, half)
    }

    fn look_up(&mut self, table: Tensor, indices: ValueId) -> Lowered {
        let table = self.b.constant(table);
        let found = self.b.add(Gather { axis: 0 }, &[table, indices])?;
        self.b.cast(found, ElementType::F32)
    }

    /// Combines each part of a block with its own number, which counts in the `f16` at byte `unit`.
    fn per_part(&mut self, how: Binary, x: ValueId, numbers: ValueId, unit: usize) -> Lowered {
        let (numbers, parts) = (self.times_half(numbers, unit)?, row_len(self.b, numbers)?);
        let len = row_len(self.b, x)?;
        let each = self.b.sizes().floor_div(len, parts);
        let x = self.b.reshape(x, vec![self.count, parts, each])?;
        let numbers = self.b.reshape(numbers, vec![self.count, parts, Size::ONE])?;
        let combined = self.b.binary(how, x, numbers)?;
        self.b.reshape(combined, vec![self.count, len])
    }

    /// Each part times its scale and less its minimum, whose two units start at byte `units`.
    fn scale_and_lower(
        &mut self,
        x: ValueId,
        [scales, minimums]: [ValueId; 2],
        units: usize,
    ) -> Lowered {
        let scaled = self.per_part(Binary::Mul, x, scales, units)?;
        self.per_part(Binary::Sub, scaled, minimums, units + 2)
    }
}
