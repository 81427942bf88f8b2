//! PackedMatMul: a product of floats with weights that are stored in a few bits each.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{floats, has_axis, same_element};
use super::{Operator, Typing, Visitor};
use crate::size::{Relation, SizeValues};
use crate::{Invalid, TensorType, ensure, invalid};

/// A weight is `(code - zero point) * scale`, where each block of a column has its own scale and
/// zero point. Codes fill their bytes from the low bits up. The operands are:
///
/// 1. The rows, `[..., depth]`.
/// 2. The codes, `[columns, blocks, bytes of a block]`. The last block may reach past the depth.
/// 3. The scales, `[columns, blocks]`.
/// 4. The zero points, unless all are the middle code: floats like the scales, or else codes, with
///    each column's starting in a new byte.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PackedMatMul {
    pub bits: usize,
    pub block_size: usize,
}

impl PackedMatMul {
    pub fn check(self) -> Result<(), Invalid> {
        let Self { bits, block_size } = self;
        ensure!(matches!(bits, 2 | 4 | 8), "`bits` is {bits}, but must be 2, 4 or 8");
        let is_valid = block_size.is_power_of_two() && (16..=1 << 24).contains(&block_size);
        ensure!(is_valid, "`block_size` is {block_size}, but must be a power of 2 from 16 to 2^24");
        Ok(())
    }

    /// How many codes a byte holds.
    pub fn per_byte(self) -> usize {
        8 / self.bits
    }

    fn code(self, bytes: &[u8], index: usize) -> f64 {
        let shift = index % self.per_byte() * self.bits;
        (u32::from(bytes[index / self.per_byte()] >> shift) % (1 << self.bits)).into()
    }
}

impl Operator for PackedMatMul {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("bits", &mut self.bits);
        visit("block_size", &mut self.block_size);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        self.check()?;
        let (&[rows, codes, scales] | &[rows, codes, scales, _]) = inputs else {
            return Err(invalid!("expected 3 or 4 operands, found {}", inputs.len()));
        };
        floats(rows)?;
        has_axis(rows, 0)?;
        has_axis(codes, 0)?;
        same_element(&[rows, scales])?;
        let mut result = rows.clone();
        let depth = std::mem::replace(&mut result.shape[rows.rank() - 1], codes.shape[0]);

        let (columns, blocks) = (codes.shape[0], cx.sizes.ceil_div(depth, self.block_size.into()));
        let block_bytes = (self.block_size / self.per_byte()).into();
        let zeros = match inputs.get(3) {
            Some(zeros) if zeros.element == ElementType::U8 => {
                (ElementType::U8, vec![columns, cx.sizes.ceil_div(blocks, self.per_byte().into())])
            }
            _ => (rows.element, vec![columns, blocks]),
        };
        let expected = [
            (ElementType::U8, vec![columns, blocks, block_bytes]),
            (rows.element, vec![columns, blocks]),
            zeros,
        ];
        for (found, (element, shape)) in inputs[1..].iter().zip(expected) {
            let expected = TensorType { element, shape };
            let is_alike = (found.element, found.rank()) == (element, expected.rank());
            ensure!(is_alike, "expected {expected}, found {found}");
            for (&found, &expected) in found.shape.iter().zip(&expected.shape) {
                cx.require("the lengths of packed weights", found, Relation::Equal, expected)?;
            }
        }
        Ok(result)
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (rows, codes, scales) = (inputs[0], inputs[1], inputs[2]);
        let (depth, columns) = (rows.shape()[rows.shape().len() - 1], scales.shape()[0]);
        let blocks = scales.shape()[1];
        let weight = |k: usize, column: usize| {
            let block = k / self.block_size;
            let zero = match inputs.get(3) {
                Some(zeros) if zeros.element_type() == ElementType::U8 => {
                    self.code(&zeros.as_bytes()[column * zeros.shape()[1]..], block)
                }
                Some(zeros) => zeros.get(column * blocks + block).to_f64(),
                None => f64::from(1 << (self.bits - 1)),
            };
            let code = self.code(codes.as_bytes(), column * blocks * self.block_size + k);
            (code - zero) * scales.get(column * blocks + block).to_f64()
        };
        output.fill((0..output.view().len()).map(|index| {
            let (row, column) = (index / columns, index % columns);
            let terms = (0..depth).map(|k| rows.get(row * depth + k).to_f64() * weight(k, column));
            Scalar::Float(terms.fold(0.0, |sum, term| sum + term))
        }));
        Ok(())
    }
}
