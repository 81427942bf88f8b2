//! What classifiers and regressors do with their raw scores.

use std::f64::consts::{PI, SQRT_2};

use bayplan_graph::ops::{ArgExtreme, Binary, Concat, Reduction, Select, Softmax, Unary};
use bayplan_graph::{Builder, ValueId};
use bayplan_tensor::ElementType;

use crate::lower::Lowered;
use crate::lower::arrays::{chain, flatten, reduce};
use crate::node::Node;

/// Up to this size a score counts as zero.
const NEGLIGIBLE: f64 = 1e-7;
/// The constant of Winitzki's inverse error function, which ONNX's reference and ONNX Runtime use.
const WINITZKI: f64 = 0.147;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of their numbers in TreeEnsemble.
    pub const NAMED: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(node: &Node<'_>) -> Lowered<Self> {
        node.choice("post_transform", &Self::NAMED)
    }

    /// A single column takes only the probit.
    pub fn apply(self, b: &mut Builder, scores: ValueId) -> Lowered {
        match self {
            Self::Probit => probit(b, scores),
            _ if b.ty(scores).shape[1].fixed() == Some(1) => Ok(scores),
            Self::None => Ok(scores),
            Self::Softmax => b.add(Softmax::default(), &[scores]),
            Self::Logistic => b.unary(Unary::Sigmoid, scores),
            Self::SoftmaxZero => softmax_of_nonzero(b, scores),
        }
    }
}

fn softmax_of_nonzero(b: &mut Builder, scores: ValueId) -> Lowered {
    let peak = reduce(b, Reduction::Max, scores, [1])?;
    let (shifted, size) = (b.binary(Binary::Sub, scores, peak)?, b.unary(Unary::Abs, scores)?);
    let (powers, is_zero) =
        (b.unary(Unary::Exp, shifted)?, b.binary_scalar(Binary::LessEqual, size, NEGLIGIBLE)?);
    let zero = b.scalar(b.ty(scores).element, 0.0)?;
    let powers = b.add(Select, &[is_zero, zero, powers])?;
    let total = reduce(b, Reduction::Sum, powers, [1])?;
    b.binary(Binary::Div, powers, total)
}

fn probit(b: &mut Builder, chances: ValueId) -> Lowered {
    let wide = b.cast(chances, ElementType::F64)?;
    let x = chain(b, wide, &[(Binary::Mul, 2.0), (Binary::Sub, 1.0)])?;
    let (square, sign) = (b.binary(Binary::Mul, x, x)?, b.unary(Unary::Sign, x)?);
    let negated = b.unary(Unary::Neg, square)?;
    let log = b.unary(Unary::Log1p, negated)?;
    let middle = chain(b, log, &[(Binary::Mul, 0.5), (Binary::Add, 2.0 / (PI * WINITZKI))])?;
    let (squared, scaled) =
        (b.binary(Binary::Mul, middle, middle)?, b.binary_scalar(Binary::Div, log, WINITZKI)?);
    let inner = b.binary(Binary::Sub, squared, scaled)?;
    let root = b.unary(Unary::Sqrt, inner)?;
    let outer = b.binary(Binary::Sub, root, middle)?;
    let size = b.unary(Unary::Sqrt, outer)?;
    let inverse = b.binary(Binary::Mul, sign, size)?;
    let result = b.binary_scalar(Binary::Mul, inverse, SQRT_2)?;
    b.cast(result, b.ty(chances).element)
}

/// Two columns from one: `total - score`, and the score. Of the transforms, ONNX Runtime then applies
/// only the logistic one, for which the score is a margin.
pub(super) fn both_classes(
    b: &mut Builder,
    score: ValueId,
    total: f64,
    transform: Transform,
) -> Lowered {
    if transform == Transform::Logistic {
        let margins = both_classes(b, score, 0.0, Transform::None)?;
        return transform.apply(b, margins);
    }
    let total = b.scalar(b.ty(score).element, total)?;
    let other = b.binary(Binary::Sub, total, score)?;
    b.add(Concat { axis: 1 }, &[other, score])
}

/// For each row, the first column with the highest score.
pub(super) fn best(b: &mut Builder, scores: ValueId) -> Lowered {
    let column = b.add(ArgExtreme { axis: 1, ..ArgExtreme::default() }, &[scores])?;
    flatten(b, column)
}

/// For each row of one column, 1 if it is above `threshold` and else 0.
pub(super) fn above(b: &mut Builder, score: ValueId, threshold: f64) -> Lowered {
    let (score, threshold) = (flatten(b, score)?, b.scalar(b.ty(score).element, threshold)?);
    let is_above = b.binary(Binary::Less, threshold, score)?;
    b.cast(is_above, ElementType::I64)
}
