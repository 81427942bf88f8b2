//! Pack and Unpack, which rewrite a row of digits in another base.

use bayplan_graph::ops::{Binary, Reduce, Reduction};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::linear::type_attribute;
use crate::lower::arrays::extend;
use crate::lower::operands::row_len;
use crate::lower::{Lowered, Operator, move_axis, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Pack", 1, &["axis", "bits", "group_size", "output_type", "radix"], pack),
    operator("Unpack", 2, &["axis", "bits", "group_size", "radix"], unpack),
];

/// A number as `count` digits, least significant first. All such numbers fit in `i64`.
#[derive(Clone, Copy)]
pub(crate) struct Digits {
    radix: i64,
    count: u32,
}

impl Digits {
    /// A number of `total` bits, cut into fields of `each`.
    pub fn fields(total: u32, each: u32) -> Self {
        Self { radix: 1 << each, count: total.div_ceil(each) }
    }

    /// Replaces each number along the last axis by its digits, as `i64`.
    pub fn split(self, b: &mut Builder, x: ValueId) -> Lowered {
        let (x, len) = (b.cast(x, ElementType::I64)?, row_len(b, x)?);
        if self.count == 1 {
            return Ok(x);
        }
        let (numbers, places) = (with_row(b, x, &[len, Size::ONE])?, self.places(b)?);
        let shifted = b.binary(Binary::Div, numbers, places)?;
        let digits = b.binary_scalar(Binary::Rem, shifted, self.radix)?;
        let mut shape = b.ty(x).shape.clone();
        shape.pop();
        shape.push(b.sizes().mul(len, self.len()));
        b.reshape(digits, shape)
    }

    /// Undoes [`split`](Self::split). Digits that the last number lacks are 0.
    pub fn join(self, b: &mut Builder, x: ValueId) -> Lowered {
        let (x, len) = (b.cast(x, ElementType::I64)?, row_len(b, x)?);
        let (numbers, rank) = (b.sizes().ceil_div(len, self.len()), b.ty(x).rank());
        let whole = b.sizes().mul(numbers, self.len());
        let digits = extend(b, x, rank - 1, whole, 0.0)?;
        let (digits, places) = (with_row(b, digits, &[numbers, self.len()])?, self.places(b)?);
        let terms = b.binary(Binary::Mul, digits, places)?;
        let sums = b.add(Reduce { function: Reduction::Sum, axes: vec![rank] }, &[terms])?;
        b.reshape(sums, b.ty(sums).shape[..rank].to_vec())
    }

    fn len(self) -> Size {
        Size::Fixed(self.count.into())
    }

    fn places(self, b: &mut Builder) -> Lowered {
        let places: Vec<i64> = (0..self.count).map(|place| self.radix.pow(place)).collect();
        Ok(b.constant(Tensor::new(&[places.len()], &places)?))
    }
}

/// Replaces the last axis of `x`.
fn with_row(b: &mut Builder, x: ValueId, row: &[Size]) -> Lowered {
    let shape = &b.ty(x).shape;
    b.reshape(x, [&shape[..shape.len() - 1], row].concat())
}

/// Codes make groups, and both groups and words are cut into fields of one width.
struct Layout {
    codes: Digits,
    group: Digits,
    word: Digits,
}

impl Layout {
    fn new(node: &Node<'_>, storage: ElementType) -> Lowered<Self> {
        let is_storage = matches!(storage, ElementType::U8 | ElementType::U32);
        ensure!(is_storage, "packed words must be u8 or u32, but are {storage}");
        let (radix, count) = match (node.int("bits")?, node.int("radix")?, node.int("group_size")?)
        {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..64)) => (radix, count as u32),
            _ => {
                return Err(invalid!(
                    "expected `bits` from 1 to 8, or else `radix` from 2 to 256 and a `group_size`"
                ));
            }
        };
        let limit = radix.checked_pow(count);
        let limit = limit.ok_or_else(|| invalid!("{count} codes of radix {radix} overflow i64"))?;
        let (group_bits, word_bits) = ((limit - 1).ilog2() + 1, storage.bits() as u32);
        let field_bits = word_bits.min(1 << group_bits.trailing_zeros());
        Ok(Self {
            codes: Digits { radix, count },
            group: Digits::fields(group_bits, field_bits),
            word: Digits::fields(word_bits, field_bits),
        })
    }
}

fn pack(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let ty = b.ty(node.input(0)?);
    ensure!(ty.element == ElementType::U8, "codes must be u8, but are {ty}");
    let storage = type_attribute(node, "output_type")?.unwrap_or(ElementType::U8);
    let layout = Layout::new(node, storage)?;
    along_axis(b, node, |b, codes| {
        let groups = layout.codes.join(b, codes)?;
        let fields = layout.group.split(b, groups)?;
        let words = layout.word.join(b, fields)?;
        b.cast(words, storage)
    })
}

fn unpack(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let layout = Layout::new(node, b.ty(node.input(0)?).element)?;
    let count = b.read_length(node.input(1)?).map_err(|cause| invalid!("`count`: {cause}"))?;
    let groups = b.sizes().ceil_div(count, layout.codes.len());
    let used = b.sizes().mul(groups, layout.group.len());
    let needed = b.sizes().ceil_div(used, layout.word.len());
    along_axis(b, node, |b, words| {
        let (found, last) = (row_len(b, words)?, b.ty(words).rank() - 1);
        b.require("the packed words and those that `count` needs", found, Relation::Equal, needed)?;
        let fields = layout.word.split(b, words)?;
        let fields = b.narrow(fields, last, Size::ZERO, used)?;
        let groups = layout.group.join(b, fields)?;
        let codes = layout.codes.split(b, groups)?;
        let codes = b.narrow(codes, last, Size::ZERO, count)?;
        b.cast(codes, ElementType::U8)
    })
}

/// Applies a function of rows along the node's axis of its first input.
fn along_axis(
    b: &mut Builder,
    node: &Node<'_>,
    rewrite: impl FnOnce(&mut Builder, ValueId) -> Lowered,
) -> Lowered {
    let x = node.input(0)?;
    let rank = b.ty(x).rank();
    let axis = node.axis(-1, rank)?;
    let rows = b.transpose(x, &move_axis(rank, axis, rank - 1))?;
    let rows = rewrite(b, rows)?;
    b.transpose(rows, &move_axis(rank, rank - 1, axis))
}
