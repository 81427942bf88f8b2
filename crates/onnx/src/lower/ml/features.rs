//! Operators that prepare numbers for a model.

use bayplan_graph::ops::{Binary, Concat, Gather, Reduction, Select, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ensure, invalid};
use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::Scalar;

use super::{one_of, vector};
use crate::lower::arrays::{fit_axis, flatten, merge_axes, reduce, working_float};
use crate::lower::operands::{indices, require_broadcast};
use crate::lower::{Lowered, Operator, VARIADIC, operator};
use crate::node::{Node, required};

const IMPUTER: &[&str] = &[
    "imputed_value_floats",
    "imputed_value_int64s",
    "replaced_value_float",
    "replaced_value_int64",
];

pub(super) const OPERATORS: &[Operator] = &[
    operator("ai.onnx.ml.ArrayFeatureExtractor", 2, &[], extract),
    operator("ai.onnx.ml.Binarizer", 1, &["threshold"], binarize),
    operator("ai.onnx.ml.FeatureVectorizer", VARIADIC, &["inputdimensions"], join),
    operator("ai.onnx.ml.Imputer", 1, IMPUTER, impute),
    operator("ai.onnx.ml.Normalizer", 1, &["norm"], normalize),
    operator("ai.onnx.ml.Scaler", 1, &["offset", "scale"], scale),
];

/// The result for a vector is one row.
fn extract(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, wanted) = (node.input(0)?, indices(b, node.input(1)?, "Y")?);
    let rank = b.ty(x).rank();
    ensure!(rank > 0, "{} has no features", b.ty(x));
    let (x, wanted) = (if rank == 1 { merge_axes(b, x, 0..0)? } else { x }, flatten(b, wanted)?);
    b.add(Gather { axis: rank.max(2) - 1 }, &[x, wanted])
}

fn binarize(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let wide = if b.ty(x).element.is_float() { x } else { b.cast(x, ElementType::F64)? };
    let threshold = b.scalar(b.ty(wide).element, node.float("threshold")?.unwrap_or(0.0))?;
    let is_above = b.binary(Binary::Less, threshold, wide)?;
    b.cast(is_above, b.ty(x).element)
}

/// Each input is cut or padded to its declared width.
fn join(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (inputs, widths) =
        (node.all_inputs()?, required(node.counts("inputdimensions")?, "inputdimensions")?);
    ensure!(inputs.len() == widths.len(), "`inputdimensions` must have a width for each input");
    let parts = inputs.into_iter().zip(widths).map(|(x, width)| {
        let (rank, x) = (b.ty(x).rank(), b.cast(x, ElementType::F32)?);
        let rows = if rank < 2 { merge_axes(b, x, 0..0)? } else { x };
        let rows = merge_axes(b, rows, 1..b.ty(rows).rank())?;
        fit_axis(b, rows, 1, width.into())
    });
    let parts: Vec<_> = parts.collect::<Lowered<_>>()?;
    b.add(Concat { axis: 1 }, &parts)
}

fn impute(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let ty = b.ty(x).clone();
    let values = one_of(node, &["imputed_value_floats", "imputed_value_int64s"])?.numbers()?;
    let (is_float, values) = (values.element().is_float(), b.constant(values));
    let values = b.cast(values, ty.element)?;
    require_broadcast(b, values, "imputed_value", &ty.shape)?;
    let sought = match is_float {
        true => node.float("replaced_value_float")?.unwrap_or(0.0).into(),
        false => Scalar::from(node.int("replaced_value_int64")?.unwrap_or(0)),
    };
    if sought.to_f64().is_nan() {
        let is_number = b.binary(Binary::Equal, x, x)?;
        return b.add(Select, &[is_number, x, values]);
    }
    let is_missing = b.binary_scalar(Binary::Equal, x, sought)?;
    b.add(Select, &[is_missing, values, x])
}

/// A row whose norm is zero stays as it is.
fn normalize(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = b.cast(node.input(0)?, ElementType::F32)?;
    let axis =
        b.ty(x).rank().checked_sub(1).ok_or_else(|| invalid!("{} has no features", b.ty(x)))?;
    b.require("the limit on axes", Size::ONE, Relation::AtLeast, axis.into())?;
    let norm = match node.choice("norm", &[("MAX", 0), ("L1", 1), ("L2", 2)])? {
        0 => reduce(b, Reduction::Max, x, [axis])?,
        1 => {
            let sizes = b.unary(Unary::Abs, x)?;
            reduce(b, Reduction::Sum, sizes, [axis])?
        }
        _ => {
            let squares = b.binary(Binary::Mul, x, x)?;
            let total = reduce(b, Reduction::Sum, squares, [axis])?;
            b.unary(Unary::Sqrt, total)?
        }
    };
    let (is_zero, one) =
        (b.binary_scalar(Binary::Equal, norm, 0.0)?, b.scalar(ElementType::F32, 1.0)?);
    let divisor = b.add(Select, &[is_zero, one, norm])?;
    b.binary(Binary::Div, x, divisor)
}

/// Doubles are rounded last.
fn scale(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut x = node.input(0)?;
    let element = working_float(b.ty(x).element);
    x = b.cast(x, element)?;
    for (name, function) in [("offset", Binary::Sub), ("scale", Binary::Mul)] {
        let Some(values) = node.floats(name)? else { continue };
        let values = vector(b, values)?;
        let (values, shape) = (b.cast(values, element)?, b.ty(x).shape.clone());
        require_broadcast(b, values, name, &shape)?;
        x = b.binary(function, x, values)?;
    }
    b.cast(x, ElementType::F32)
}
