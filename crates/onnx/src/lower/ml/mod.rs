//! The domain `ai.onnx.ml`. Where its specification is silent, results are ONNX Runtime's.

mod encoders;
mod features;
mod linear;
mod scores;
mod svm;
mod tree_layout;
mod trees;

use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::merge_axes;
use super::{Lowered, Operator};
use crate::literal::Literal;
use crate::node::Node;

pub(super) const TABLES: &[&[Operator]] = &[
    encoders::OPERATORS,
    features::OPERATORS,
    linear::OPERATORS,
    svm::OPERATORS,
    trees::OPERATORS,
];

/// The first input as a matrix of `element`. A vector is one row.
fn rows(b: &mut Builder, node: &Node<'_>, element: ElementType) -> Lowered {
    let x = node.input(0)?;
    let rank = b.ty(x).rank();
    ensure!(matches!(rank, 1 | 2), "expected a row of features or a matrix, found {}", b.ty(x));
    let x = merge_axes(b, x, 0..rank - 1)?;
    b.cast(x, element)
}

fn vector(b: &mut Builder, values: &[f32]) -> Lowered {
    Ok(b.constant(Tensor::new(&[values.len()], values)?))
}

/// An attribute that holds a matrix of so many rows.
fn matrix(b: &mut Builder, node: &Node<'_>, name: &str, rows: usize) -> Lowered {
    let values = node.floats(name)?.unwrap_or_default();
    let count = values.len();
    ensure!(
        count > 0 && count.is_multiple_of(rows),
        "the {count} `{name}` do not make {rows} rows"
    );
    let all = vector(b, values)?;
    b.reshape(all, vec![rows.into(), Size::from(count / rows)])
}

/// The one of these attributes that is given and not empty, as a tensor.
fn one_of(node: &Node<'_>, names: &[&str]) -> Lowered<Literal> {
    let given = names.iter().map(|name| node.literal(name)).collect::<Lowered<Vec<_>>>()?;
    let mut given = given.into_iter().flatten().filter(|it| it.element_count() > 0);
    let only = given.next().filter(|_| given.next().is_none());
    only.ok_or_else(|| invalid!("exactly one of `{}` must be given", names.join("`, `")))
}

/// `x` times the transpose of `weights`.
fn dot(b: &mut Builder, x: ValueId, weights: ValueId) -> Lowered {
    let weights = b.transpose(weights, &[1, 0])?;
    super::products::matmul(b, x, weights)
}
