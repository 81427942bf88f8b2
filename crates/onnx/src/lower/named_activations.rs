//! The activations that recurrent layers and fused products name in their attributes.

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, ValueId, invalid};

use super::Lowered;
use super::arrays::chain;

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Plain(Unary),
    Affine { scale: f64, shift: f64 },
    Celu { scale: f64 },
    Elu { scale: f64 },
    HardSigmoid { scale: f64, shift: f64 },
    Scaled { outer: f64, curve: Unary, inner: f64 },
    Selu { inner: f64, outer: f64 },
    Softsign,
    ThresholdedRelu { threshold: f64 },
}

impl Activation {
    /// `number` is asked for each parameter in turn, by its name and with its default.
    pub fn named(
        name: &str,
        mut number: impl FnMut(&str, Option<f64>) -> Lowered<f64>,
    ) -> Lowered<Self> {
        let mut scaled = |curve| -> Lowered<Self> {
            Ok(Self::Scaled { outer: number("alpha", None)?, curve, inner: number("beta", None)? })
        };
        Ok(match &*name.to_lowercase() {
            "hardswish" => Self::Plain(Unary::HardSwish),
            "relu" => Self::Plain(Unary::Relu),
            "sigmoid" => Self::Plain(Unary::Sigmoid),
            "silu" => Self::Plain(Unary::Silu),
            "softplus" => Self::Plain(Unary::Softplus),
            "tanh" => Self::Plain(Unary::Tanh),
            "leakyrelu" => Self::Plain(Unary::LeakyRelu { slope: number("alpha", Some(0.01))? }),
            "affine" => {
                Self::Affine { scale: number("alpha", None)?, shift: number("beta", None)? }
            }
            "celu" => Self::Celu { scale: number("alpha", Some(1.0))? },
            "elu" => Self::Elu { scale: number("alpha", Some(1.0))? },
            "hardsigmoid" => Self::HardSigmoid {
                scale: number("alpha", Some(0.2))?,
                shift: number("beta", Some(0.5))?,
            },
            "parametricsoftplus" => scaled(Unary::Softplus)?,
            "scaledtanh" => scaled(Unary::Tanh)?,
            "selu" => Self::Selu {
                inner: number("alpha", Some(1.673_263_192_176_818_8))?,
                outer: number("gamma", Some(1.050_701_022_148_132_3))?,
            },
            "softsign" => Self::Softsign,
            "thresholdedrelu" => Self::ThresholdedRelu { threshold: number("alpha", Some(1.0))? },
            _ => return Err(invalid!("the activation `{name}` is not supported")),
        })
    }

    pub fn apply(self, b: &mut Builder, x: ValueId) -> Lowered {
        match self {
            Self::Plain(function) => b.unary(function, x),
            Self::Affine { scale, shift } => {
                chain(b, x, &[(Binary::Mul, scale), (Binary::Add, shift)])
            }
            Self::Celu { scale } => {
                let exponent = b.binary_scalar(Binary::Div, x, scale)?;
                exponential_below_zero(b, x, exponent, scale)
            }
            Self::Elu { scale } => exponential_below_zero(b, x, x, scale),
            Self::HardSigmoid { scale, shift } => {
                let line = Self::Affine { scale, shift }.apply(b, x)?;
                b.unary(Unary::Clip { low: 0.0, high: 1.0 }, line)
            }
            Self::Scaled { outer, curve, inner } => {
                let scaled = b.binary_scalar(Binary::Mul, x, inner)?;
                let curve = b.unary(curve, scaled)?;
                b.binary_scalar(Binary::Mul, curve, outer)
            }
            Self::Selu { inner, outer } => {
                let curve = exponential_below_zero(b, x, x, inner)?;
                b.binary_scalar(Binary::Mul, curve, outer)
            }
            Self::Softsign => {
                let magnitude = b.unary(Unary::Abs, x)?;
                let divisor = b.binary_scalar(Binary::Add, magnitude, 1.0)?;
                b.binary(Binary::Div, x, divisor)
            }
            Self::ThresholdedRelu { threshold } => where_above(b, x, threshold, x),
        }
    }
}

fn exponential_below_zero(b: &mut Builder, x: ValueId, exponent: ValueId, scale: f64) -> Lowered {
    let curve = b.unary(Unary::Expm1, exponent)?;
    let negative = b.binary_scalar(Binary::Mul, curve, scale)?;
    where_negative(b, x, negative)
}

/// `above` where `x` is over the limit, and 0 elsewhere.
pub(super) fn where_above(b: &mut Builder, x: ValueId, limit: f64, above: ValueId) -> Lowered {
    let element = b.ty(x).element;
    let (limit, zero) = (b.scalar(element, limit)?, b.scalar(element, 0.0)?);
    let is_above = b.binary(Binary::Less, limit, x)?;
    b.add(Select, &[is_above, above, zero])
}

pub(super) fn where_negative(b: &mut Builder, x: ValueId, negative: ValueId) -> Lowered {
    let is_negative = b.binary_scalar(Binary::Less, x, 0.0)?;
    b.add(Select, &[is_negative, negative, x])
}
