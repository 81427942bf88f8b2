//! The activations that recurrent layers name in their attributes.

use bayplan_graph::ops::{Binary, Select, Unary};
use bayplan_graph::{Builder, ValueId, ensure, invalid};

use super::Lowered;
use crate::node::{Node, required};

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Plain(Unary),
    Affine { scale: f64, shift: f64 },
    Elu { scale: f64 },
    HardSigmoid { scale: f64, shift: f64 },
    ScaledTanh { outer: f64, inner: f64 },
    Softsign,
    ThresholdedRelu { threshold: f64 },
}

impl Activation {
    /// The activations of each direction.
    pub fn list(node: &Node<'_>, defaults: &[&str], directions: usize) -> Lowered<Vec<Vec<Self>>> {
        let count = defaults.len() * directions;
        let names = node.texts("activations")?;
        let names = names
            .unwrap_or_else(|| defaults.repeat(directions).into_iter().map(Into::into).collect());
        // A plain layer's default has two names, and exporters write those for one direction too.
        let is_padded = count == 1 && names.len() == 2;
        ensure!(names.len() == count || is_padded, "`activations` must have {count} names");

        // Each activation takes the next of the numbers that it needs.
        let numbers = |name| -> Lowered<_> {
            let mut values = node.floats(name)?.unwrap_or_default().iter();
            Ok(move |default: Option<f64>| {
                required(values.next().map(|&x| x.into()).or(default), name)
            })
        };
        let (mut alpha, mut beta) = (numbers("activation_alpha")?, numbers("activation_beta")?);
        let all = names[..count].iter().map(|name| {
            Ok(match &*name.to_lowercase() {
                "relu" => Self::Plain(Unary::Relu),
                "tanh" => Self::Plain(Unary::Tanh),
                "sigmoid" => Self::Plain(Unary::Sigmoid),
                "softplus" => Self::Plain(Unary::Softplus),
                "leakyrelu" => Self::Plain(Unary::LeakyRelu { slope: alpha(Some(0.01))? }),
                "affine" => Self::Affine { scale: alpha(None)?, shift: beta(None)? },
                "elu" => Self::Elu { scale: alpha(Some(1.0))? },
                "hardsigmoid" => {
                    Self::HardSigmoid { scale: alpha(Some(0.2))?, shift: beta(Some(0.5))? }
                }
                "scaledtanh" => Self::ScaledTanh { outer: alpha(None)?, inner: beta(None)? },
                "softsign" => Self::Softsign,
                "thresholdedrelu" => Self::ThresholdedRelu { threshold: alpha(Some(1.0))? },
                _ => return Err(invalid!("`{name}` is not an activation")),
            })
        });
        let all: Vec<_> = all.collect::<Lowered<_>>()?;
        Ok(all.chunks(defaults.len()).map(<[_]>::to_vec).collect())
    }

    pub fn apply(self, b: &mut Builder, x: ValueId) -> Lowered {
        match self {
            Self::Plain(function) => b.unary(function, x),
            Self::Affine { scale, shift } => {
                let scaled = b.binary_scalar(Binary::Mul, x, scale)?;
                b.binary_scalar(Binary::Add, scaled, shift)
            }
            Self::Elu { scale } => {
                let curve = b.unary(Unary::Expm1, x)?;
                let negative = b.binary_scalar(Binary::Mul, curve, scale)?;
                up_to(b, x, 0.0, negative)
            }
            Self::HardSigmoid { scale, shift } => {
                let line = Self::Affine { scale, shift }.apply(b, x)?;
                b.unary(Unary::Clip { low: 0.0, high: 1.0 }, line)
            }
            Self::ScaledTanh { outer, inner } => {
                let scaled = b.binary_scalar(Binary::Mul, x, inner)?;
                let curve = b.unary(Unary::Tanh, scaled)?;
                b.binary_scalar(Binary::Mul, curve, outer)
            }
            Self::Softsign => {
                let magnitude = b.unary(Unary::Abs, x)?;
                let divisor = b.binary_scalar(Binary::Add, magnitude, 1.0)?;
                b.binary(Binary::Div, x, divisor)
            }
            Self::ThresholdedRelu { threshold } => {
                let zero = b.scalar(b.ty(x).element, 0.0)?;
                up_to(b, x, threshold, zero)
            }
        }
    }
}

/// `low` where `x` is at most `threshold`, and `x` above it.
fn up_to(b: &mut Builder, x: ValueId, threshold: f64, low: ValueId) -> Lowered {
    let is_low = b.binary_scalar(Binary::LessEqual, x, threshold)?;
    b.add(Select, &[is_low, low, x])
}
