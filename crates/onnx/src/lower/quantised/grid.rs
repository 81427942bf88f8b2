//! The mapping between real numbers and the integers that stand for them.

use bayplan_graph::ops::{Binary, Reduce, Reduction, Select, Unary};
use bayplan_graph::{Builder, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use crate::lower::Lowered;
use crate::lower::arrays::{flatten, widen};
use crate::node::Node;

/// The code `q` stands for `(q - zero) * scale`. Both parts broadcast to the codes.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub scale: ValueId,
    pub zero: Option<ValueId>,
}

impl Grid {
    /// The scale at input `index`, and the zero point after it.
    pub fn of(node: &Node<'_>, index: usize) -> Lowered<Self> {
        Ok(Self { scale: node.input(index)?, zero: node.optional(index + 1) })
    }

    /// The same as [`of`](Self::of), where one number must serve the whole tensor.
    pub fn uniform(b: &mut Builder, node: &Node<'_>, index: usize) -> Lowered<Self> {
        Self::of(node, index)?.map(|part| single(b, part))
    }

    /// The grid of `u8` that spans `x` and zero.
    pub fn spanning(b: &mut Builder, x: ValueId) -> Lowered<Self> {
        let ty = b.ty(x).clone();
        ensure!(ty.element == ElementType::F32, "expected f32, found {ty}");
        let all = flatten(b, x)?;
        let mut bound = |function, with_zero| {
            let extreme = b.add(Reduce { function, axes: vec![0] }, &[all])?;
            let extreme = b.reshape(extreme, Vec::new())?;
            b.binary_scalar(with_zero, extreme, 0.0)
        };
        let (low, high) =
            (bound(Reduction::Min, Binary::Min)?, bound(Reduction::Max, Binary::Max)?);

        let span = b.binary(Binary::Sub, high, low)?;
        let step = b.binary_scalar(Binary::Div, span, 255.0)?;
        let (is_flat, one) = (b.binary(Binary::Equal, low, high)?, b.scalar(ty.element, 1.0)?);
        let scale = b.add(Select, &[is_flat, one, step])?;
        let below_zero = b.unary(Unary::Neg, low)?;
        let zero = Self { scale, zero: None }.quantize(b, below_zero, ElementType::U8)?;
        Ok(Self { scale, zero: Some(zero) })
    }

    pub fn map(self, mut change: impl FnMut(ValueId) -> Lowered) -> Lowered<Self> {
        Ok(Self { scale: change(self.scale)?, zero: self.zero.map(change).transpose()? })
    }

    /// The numbers that `codes` stand for, in at least `f32`.
    pub fn dequantize(self, b: &mut Builder, codes: ValueId) -> Lowered {
        let (ty, scale) = (b.ty(codes).clone(), self.float_scale(b)?);
        ensure!(ty.element.is_integer(), "expected integers, found {ty}");
        let codes = b.cast(codes, b.ty(scale).element)?;
        let steps = self.shift(b, Binary::Sub, codes, ty.element)?;
        b.binary(Binary::Mul, steps, scale)
    }

    /// The nearest codes of type `to`.
    pub fn quantize(self, b: &mut Builder, x: ValueId, to: ElementType) -> Lowered {
        let steps = self.divide(b, x)?;
        self.round(b, steps, to)
    }

    pub fn divide(self, b: &mut Builder, x: ValueId) -> Lowered {
        let scale = self.float_scale(b)?;
        let x = b.cast(x, b.ty(scale).element)?;
        b.binary(Binary::Div, x, scale)
    }

    /// The codes for numbers that are already divided by the scale.
    pub fn round(self, b: &mut Builder, steps: ValueId, to: ElementType) -> Lowered {
        let (low, high) = match to {
            ElementType::U8 => (0.0, u8::MAX.into()),
            ElementType::I8 => (i8::MIN.into(), i8::MAX.into()),
            ElementType::U16 => (0.0, u16::MAX.into()),
            ElementType::I16 => (i16::MIN.into(), i16::MAX.into()),
            _ => return Err(invalid!("quantising to {to} is not supported")),
        };
        let whole = b.unary(Unary::Round, steps)?;
        let codes = self.shift(b, Binary::Add, whole, to)?;
        let codes = b.unary(Unary::Clip { low, high }, codes)?;
        b.cast(codes, to)
    }

    /// The scale, in at least `f32`.
    pub fn float_scale(self, b: &mut Builder) -> Lowered {
        let ty = b.ty(self.scale);
        ensure!(ty.element.is_float(), "a scale must be a float, but is {ty}");
        widen(b, self.scale)
    }

    /// Adds or subtracts the zero point, which must be of type `codes`.
    fn shift(self, b: &mut Builder, how: Binary, x: ValueId, codes: ElementType) -> Lowered {
        let Some(zero) = self.zero else { return Ok(x) };
        ensure!(b.ty(zero).element == codes, "the zero point is {}, not {codes}", b.ty(zero));
        if b.as_constant(zero).is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0)) {
            return Ok(x);
        }
        let zero = b.cast(zero, b.ty(x).element)?;
        b.binary(how, x, zero)
    }
}

/// A scale or zero point that must have one element, with no axes.
pub(crate) fn single(b: &mut Builder, part: ValueId) -> Lowered {
    let ty = b.ty(part).clone();
    let is_single = ty.fixed_len().is_none_or(|len| len == 1);
    ensure!(is_single, "expected one scale and zero point for the whole tensor, found {ty}");
    b.reshape(part, Vec::new())
}
