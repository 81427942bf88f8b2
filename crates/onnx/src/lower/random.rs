//! Random generators, all made from uniform numbers.

use std::f64::consts::TAU;

use bayplan_graph::ops::{
    Binary, CumSum, Expand, Random, Reduce, Reduction, Select, Softmax, Unary,
};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, TensorType, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::arrays::chain;
use super::{Lowered, Operator, operator, with_outputs};
use crate::node::{Node, required};
use crate::types::element_type;

const NOTE: &str = "The numbers are not ONNX Runtime's, even with the same seed.";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Bernoulli", 1, &["dtype", "seed"], bernoulli).note(NOTE),
    with_outputs("Dropout", 3, &["ratio", "seed"], dropout).note("Only the input `training_mode` makes it drop anything, and then not what ONNX Runtime would."),
    operator("Multinomial", 1, &["dtype", "sample_size", "seed"], multinomial).note(NOTE),
    operator("RandomNormal", 0, &["dtype", "mean", "scale", "seed", "shape"], normal).note(NOTE),
    operator("RandomNormalLike", 1, &["dtype", "mean", "scale", "seed"], normal).note(NOTE),
    operator("RandomUniform", 0, &["dtype", "high", "low", "seed", "shape"], uniform).note(NOTE),
    operator("RandomUniformLike", 1, &["dtype", "high", "low", "seed"], uniform).note(NOTE),
];

/// Numbers in `[0, 1)`. `set` tells a node's several sets of them apart.
fn fractions(b: &mut Builder, node: &Node<'_>, shape: &[Size], set: i64) -> Lowered {
    draw(b, node, node.float("seed")?, shape, set)
}

fn draw(b: &mut Builder, node: &Node<'_>, seed: Option<f64>, shape: &[Size], set: i64) -> Lowered {
    let stream = match seed {
        Some(seed) => 2 * i64::from((seed as f32).to_bits()) + set,
        None => node.scope.importer.new_stream(),
    };
    b.add(Random { shape: shape.to_vec(), stream, is_seeded: seed.is_some() }, &[])
}

/// The type of the input if there is one, or else that of the attributes.
fn result_type(b: &Builder, node: &Node<'_>) -> Lowered<TensorType> {
    let ty = match node.optional(0) {
        Some(x) => b.ty(x).clone(),
        None => TensorType::fixed(ElementType::F32, &required(node.counts("shape")?, "shape")?),
    };
    Ok(ty.with_element(node.int("dtype")?.map_or(Ok(ty.element), element_type)?))
}

/// `x * scale + shift`, as floats of the result's type.
fn finish(b: &mut Builder, x: ValueId, scale: f64, shift: f64, ty: &TensorType) -> Lowered {
    ensure!(ty.element.is_float(), "`dtype` must be a float, but is {}", ty.element);
    let scaled = b.binary_scalar(Binary::Mul, x, scale)?;
    let shifted = b.binary_scalar(Binary::Add, scaled, shift)?;
    b.cast(shifted, ty.element)
}

fn uniform(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let ty = result_type(b, node)?;
    let (low, high) = (node.float("low")?.unwrap_or(0.0), node.float("high")?.unwrap_or(1.0));
    // Cut to the result's precision first, so that rounding cannot make a fraction 1.
    let steps = 2_f64.powi(match ty.element {
        ElementType::BF16 => 8,
        ElementType::F16 => 11,
        ElementType::F32 => 24,
        _ => 53,
    });
    let fractions = fractions(b, node, &ty.shape, 0)?;
    let scaled = b.binary_scalar(Binary::Mul, fractions, steps)?;
    let whole = b.unary(Unary::Floor, scaled)?;
    finish(b, whole, (high - low) / steps, low, &ty)
}

/// By the Box-Muller transform.
fn normal(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let ty = result_type(b, node)?;
    let (u, v) = (fractions(b, node, &ty.shape, 0)?, fractions(b, node, &ty.shape, 1)?);
    let negated = b.unary(Unary::Neg, u)?;
    let log = b.unary(Unary::Log1p, negated)?;
    let square = b.binary_scalar(Binary::Mul, log, -2.0)?;
    let angle = b.binary_scalar(Binary::Mul, v, TAU)?;
    let (radius, cosine) = (b.unary(Unary::Sqrt, square)?, b.unary(Unary::Cos, angle)?);
    let standard = b.binary(Binary::Mul, radius, cosine)?;
    let (scale, mean) = (node.float("scale")?.unwrap_or(1.0), node.float("mean")?.unwrap_or(0.0));
    finish(b, standard, scale, mean, &ty)
}

fn bernoulli(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (chances, ty) = (b.cast(node.input(0)?, ElementType::F64)?, result_type(b, node)?);
    let fractions = fractions(b, node, &ty.shape, 0)?;
    let hits = b.binary(Binary::Less, fractions, chances)?;
    b.cast(hits, ty.element)
}

/// A sample's class is the number of classes whose cumulative chance it has passed.
fn multinomial(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let logits = b.cast(node.input(0)?, ElementType::F64)?;
    let [batch, classes] = b.ty(logits).shape[..] else {
        return Err(invalid!("expected a matrix, found {}", b.ty(node.input(0)?)));
    };
    b.require("the number of classes", classes, Relation::AtLeast, Size::ONE)?;
    let samples = Size::Fixed(node.int("sample_size")?.unwrap_or(1));
    let chances = b.add(Softmax::default(), &[logits])?;
    let bounds = b.add(CumSum { axis: 1, ..CumSum::default() }, &[chances])?;
    let bounds = b.reshape(bounds, vec![batch, Size::ONE, classes])?;
    let inner_count = b.sizes().sub(classes, Size::ONE);
    let inner_bounds = b.narrow(bounds, 2, Size::ZERO, inner_count)?;

    let fractions = fractions(b, node, &[batch, samples, Size::ONE], 0)?;
    let is_passed = b.binary(Binary::LessEqual, inner_bounds, fractions)?;
    let passed =
        b.cast(is_passed, node.int("dtype")?.map_or(Ok(ElementType::I32), element_type)?)?;
    let class = b.add(Reduce { function: Reduction::Sum, axes: vec![2] }, &[passed])?;
    b.reshape(class, vec![batch, samples])
}

/// Outside training it keeps every element, whatever its ratio and seed.
fn dropout(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let x = node.input(0)?;
    let TensorType { element, shape } = b.ty(x).clone();
    let may_train = |&mode: &ValueId| b.as_scalar(mode).is_none_or(|mode| mode.is_true());
    let Some(mode) = node.optional(2).filter(may_train) else {
        let kept = b.scalar(if node.opset < 10 { element } else { ElementType::Bool }, true)?;
        return Ok(vec![x, b.add(Expand { shape }, &[kept])?]);
    };
    let ratio = node.optional(1).map_or_else(|| b.scalar(ElementType::F64, 0.5), Ok)?;
    let [ratio, mode] = [ratio, mode]
        .map(|it| b.cast(it, ElementType::F64).and_then(|it| b.reshape(it, Vec::new())));
    let ratio = b.binary(Binary::Mul, ratio?, mode?)?;
    let fractions = draw(b, node, node.int("seed")?.map(|seed| seed as f64), &shape, 0)?;
    let is_kept = b.binary(Binary::LessEqual, ratio, fractions)?;
    let share = chain(b, ratio, &[(Binary::Mul, -1.0), (Binary::Add, 1.0)])?;
    let (share, zero) = (b.cast(share, element)?, b.scalar(element, 0.0)?);
    let scaled = b.binary(Binary::Div, x, share)?;
    Ok(vec![b.add(Select, &[is_kept, scaled, zero])?, is_kept])
}
